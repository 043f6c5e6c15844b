#include "run/model/attention_probe.h"

#include "libgguf/support/random.h"
#include "run/model/blocks/block.h"

struct run_probe {
    run_work *work;
    run_span span;
    quant_buffer signs, before, after, carried;
    gradients g;
};

/* The layer's block_count if it has none. */
static size_t find_attention(const gguf_layer *shape) {
    size_t index = 0;
    while (index < shape->block_count && shape->blocks[index].kind != GGUF_BLOCK_ATTENTION) index++;
    return index;
}

/* Returns the bytes on the device. */
static uint64_t lay_out(run_probe *p, const run_model *model, size_t positions, quant_memory *memory) {
    size_t tokens = p->span.tokens = run_probed_tokens(positions), most = 0;
    quant_carver carver = { memory };
    quant_buffer *as_states[] = { &p->signs, &p->before, &p->after, &p->g.states, &p->g.update };
    for (size_t i = 0; i < GGUF_COUNT_OF(as_states); i++)
        *as_states[i] = quant_carve(&carver, tokens, model->hp.width);
    p->carried = quant_carve(&carver, tokens, model->carried);
    p->g.carried = quant_carve(&carver, tokens, model->carried);
    p->g.scratch = carver;

    run_work work = { .model = model, .positions = tokens, .batch = tokens };
    for (int layer = 0; layer < (int)model->hp.layers; layer++) {
        batch b = batch_in_layer(&work, layer, NULL, tokens);
        gradients g = p->g;
        size_t index = find_attention(b.shape);
        if (index < b.shape->block_count) run_block_enter(&b, index)->reserve_backward(&b, &g);
        most = GGUF_MAX(most, g.scratch.used);
    }
    return (uint64_t)most * sizeof(float);
}

uint64_t run_probe_bytes(const run_model *model, size_t positions) {
    return model->env->gpu ? 0 : lay_out(&(run_probe){ 0 }, model, positions, NULL);
}

static bool draw_signs(quant_device *d, quant_buffer signs, gguf_error *err) {
    size_t count = signs.rows * signs.columns;
    float *host = gguf_alloc(count, sizeof *host, err);
    uint64_t state = 1, bits = 0;
    for (size_t i = 0; host && i < count; i++) host[i] = gguf_random_sign(i, &state, &bits);
    if (host) d->write(d, signs, host);
    free(host);
    return host != NULL;
}

run_probe *run_probe_create(run_work *work, gguf_error *err) {
    quant_device *d = work->device;
    run_probe *p = gguf_alloc(1, sizeof *p, err);
    if (!p) return NULL;
    p->work = work;
    quant_memory *memory = d->allocate(d, lay_out(p, work->model, work->positions, NULL), err);
    lay_out(p, work->model, work->positions, memory);
    if (memory && draw_signs(d, p->signs, err)) return p;
    run_probe_destroy(p);
    return NULL;
}

void run_probe_destroy(run_probe *p) {
    if (p) p->work->device->release(p->work->device, p->signs.memory);
    free(p);
}

void run_probe_attention(run_probe *p, int layer, const run_weights *weights, run_array inputs,
                         run_gradient_observer observer) {
    batch b = batch_in_layer(p->work, layer, weights, p->span.tokens), before = b;
    quant_device *d = b.device;
    size_t index = find_attention(b.shape);
    if (index == b.shape->block_count) return;
    batch_set_spans(&b, &p->span, 1);
    run_array_get(d, b.states = p->after, inputs);
    run_array_get(d, b.carried = p->carried, run_array_at(inputs, p->work->positions * b.hp->width));
    for (size_t i = 0; i <= index; i++) {
        before = b;
        d->copy(d, before.states = p->before, b.states);
        run_block_enter(&b, i)->forward(&b);
    }

    /* An error matters relative to its state, since the next reader normalizes that. */
    gradients g = p->g;
    g.observer = observer;
    d->clear(d, g.carried);
    d->copy(d, g.states, p->signs);
    d->norm_backward(d, g.states, p->after,
                     &(quant_norm){ .size = b.hp->width, .epsilon = b.hp->norm_epsilon });
    run_block_enter(&before, index)->backward(&before, &g);
    run_detach_weights(p->work);
}
