/* From a tile of logits on a device to an outcome for each of its positions. Only the rows of a logits file
 * reach the host. */
#ifndef RUN_SCORE_POSITIONS_H
#define RUN_SCORE_POSITIONS_H

#include "run/score/outcomes.h"

/* The predictions of a model, or of what it is compared with. */
typedef struct {
    quant_predictions rows;
    quant_softmax *softmaxes; /* On the host. */
    float *file_rows;         /* The logits there, if a file gives or gets them. */
} run_tile_side;

typedef struct {
    const run_score_request *request;
    quant_device *device;
    size_t first, count;        /* Among the scored positions. */
    run_tile_side ours, theirs; /* The models take turns in the first. */
    quant_buffer targets, divergences, scratch;
    uint32_t *host_targets;
    float *host_divergences, *host_scratch;
} run_logit_tile;

/* Whether there is a reference, or a file in its place. */
static inline bool run_score_compares(const run_score_request *request) {
    return request->reference || (request->file && request->file->in.path);
}

/* What a tile of so many rows takes on the host, and on a GPU. */
uint64_t run_logit_tile_bytes(const run_score_request *request, size_t rows);
uint64_t run_logit_tile_device_bytes(const run_score_request *request, size_t rows);
/* Close it even after a failure. */
bool run_logit_tile_open(run_logit_tile *tile, const run_score_request *request, quant_device *device,
                         size_t rows, gguf_error *err);
void run_logit_tile_close(run_logit_tile *tile);

/* Moves it to other positions. */
void run_logit_tile_place(run_logit_tile *tile, size_t first, size_t count);
/* Completes `theirs` from the reference's logits, or fills it from the request's file. It serves every model.
 */
bool run_logit_tile_take_reference(run_logit_tile *tile, gguf_error *err);
/* Uses up the logits of `ours`. `outcomes` has a place for each scored position. */
bool run_logit_tile_score(run_logit_tile *tile, const run_model *model, run_outcome *outcomes,
                          gguf_error *err);

#endif
