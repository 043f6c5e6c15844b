/* The head: from the normed states of the last layer to logits. */
#ifndef RUN_MODEL_HEAD_H
#define RUN_MODEL_HEAD_H

#include "run/model/work.h"

/* The head is multiplied in parts of this many rows, which pass through run_layer_memory(). */
size_t run_head_rows_at_once(const run_model *model);
bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err);

/* A head whose parts stay on a GPU, for any work there. { 0 } is the head of the work's own model, whose
 * parts are read for each use. */
typedef struct {
    const run_model *model;
    quant_weights *parts;
    size_t count;
} run_kept_head;

static inline uint64_t run_head_bytes(const run_model *model) { return gguf_tensor_bytes(model->head); }
/* Does nothing on the CPU. Release it even after a failure. */
bool run_head_keep(run_work *work, run_kept_head *kept, gguf_error *err);
void run_head_release(quant_device *device, run_kept_head *kept);
/* For a model that holds its weights: its head stays on the work's GPU for as long as the work lasts. */
void run_head_hold(run_work *work);
/* The part from `first_row` on, until run_detach_weights(). */
bool run_head_part(run_work *work, const run_kept_head *kept, size_t first_row, quant_weights *part,
                   gguf_error *err);

/* A row of hp.vocabulary logits for each of at most RUN_BATCH inputs. `is_decode` is as in a span. */
typedef struct {
    quant_buffer logits, inputs;
    bool is_decode;
} run_head_batch;

/* The batches share one pass over the weights. It does not wait for the logits. */
bool run_logits(run_work *work, const run_kept_head *kept, const run_head_batch *batches, size_t count,
                gguf_error *err);
/* For one batch on the host. */
bool run_head(run_work *work, const float *inputs, size_t count, bool is_decode, float *logits,
              gguf_error *err);

#define RUN_DAMAGED_LOGITS                                                                                   \
    "the logits hold NaN or infinity, so the weights are damaged; gguf-inspect --check names the tensor"

#endif
