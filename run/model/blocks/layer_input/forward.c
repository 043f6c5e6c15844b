#include "run/model/blocks/layer_input/layer_input.h"

layer_input_buffers layer_input_carve(batch *b) {
    layer_input_buffers s;
    s.gate = batch_buffer(b, b->hp->layer_input);
    s.hidden = batch_buffer(b, b->hp->layer_input);
    s.update = batch_buffer(b, b->hp->width);
    return s;
}

quant_buffer layer_input_project(const batch *b) {
    quant_buffer inputs = quant_buffer_columns(b->carried, 0, (size_t)b->hp->layers * b->hp->layer_input);
    batch_multiply(b, RUN_OP_LAYER_INPUT, b->states, INTO({ GGUF_ROLE_LAYER_INPUTS_PROJ, inputs }));
    b->device->scale(b->device, inputs, 1 / sqrtf((float)b->hp->width));
    return inputs;
}

static bool embed(batch *b, const int32_t *tokens, gguf_error *err) {
    quant_device *d = b->device;
    quant_buffer inputs = layer_input_project(b), rows = batch_buffer(b, inputs.columns);
    batch_norm(b, GGUF_ROLE_LAYER_INPUTS_NORM, inputs, inputs);
    d->scale(d, inputs, sqrtf(0.5f));
    if (!batch_look_up(b, GGUF_ROLE_LAYER_INPUTS_EMBD, tokens, rows, err)) return false;
    d->add(d, inputs, rows, layer_input_table_scale(b));
    return true;
}

static void forward(batch *b) {
    layer_input_buffers s = layer_input_carve(b);
    batch_multiply(b, RUN_OP_LAYER_INPUT, b->states, INTO({ GGUF_ROLE_LAYER_INPUT_GATE, s.gate }));
    batch_show(b, (run_observation){ .input = GGUF_INPUT_LAYER_GATE, .values = b->states });
    b->device->activate(b->device, s.hidden, s.gate, layer_input_own(b, b->carried), batch_activation(b));
    batch_multiply(b, RUN_OP_LAYER_INPUT, s.hidden, INTO({ GGUF_ROLE_LAYER_INPUT_PROJ, s.update }));
    batch_add_update(b, s.update);
    batch_show_update(b, GGUF_INPUT_LAYER_GATED, s.hidden, s.update);
}

static void reserve(batch *b) { layer_input_carve(b); }

const run_block layer_input_block = { .reserve = reserve,
                                      .reserve_backward = layer_input_reserve_backward,
                                      .forward = forward,
                                      .backward = layer_input_backward,
                                      .embed = embed,
                                      .embed_backward = layer_input_embed_backward };
