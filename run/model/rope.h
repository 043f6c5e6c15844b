/* Rotary positions: private to the forward and backward passes. */
#ifndef RUN_MODEL_ROPE_H
#define RUN_MODEL_ROPE_H

#include "run/model/forward.h"

/* Gives each token of a batch the cosine and sine of each pair's angle. Those of the last batch are kept if
 * they still hold, as they do from one layer to the next. */
void run_set_turns(run_work *work, const run_span *spans, size_t count);
/* Turns the pairs of every head in a token's row, if the layer has RoPE. A `direction` of -1 is the
 * transpose. */
void run_rotate(const run_work *work, const gguf_layer *layer, size_t token, float direction, float *row,
                size_t heads);

#endif
