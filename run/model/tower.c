#include "run/model/tower.h"

#include <inttypes.h>

#include "quant/kernels/values.h"
#include "run/model/towers/projector.h"

enum { PATCHES_PER_TASK = 64 };

static void set_angles(void *context, size_t task, unsigned worker) {
    const run_work *work = context;
    const gguf_hparams *hp = &work->model->hp;
    const run_projector *projector = run_projector_of(hp);
    size_t size = hp->rope[GGUF_ROPE_GLOBAL].size, first = task * PATCHES_PER_TASK;
    float *out = work->rope.tables[GGUF_ROPE_GLOBAL] + first * size;
    (void)worker;
    for (size_t i = first; i < GGUF_MIN(first + PATCHES_PER_TASK, work->patches.count); i++)
        for (size_t pair = 0; pair < size / 2; pair++) {
            double angle = projector->angle(hp, work->patches.at[i], pair);
            *out++ = (float)cos(angle);
            *out++ = (float)sin(angle);
        }
}

/* Makes work->patches and the table of RoPE those of the tile, and returns the number of patches. */
static size_t enter_tile(run_work *work, const run_tile *tile) {
    const gguf_hparams *hp = &work->model->hp;
    run_grid grid = run_tile_grid(hp, tile);
    if (run_patches_arrange(&work->patches, &hp->tower, grid.columns, grid.rows) &&
        gguf_arch_has_rope(hp->arch)) {
        gguf_pool_run(work->model->env->pool, gguf_div_up(work->patches.count, PATCHES_PER_TASK), set_angles,
                      work);
        run_rope_send(&work->rope, 0, work->patches.count);
    }
    return work->patches.count;
}

static void cut_patch(const gguf_tower *tower, const run_tile *tile, run_patch patch, float *out) {
    size_t size = tower->patch_size;
    for (size_t channel = 0; channel < 3; channel++)
        for (size_t y = patch.row * size; y < (patch.row + 1) * size; y++, out += size)
            memcpy(out, tile->values + (channel * tile->height + y) * tile->width + patch.column * size,
                   size * sizeof *out);
}

static bool check_tile(const run_work *work, const run_tile *tile, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    size_t patches = run_tile_patches(hp, tile);
    bool is_square = hp->arch->positions != GGUF_POSITIONS_LEARNED ||
                     (tile->width == hp->tower.image_size && tile->height == tile->width);
    return (patches > 0 && patches <= work->positions && is_square) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "the projector cannot take %" PRIu32 " by %" PRIu32 " pixels at once", tile->width,
                     tile->height);
}

static void embed_patches(batch *b, const run_tile *tile, float *states) {
    run_work *work = b->work;
    const run_projector *projector = run_projector_of(b->hp);
    quant_buffer pixels = batch_buffer(b, gguf_patch_values(&b->hp->tower));
    for (size_t i = 0; i < b->tokens; i++) {
        cut_patch(&b->hp->tower, tile, work->patches.at[i], work->table_row);
        b->device->write(b->device, quant_buffer_rows(pixels, i, 1), work->table_row);
    }
    if (projector->embed)
        projector->embed(b, b->normed, pixels);
    else
        batch_multiply(b, RUN_OP_EMBEDDING, pixels, INTO({ GGUF_ROLE_PATCH_EMBD, b->normed }));
    b->device->read(b->device, states, b->normed);
    run_detach_weights(work);
}

bool run_tower_embed(run_work *work, const run_tile *tile, run_array states, gguf_error *err) {
    if (!check_tile(work, tile, err)) return false;
    batch b = batch_outside_layers(work, enter_tile(work, tile));
    const run_projector *projector = run_projector_of(b.hp);
    embed_patches(&b, tile, states.host);
    for (size_t i = 0; projector->add_position && i < b.tokens; i++)
        if (!projector->add_position(work, work->patches.at[i], states.host + i * b.hp->width, err))
            return false;
    run_array_send(b.device, states, b.tokens * b.hp->width);
    run_norm_states(work, gguf_embedding_norm(b.hp->arch), states, b.tokens);
    return run_finish(work, err);
}

/* Copies a row for each square into part `slice` of its row on the host. */
static void read_squares(const batch *b, quant_buffer squares, size_t slice, float *rows) {
    const gguf_tower *tower = &b->hp->tower;
    const run_patches *patches = &b->work->patches;
    for (size_t i = 0; i < squares.rows; i++) {
        run_patch corner = patches->at[i * gguf_square_patches(tower)];
        size_t row = (size_t)(corner.row / tower->merge) * (patches->columns / tower->merge) +
                     corner.column / tower->merge;
        b->device->read(b->device, rows + row * tower->row_width + slice * tower->projection,
                        quant_buffer_rows(squares, i, 1));
    }
}

/* Returns the buffer that a projector is to fill. */
static quant_buffer begin_projection(batch *b, run_array states) {
    b->states = run_array_attach(b->device, states, b->tokens, b->hp->width);
    return projector_buffer(b, b->hp->tower.projection);
}

static void end_projection(const batch *b, run_array states) {
    run_array_detach(b->device, states, b->states);
    run_detach_weights(b->work);
}

void run_tower_layer(run_work *work, int layer, const run_weights *weights, const run_tile *tile,
                     run_array states, float *rows) {
    const gguf_hparams *hp = &work->model->hp;
    const run_projector *projector = run_projector_of(hp);
    run_span whole = { .tokens = enter_tile(work, tile) };
    bool has_windows = hp->tower.window && ((uint32_t)layer + 1) % hp->tower.window_period != 0;
    run_layer(work, layer, weights, has_windows ? work->patches.windows : &whole,
              has_windows ? work->patches.window_count : 1, states);
    if (!rows || !projector->tap) return;
    batch b = batch_in_layer(work, layer, weights, whole.tokens);
    quant_buffer out = begin_projection(&b, states);
    size_t slice = projector->tap(&b, out);
    if (slice) read_squares(&b, out, slice, rows);
    end_projection(&b, states);
}

bool run_tower_project(run_work *work, const run_tile *tile, run_array states, float *rows, gguf_error *err) {
    batch b = batch_outside_layers(work, enter_tile(work, tile));
    run_final_norm(work, states, b.tokens);
    quant_buffer out = begin_projection(&b, states);
    run_projector_of(b.hp)->project(&b, out);
    read_squares(&b, out, 0, rows);
    end_projection(&b, states);
    if (!run_finish(work, err)) return false;
    if (quant_is_finite(GGUF_F32, rows, out.rows * b.hp->tower.row_width)) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "an image's rows hold NaN or infinity, so the projector's weights are damaged; "
                   "gguf-inspect --check names the tensor");
    return gguf_fail_in_file(err, work->model->source->path);
}

static bool run_layers(run_work *work, const run_tile *tile, run_array states, float *rows, gguf_error *err) {
    for (int layer = 0; layer < (int)work->model->hp.layers; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        if (!weights) return false;
        run_tower_layer(work, layer, weights, tile, states, rows);
        run_prefetch_layer(work, layer + 1);
    }
    return true;
}

bool run_tower_encode(run_work *work, const run_tile *tile, float *rows, gguf_error *err) {
    run_array states = run_array_create(work, run_state_floats(work->model, work->positions), err);
    bool ok = states.host && run_tower_embed(work, tile, states, err) &&
              run_layers(work, tile, states, rows, err) && run_tower_project(work, tile, states, rows, err);
    run_array_destroy(work, states);
    return ok;
}
