#include "run/model/blocks/batch.h"

batch batch_outside_layers(run_work *work, size_t tokens) {
    const gguf_hparams *hp = &work->model->hp;
    batch b = { .work = work,
                .device = work->device,
                .hp = hp,
                .layer = GGUF_NO_LAYER,
                .shape = hp->layer,
                .weights = &work->model->outer,
                .tokens = tokens,
                .experts = { 0, hp->experts },
                .scratch = { work->scratch } };
    b.normed = batch_buffer(&b, hp->width);
    b.spare = batch_buffer(&b, hp->width);
    return b;
}

batch batch_in_layer(run_work *work, int layer, const run_weights *weights, size_t tokens) {
    batch b = batch_outside_layers(work, tokens);
    b.layer = layer;
    b.shape = &b.hp->layer[layer];
    b.weights = weights;
    return b;
}

void batch_set_spans(batch *b, const run_span *spans, size_t count) {
    b->spans = spans;
    b->span_count = count;
    b->is_decode = spans->is_decode;
    if (!gguf_is_tower(b->hp)) run_rope_update(&b->work->rope, spans, count);
}

quant_buffer batch_buffer(batch *b, size_t columns) {
    return quant_buffer_rows(quant_carve(&b->scratch, b->work->batch, columns), 0, b->tokens);
}

quant_buffer batch_tensor(const batch *b, gguf_role role) {
    const quant_matrix *w = &b->weights->weight[role];
    return run_attach_floats(b->work, w->data, w->rows, w->columns);
}

quant_buffer batch_bias(const batch *b, gguf_role role, size_t size) {
    return run_attach_floats(b->work, b->weights->bias[role], 1, size);
}

static void add_bias(const batch *b, gguf_role role, quant_buffer x) {
    if (b->weights->bias[role]) b->device->add(b->device, x, batch_bias(b, role, x.columns), 1);
}

bool batch_look_up(const batch *b, gguf_role table, const int32_t *tokens, quant_buffer out,
                   gguf_error *err) {
    const gguf_tensor *tensor = gguf_slot_tensor(b->work->model->source, (gguf_slot){ .role = table });
    for (size_t t = 0; t < b->tokens; t++) {
        if (!run_read_table_row(b->work, tensor, run_is_image(tokens[t]) ? 0 : (uint64_t)tokens[t], err))
            return false;
        b->device->write(b->device, quant_buffer_rows(out, t, 1), b->work->table_row);
    }
    return true;
}

void batch_project(const batch *b, run_operation operation, quant_buffer x,
                   const quant_projection *projections, size_t count) {
    b->device->multiply(b->device, projections, count, x, b->is_decode);
    if (!b->work->profile) return;
    uint64_t weights = 0, bytes = 0;
    for (const quant_projection *p = projections; p < projections + count; p++) {
        weights += p->weights.rows * p->weights.columns;
        bytes += p->weights.rows * gguf_dtype_bytes(p->weights.dtype, p->weights.columns);
    }
    batch_account(b, operation, 2 * x.rows * weights, bytes);
}

/* `least` is a bound that the greatest follows. Either may be absent. */
static void clamp(const batch *b, gguf_role least, quant_buffer out, quant_buffer x) {
    const float *low = b->weights->weight[least].data, *high = b->weights->weight[least + 1].data;
    b->device->clamp(b->device, out, x, low ? *low : -INFINITY, high ? *high : INFINITY);
}

static bool has_bounds(const batch *b, const batch_product *products) {
    for (size_t i = 0; gguf_is_tower(b->hp) && i < QUANT_MOST_PRODUCTS; i++)
        for (gguf_role first = gguf_bounds_of(products[i].role), role = first; first && role < first + 4;
             role++)
            if (batch_has(b, role)) return true;
    return false;
}

/* Each matrix has its own bounds, so they go one by one. An input that several share is as wide as `spare`.
 */
static void multiply_clamped(const batch *b, run_operation operation, quant_buffer x,
                             const batch_product *products) {
    quant_buffer input = products[1].role ? b->spare : x;
    for (const batch_product *p = products; p < products + QUANT_MOST_PRODUCTS; p++) {
        if (!batch_has(b, p->role)) continue;
        quant_projection projection = { p->out, run_attach_matrix(b->work, &b->weights->weight[p->role]) };
        clamp(b, gguf_bounds_of(p->role), input, x);
        batch_project(b, operation, input, &projection, 1);
        clamp(b, gguf_bounds_of(p->role) + 2, p->out, p->out);
    }
}

void batch_multiply(const batch *b, run_operation operation, quant_buffer x,
                    const batch_product products[QUANT_MOST_PRODUCTS]) {
    if (has_bounds(b, products)) {
        multiply_clamped(b, operation, x, products);
        return;
    }
    quant_projection projections[QUANT_MOST_PRODUCTS];
    size_t count = 0;
    for (const batch_product *p = products; p < products + QUANT_MOST_PRODUCTS; p++)
        if (batch_has(b, p->role))
            projections[count++] =
                (quant_projection){ p->out, run_attach_matrix(b->work, &b->weights->weight[p->role]) };
    batch_project(b, operation, x, projections, count);
    for (const batch_product *p = products; p < products + QUANT_MOST_PRODUCTS; p++)
        if (batch_has(b, p->role)) add_bias(b, p->role, p->out);
}

quant_norm batch_norm_of(const batch *b, gguf_role role) {
    quant_buffer weight = batch_tensor(b, role);
    return (quant_norm){ .size = weight.columns, .weight = weight, .epsilon = b->hp->norm_epsilon };
}

void batch_norm(const batch *b, gguf_role role, quant_buffer out, quant_buffer x) {
    quant_device *d = b->device;
    if (!batch_has(b, role)) {
        d->copy(d, out, x);
        return;
    }
    quant_norm norm = batch_norm_of(b, role);
    bool centers = b->hp->arch->norm == GGUF_NORM_LAYER;
    if (centers) d->center(d, out, x);
    d->norm(d, out, centers ? out : x, &norm);
    add_bias(b, role, out);
}

static void rotate(const batch *b, size_t kind, quant_buffer x, bool is_inverse) {
    if (kind == GGUF_ROPE_NONE) return;
    quant_rope rope = { .table = run_rope_table(&b->work->rope, kind, b->tokens),
                        .head_size = b->shape->head_size,
                        .is_interleaved = b->hp->arch->positions == GGUF_POSITIONS_ROPE_PAIRS,
                        .is_inverse = is_inverse };
    if (b->hp->arch->rotates_half_heads) {
        size_t half = rope.head_size / 2;
        quant_rope second = rope;
        second.table = quant_buffer_columns(rope.table, half, half);
        b->device->rope(b->device, quant_buffer_columns(x, half, x.columns - half), &second);
        rope.table.columns = half;
    }
    b->device->rope(b->device, x, &rope);
}

void batch_rope(const batch *b, quant_buffer x, bool is_inverse) { rotate(b, b->shape->rope, x, is_inverse); }

void batch_rope_queries(const batch *b, quant_buffer x, bool is_inverse) {
    rotate(b, b->hp->rope[GGUF_ROPE_QUERIES].size ? GGUF_ROPE_QUERIES : b->shape->rope, x, is_inverse);
}

quant_activation batch_activation(const batch *b) {
    static const quant_activation kinds[] = { [GGUF_FFN_SWIGLU] = QUANT_SWIGLU,
                                              [GGUF_FFN_GELU] = QUANT_GELU,
                                              [GGUF_FFN_RELU2] = QUANT_RELU2,
                                              [GGUF_FFN_GEGLU] = QUANT_GEGLU,
                                              [GGUF_FFN_EXACT_GEGLU] = QUANT_EXACT_GEGLU,
                                              [GGUF_FFN_CLAMPED_SWIGLU] = QUANT_CLAMPED_SWIGLU };
    return kinds[b->hp->arch->ffn];
}

void batch_add_normed(const batch *b, quant_buffer out, quant_buffer update) {
    if (batch_has(b, b->block->update_norm)) {
        batch_norm(b, b->block->update_norm, b->spare, update);
        update = b->spare;
    }
    b->device->add(b->device, out, update, b->hp->update_scale);
}

void batch_add_update(const batch *b, quant_buffer update) {
    batch_add_normed(b, b->states, update);
    batch_norm(b, b->block->stream_norm, b->states, b->states);
}

void batch_show(const batch *b, run_observation observation) {
    const run_observer *observer = &b->work->observer;
    if (!observer->observe) return;
    observation.layer = b->layer;
    observation.expert = b->expert;
    observation.stream = b->states;
    observation.spans = b->spans;
    observation.span_count = b->span_count;
    observer->observe(observer->context, &observation);
}

void batch_show_update(const batch *b, gguf_input input, quant_buffer values, quant_buffer update) {
    batch_show(b, (run_observation){ .input = input,
                                     .values = values,
                                     .states = b->states,
                                     .unnormed = batch_has(b, b->block->update_norm) ? update
                                                                                     : (quant_buffer){ 0 } });
}
