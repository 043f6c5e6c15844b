/* The short causal convolution of recurrent blocks, and its gradient. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"

static const float LENGTH_EPSILON = 1e-6f;

enum { TOKENS_PER_TASK = 4, PIECE = 256 };

typedef struct {
    const quant_convolution *c;
    quant_buffer out, x, state, scratch;
} job;

/* Counted from the oldest that the first token reads. */
static float *input_at(const job *j, size_t index) {
    return index < j->state.rows ? cpu_row(&j->state, index) : cpu_row(&j->x, index - j->state.rows);
}

static void convolve_token(const job *j, size_t t) {
    size_t channels = j->x.columns, taps = j->c->weights.columns, size = j->c->head_size;
    float *out = cpu_row(&j->out, t);
    for (size_t first = 0; first < channels; first += PIECE) {
        size_t count = GGUF_MIN(PIECE, channels - first);
        float sums[PIECE] = { 0 };
        if (j->c->bias.memory) memcpy(sums, cpu_row(&j->c->bias, 0) + first, count * sizeof *sums);
        for (size_t tap = 0; tap < taps; tap++) {
            const float *in = input_at(j, t + tap) + first, *weights = cpu_row(&j->c->weights, first) + tap;
            for (size_t i = 0; i < count; i++) sums[i] += weights[i * taps] * in[i];
        }
        for (size_t i = 0; i < count; i++) out[first + i] = j->c->is_linear ? sums[i] : 1;
        if (!j->c->is_linear) quant_active()->swiglu(out + first, sums, out + first, count);
    }
    for (size_t head = 0; head < 2 * j->c->key_heads; head++, out += size) {
        float length = head < j->c->key_heads ? 1 / sqrtf((float)size) : 1;
        cpu_scale(out, size, length / sqrtf(cpu_dot(out, out, size) + LENGTH_EPSILON));
    }
}

static void convolve_tokens(void *context, size_t task, unsigned worker) {
    const job *j = context;
    (void)worker;
    for (size_t t = task * TOKENS_PER_TASK; t < GGUF_MIN((task + 1) * TOKENS_PER_TASK, j->out.rows); t++)
        convolve_token(j, t);
}

static void convolve(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer state,
                     const quant_convolution *c) {
    job j = { .c = c, .out = out, .x = x, .state = state };
    gguf_pool_run(cpu_flush(d)->pool, gguf_div_up(out.rows, TOKENS_PER_TASK), convolve_tokens, &j);
    for (size_t i = 0; i < state.rows; i++)
        memcpy(input_at(&j, i), input_at(&j, out.rows + i), x.columns * sizeof(float));
}

/* The columns of one head: back through their scaling and SiLU, and then through the convolution. */
static void backward_head(void *context, size_t head, unsigned worker) {
    const job *j = context;
    size_t first = head * j->c->head_size, size = GGUF_MIN(j->c->head_size, j->x.columns - first);
    size_t taps = j->c->weights.columns, tokens = j->out.rows, key_heads = j->c->key_heads;
    const float *weights = cpu_row(&j->c->weights, first), *in = cpu_row(&j->x, 0) + first;
    const float *bias = cpu_optional(&j->c->bias);
    float *sums = cpu_row(&j->scratch, worker), *active = sums + size, *d = cpu_row(&j->out, 0) + first;
    for (size_t t = 0; !j->c->is_linear && t < tokens; t++) {
        float *row = d + t * j->out.stride;
        for (size_t i = 0; i < size; i++) {
            sums[i] = bias ? bias[first + i] : 0;
            for (size_t back = 0; back < taps && back <= t; back++)
                sums[i] += weights[(i + 1) * taps - 1 - back] * in[(t - back) * j->x.stride + i];
            active[i] = sums[i] * sigmoid(sums[i]);
        }
        if (head < 2 * key_heads) { /* A length of 1 is an RMS of 1 / sqrt(size). */
            cpu_rms_backward(row, active, size, LENGTH_EPSILON / (float)size);
            cpu_scale(row, size, head < key_heads ? 1 / (float)size : 1 / sqrtf((float)size));
        }
        for (size_t i = 0; i < size; i++) row[i] *= sigmoid(sums[i]) * (1 + sums[i] - active[i]);
    }
    for (size_t t = 0; t < tokens; t++) {
        for (size_t i = 0; i < size; i++) {
            float sum = 0;
            for (size_t ahead = 0; ahead < taps && t + ahead < tokens; ahead++)
                sum += weights[(i + 1) * taps - 1 - ahead] * d[(t + ahead) * j->out.stride + i];
            d[t * j->out.stride + i] = sum;
        }
    }
}

static void convolve_backward(quant_device *d, quant_buffer d_x, quant_buffer x, const quant_convolution *c,
                              quant_buffer scratch) {
    gguf_pool_run(cpu_flush(d)->pool, gguf_div_up(x.columns, c->head_size), backward_head,
                  &(job){ .c = c, .out = d_x, .x = x, .scratch = scratch });
}

void cpu_add_convolution(quant_device *table) {
    table->convolve = convolve;
    table->convolve_backward = convolve_backward;
}
