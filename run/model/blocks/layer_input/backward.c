#include "run/model/blocks/layer_input/layer_input.h"

typedef struct {
    quant_buffer gate, hidden;
} layer_input_gradients;

static layer_input_gradients carve(const batch *b, gradients *g) {
    layer_input_gradients ds;
    ds.gate = backward_buffer(b, g, b->hp->layer_input);
    ds.hidden = backward_buffer(b, g, b->hp->layer_input);
    return ds;
}

void layer_input_reserve_backward(const batch *b, gradients *g) { carve(b, g); }

void layer_input_backward(batch *b, gradients *g) {
    quant_device *d = b->device;
    layer_input_buffers s = layer_input_carve(b);
    layer_input_gradients ds = carve(b, g);
    backward_update(b, g, s.update);
    backward_multiply(b, g, GGUF_ROLE_LAYER_INPUT_PROJ, ds.hidden, g->update, false);
    d->activate_backward(d, ds.gate, ds.hidden, ds.hidden, s.gate, layer_input_own(b, b->carried),
                         batch_activation(b));
    d->add(d, layer_input_own(b, g->carried), ds.hidden, 1);
    backward_multiply(b, g, GGUF_ROLE_LAYER_INPUT_GATE, g->states, ds.gate, true);
}

void layer_input_embed_backward(batch *b, gradients *g) {
    quant_buffer inputs = layer_input_project(b),
                 d_inputs = quant_buffer_columns(g->carried, 0, inputs.columns);
    backward_look_up(b, g, GGUF_ROLE_LAYER_INPUTS_EMBD, d_inputs, layer_input_table_scale(b));
    b->device->scale(b->device, d_inputs, sqrtf(0.5f / (float)b->hp->width));
    backward_norm(b, GGUF_ROLE_LAYER_INPUTS_NORM, d_inputs, inputs);
    backward_multiply(b, g, GGUF_ROLE_LAYER_INPUTS_PROJ, g->states, d_inputs, true);
}
