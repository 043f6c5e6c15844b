#include "run/model/blocks/batch.h"

enum { TOKENS_A_TASK = 4 };

static void step_token(const void *context, size_t token) {
    const batch *b = context;
    b->step(b, token);
}

static void step_tokens(void *context, size_t task, unsigned worker) {
    const batch *b = context;
    (void)worker;
    for (size_t t = task * TOKENS_A_TASK; t < GGUF_MIN((task + 1) * TOKENS_A_TASK, b->tokens); t++)
        b->step(b, t);
}

void batch_for_each_token(batch *b, token_step *step) {
    b->step = step;
    gguf_pool_run(b->work->multiplier.pool, gguf_div_up(b->tokens, TOKENS_A_TASK), step_tokens, b);
    run_account(b->work, RUN_OP_ELEMENTWISE, b->shape ? b->layer : GGUF_NO_LAYER, 0, 0);
}

void batch_multiply(batch *b, token_step *make, const float *in,
                    const batch_product wanted[BATCH_MOST_PRODUCTS]) {
    quant_product products[BATCH_MOST_PRODUCTS];
    size_t count = 0;
    for (size_t i = 0; i < BATCH_MOST_PRODUCTS; i++) {
        const quant_matrix *matrix = &b->weights->weight[wanted[i].role];
        if (matrix->data) products[count++] = (quant_product){ matrix, wanted[i].out, matrix->rows };
    }
    b->step = make;
    run_multiply(b->work, run_operation_of(wanted->role), b->layer,
                 &(quant_inputs){ in, b->tokens, b->alone, make ? step_token : NULL, b }, products, count);
}

float *batch_finished_row(const batch *b, gguf_role role, float *product, size_t t) {
    size_t size = b->weights->weight[role].rows;
    batch_add(product + t * size, b->weights->bias[role], size);
    return product + t * size;
}

static float inverse_rms(const batch *b, const float *x, size_t count) {
    return 1 / sqrtf(quant_active()->dot(GGUF_F32, x, x, count) / (float)count + b->hp->norm_epsilon);
}

void batch_rms_norm(const batch *b, const float *weight, const float *in, float *out, size_t count) {
    float scale = inverse_rms(b, in, count);
    if (weight)
        for (size_t i = 0; i < count; i++) out[i] = in[i] * scale * weight[i];
    else
        for (size_t i = 0; i < count; i++) out[i] = in[i] * scale;
}

void batch_center(const float *in, float *out, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += in[i];
    float mean = (float)(sum / (double)count);
    for (size_t i = 0; i < count; i++) out[i] = in[i] - mean;
}

void batch_normalize(const batch *b, gguf_role role, const float *in, float *out) {
    size_t width = b->hp->width;
    if (!batch_has(b, role)) {
        if (out != in) memcpy(out, in, width * sizeof *in);
        return;
    }
    if (b->hp->arch->norm == GGUF_NORM_LAYER) {
        batch_center(in, out, width);
        in = out;
    }
    batch_rms_norm(b, batch_vector(b, role), in, out, width);
    batch_add(out, b->weights->bias[role], width);
}

void batch_normalize_for_mixer(const batch *b, size_t t) {
    batch_normalize(b, GGUF_ROLE_ATTN_NORM, batch_row(b, b->states, t), batch_row(b, b->work->normed, t));
}

void batch_add_update(const batch *b, size_t t, const float *update, gguf_role norm) {
    size_t width = b->hp->width;
    const float *weight = batch_vector(b, norm);
    float *state = batch_row(b, b->states, t),
          scale = weight ? inverse_rms(b, update, width) : b->hp->update_scale;
    if (weight)
        for (size_t i = 0; i < width; i++) state[i] += update[i] * scale * weight[i];
    else
        for (size_t i = 0; i < width; i++) state[i] += update[i] * scale;
}

/* hidden = a sigmoid(1.702 a) (b + 1), for a gate a of at most 7 and b within 7 of zero. */
static void activate_clamped(const float *gate, const float *up, float *hidden, size_t count) {
    enum { PIECE = 256 };
    const float limit = BATCH_CLAMP, slope = BATCH_CLAMPED_SLOPE;
    for (size_t first = 0; first < count; first += PIECE, gate += PIECE, up += PIECE, hidden += PIECE) {
        size_t size = GGUF_MIN(PIECE, count - first);
        float steep[PIECE];
        for (size_t i = 0; i < size; i++) {
            steep[i] = slope * (gate[i] > limit ? limit : gate[i]);
            hidden[i] = ((up[i] > limit ? limit : up[i] < -limit ? -limit : up[i]) + 1) * (1 / slope);
        }
        quant_active()->swiglu(hidden, steep, size);
    }
}

void batch_activate(const batch *b, const float *gate, const float *up, float *hidden, size_t count) {
    gguf_ffn kind = b->hp->arch->ffn;
    if (kind == GGUF_FFN_CLAMPED_SWIGLU) {
        activate_clamped(gate, up, hidden, count);
        return;
    }
    memcpy(hidden, kind == GGUF_FFN_GEGLU ? gate : up, count * sizeof *hidden);
    if (kind == GGUF_FFN_SWIGLU)
        quant_active()->swiglu(hidden, gate, count);
    else
        quant_active()->gelu(hidden, count);
    for (size_t i = 0; kind == GGUF_FFN_GEGLU && i < count; i++) hidden[i] *= up[i];
}

void batch_show(const batch *b, run_sighting sighting) {
    const run_observer *observer = &b->work->observer;
    if (!observer->see) return;
    sighting.layer = b->layer;
    sighting.tokens = b->tokens;
    sighting.columns = gguf_input_columns(b->hp, b->layer, sighting.input);
    observer->see(observer->context, &sighting);
}
