/* The head: from the normed states of the last layer to logits. */
#ifndef RUN_MODEL_HEAD_H
#define RUN_MODEL_HEAD_H

#include "run/model/work.h"

/* The head passes through work->layer_memory, this many rows at a time. */
size_t run_head_rows_at_once(const run_model *model);
bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err);
/* A row of hp.vocabulary logits for each of at most RUN_BATCH inputs. `is_decode` is as in a span. */
bool run_head(run_work *work, const float *inputs, size_t count, bool is_decode, float *logits,
              gguf_error *err);

#define RUN_DAMAGED_LOGITS                                                                                   \
    "the logits hold NaN or infinity, so the weights are damaged; gguf-inspect --check names the tensor"

#endif
