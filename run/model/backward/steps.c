/* Gradients through products, norms and activation functions. */
#include "quant/kernels/gelu.h"
#include "quant/kernels/values.h"
#include "run/model/backward/pass.h"

/* Some rows of a matrix, which are decoded at once. */
typedef struct {
    quant_matrix w;
    quant_view d;
    size_t tokens;
    float *decoded, *out;
    bool add;
} pullback;

static void decode_row(void *context, size_t row, unsigned worker) {
    const pullback *p = context;
    (void)worker;
    quant_decode(p->w.dtype, (const char *)p->w.data + row * gguf_dtype_bytes(p->w.dtype, p->w.columns),
                 p->decoded + row * p->w.columns, p->w.columns);
}

static void pull_columns(void *context, size_t block, unsigned worker) {
    const pullback *p = context;
    size_t first = block * QUANT_BLOCK_COLUMNS, columns = p->w.columns;
    (void)worker;
    quant_gemm(p->tokens, GGUF_MIN(QUANT_BLOCK_COLUMNS, columns - first), p->w.rows, p->d,
               quant_rows(p->decoded + first, columns), p->out + first, columns, p->add);
}

void pull_product(const run_backward *b, const quant_matrix *w, quant_view d, size_t tokens, float *out,
                  bool add) {
    for (size_t row = 0; row < w->rows; row += PASS_DECODED_ROWS) {
        quant_matrix part = { w->dtype, (const char *)w->data + row * gguf_dtype_bytes(w->dtype, w->columns),
                              GGUF_MIN(PASS_DECODED_ROWS, w->rows - row), w->columns };
        pullback p = { part, quant_rows(d.data + row, d.row), tokens, b->decoded, out, add || row };
        gguf_pool_run(pass_pool(b), part.rows, decode_row, &p);
        gguf_pool_run(pass_pool(b), gguf_div_up(w->columns, QUANT_BLOCK_COLUMNS), pull_columns, &p);
    }
}

void pull_role(const run_backward *b, const batch *part, gguf_role role, size_t expert, quant_view d,
               float *out, bool add) {
    const quant_matrix *w = &part->weights->weight[role];
    if (!w->data) return;
    float *squares = b->squares[role] + expert * w->rows;
    for (size_t t = 0; t < part->tokens; t++)
        for (size_t i = 0; i < w->rows; i++) squares[i] += d.data[t * d.row + i] * d.data[t * d.row + i];
    pull_product(b, w, d, part->tokens, out, add);
}

void pull_rms_norm(const float *weight, float epsilon, const float *x, float *d, size_t count) {
    for (size_t i = 0; weight && i < count; i++) d[i] *= weight[i];
    float square = pass_dot(x, x, count) / (float)count + epsilon;
    float along = pass_dot(x, d, count) / (float)count / square, scale = 1 / sqrtf(square);
    for (size_t i = 0; i < count; i++) d[i] = scale * (d[i] - along * x[i]);
}

void pull_norm(const run_backward *b, gguf_role role, const float *x, float *d) {
    const gguf_hparams *hp = b->batch.hp;
    const float *weight = batch_vector(&b->batch, role);
    bool centers = hp->arch->norm == GGUF_NORM_LAYER;
    for (size_t t = 0; weight && t < b->batch.tokens; t++, x += hp->width, d += hp->width) {
        if (centers) batch_center(x, b->decoded, hp->width);
        pull_rms_norm(weight, hp->norm_epsilon, centers ? b->decoded : x, d, hp->width);
        if (centers) batch_center(d, d, hp->width);
    }
}

void pull_into_gradients(const run_backward *b, gguf_role norm, const float *x) {
    pull_norm(b, norm, x, b->d_normed);
    batch_add(b->gradients, b->d_normed, pass_floats(b));
}

void pull_update(const run_backward *b, gguf_role norm, const float *update) {
    for (size_t i = 0; i < pass_floats(b); i++) b->d_update[i] = b->gradients[i] * b->batch.hp->update_scale;
    pull_norm(b, norm, update, b->d_update);
}

/* Every activation function is x sigmoid(f(x)), for some f. */
typedef struct {
    float value, slope;
} activation;

static activation activation_at(gguf_ffn kind, float x) {
    float f = x, f_slope = 1;
    if (kind == GGUF_FFN_CLAMPED_SWIGLU) {
        x = fminf(x, BATCH_CLAMP);
        f = BATCH_CLAMPED_SLOPE * x;
        f_slope = BATCH_CLAMPED_SLOPE;
    } else if (kind != GGUF_FFN_SWIGLU) {
        f = QUANT_GELU_SCALE * x * (1 + QUANT_GELU_CUBIC * x * x);
        f_slope = QUANT_GELU_SCALE * (1 + 3 * QUANT_GELU_CUBIC * x * x);
    }
    float open = batch_logistic(f);
    bool is_flat = kind == GGUF_FFN_CLAMPED_SWIGLU && x >= BATCH_CLAMP;
    return (activation){ x * open, is_flat ? 0 : open * (1 + x * (1 - open) * f_slope) };
}

void pull_activation(gguf_ffn kind, const float *gate, const float *up, const float *d_hidden, float *d_gate,
                     float *d_up, size_t count) {
    bool clamps = kind == GGUF_FFN_CLAMPED_SWIGLU;
    for (size_t i = 0; i < count; i++) {
        if (kind == GGUF_FFN_GELU) {
            d_up[i] = d_hidden[i] * activation_at(kind, up[i]).slope;
            continue;
        }
        activation a = activation_at(kind, gate[i]);
        d_gate[i] =
            d_hidden[i] * a.slope * (clamps ? fminf(fmaxf(up[i], -BATCH_CLAMP), BATCH_CLAMP) + 1 : up[i]);
        d_up[i] = clamps && fabsf(up[i]) > BATCH_CLAMP ? 0 : d_hidden[i] * a.value;
    }
}
