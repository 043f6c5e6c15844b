/* A third block, which lets in the input that run_embed() made for this layer alone. */
#include "run/model/blocks/batch.h"

static void activate(const batch *b, size_t t) {
    size_t size = b->hp->layer_input;
    batch_activate(b, b->work->layer_input.gate + t * size, batch_carried(b, t) + (size_t)b->layer * size,
                   b->work->layer_input.hidden + t * size, size);
}

static void add_output(const batch *b, size_t t) {
    batch_add_update(b, t, batch_row(b, b->work->update, t), GGUF_ROLE_LAYER_INPUT_NORM);
}

void batch_layer_input(batch *b) {
    const run_work *work = b->work;
    batch_multiply(b, NULL, b->states, INTO({ GGUF_ROLE_LAYER_INPUT_GATE, work->layer_input.gate }));
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_LAYER_GATE, b->states });
    batch_multiply(b, activate, work->layer_input.hidden, INTO({ GGUF_ROLE_LAYER_INPUT_PROJ, work->update }));
    batch_for_each_token(b, add_output);
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_LAYER_GATED,
                                  work->layer_input.hidden,
                                  .states = b->states,
                                  work->update });
}
