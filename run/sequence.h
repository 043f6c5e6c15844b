/* One growing sequence of tokens, with the keys and values of every layer cached. */
#ifndef RUN_SEQUENCE_H
#define RUN_SEQUENCE_H

#include "run/forward.h"

typedef struct run_sequence run_sequence;

/* Has room for `positions` tokens. It holds the model's weights if they fit the memory limit, and otherwise
 * reads each layer again for every step. */
run_sequence *run_sequence_create(run_model *model, size_t positions, quant_precision precision,
                                  gguf_error *err);
void run_sequence_destroy(run_sequence *sequence); /* Accepts NULL. */

/* Gets the logits of `count` tokens in a row, from the one at `position` on. */
typedef bool run_logits_handler(void *context, size_t position, const float *logits, size_t count,
                                gguf_error *err);

/* Appends `count` > 0 tokens, and returns the logits after the last, which the caller may change. They last
 * until the next call. `handler`, if not NULL, sees those of every token. */
float *run_sequence_append(run_sequence *sequence, const int32_t *tokens, size_t count,
                           run_logits_handler *handler, void *context, gguf_error *err);

#endif
