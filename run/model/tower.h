/* The forward pass of a projector: pixels in, and rows for a text model out.
 *
 * A projector is a run_model with hp.tower set, and its work's positions are patches. A state belongs to a
 * patch, and the states of a tile are in an order of this pass's choosing. Rows are in reading order, with
 * hp.tower.row_width floats each. They are on the host. */
#ifndef RUN_MODEL_TOWER_H
#define RUN_MODEL_TOWER_H

#include "run/model/forward.h"

/* What a tower takes at once: a whole picture or a part of one, as image_tiles_make() gives it. */
typedef struct {
    const float *values; /* [channel][y][x]. Only run_tower_embed() reads them. */
    uint32_t width, height;
} run_tile;

typedef struct {
    uint32_t columns, rows;
} run_grid;

/* The rows that a tile becomes, as they lie in it. Pixels beyond the last whole one are left out. */
static inline run_grid run_tile_grid(const gguf_hparams *hp, const run_tile *tile) {
    uint32_t step = hp->tower.patch_size * hp->tower.merge;
    return (run_grid){ tile->width / step, tile->height / step };
}
static inline size_t run_tile_rows(const gguf_hparams *hp, const run_tile *tile) {
    return (size_t)run_tile_grid(hp, tile).columns * run_tile_grid(hp, tile).rows;
}
static inline size_t run_tile_patches(const gguf_hparams *hp, const run_tile *tile) {
    return run_tile_rows(hp, tile) * hp->tower.merge * hp->tower.merge;
}

/* The three steps. `states` has run_state_floats() for the patches. Some layers fill a part of `rows`, which
 * may be NULL for a caller that will not project. Call finish() of the device before a layer's results are
 * trusted. */
bool run_tower_embed(run_work *work, const run_tile *tile, run_array states, gguf_error *err);
void run_tower_layer(run_work *work, int layer, const run_weights *weights, const run_tile *tile,
                     run_array states, float *rows);
/* Uses up the states, and fails if the rows are not finite. */
bool run_tower_project(run_work *work, const run_tile *tile, run_array states, float *rows, gguf_error *err);

/* All three. It takes the memory of the states, beside run_work_bytes(). */
bool run_tower_encode(run_work *work, const run_tile *tile, float *rows, gguf_error *err);

#endif
