/* Decoding, and products with weights. */
#include <math.h>
#include <string.h>

#include "gpu/ops/bands.h"
#include "gpu/trials/lists.h"
#include "libgguf/support/random.h"
#include "quant/formats/format.h"
#include "quant/formats/half.h"
#include "quant/kernels/values.h"

enum { MOST_DRAWN = 1 << 16 }; /* Blocks. A larger matrix repeats them. */

/* Random bytes reach every code and scale. Those are kept whose values are of ordinary size. */
static void draw_block(trial *t, const quant_format *f, uint8_t *block) {
    quant_scales scales = { 0 };
    uint8_t codes[QUANT_MAX_BLOCK];
    for (bool is_ordinary = false; !is_ordinary;) {
        for (size_t i = 0; i < f->bytes; i += sizeof(uint64_t))
            memcpy(block + i, &(uint64_t){ gguf_random(&t->random) },
                   GGUF_MIN(sizeof(uint64_t), f->bytes - i));
        f->unpack(block, &scales, codes);
        is_ordinary = fabsf(scales.d) > 0x1p-12f && fabsf(scales.d) < 1 && fabsf(scales.dmin) < 1;
    }
}

static void draw_plain(trial *t, gguf_dtype dtype, uint8_t *out) {
    float value = trial_normal(t);
    if (dtype == GGUF_F32)
        memcpy(out, &value, sizeof value);
    else
        memcpy(out, &(uint16_t){ dtype == GGUF_F16 ? quant_to_f16(value) : quant_to_bf16(value) }, 2);
}

/* It starts one row into its memory. */
static quant_weights random_weights(trial *t, gguf_dtype dtype, size_t rows, size_t columns) {
    const gguf_dtype_info *info = gguf_dtype_info_of(dtype);
    size_t blocks = (rows + 1) * columns / info->block_values, size = info->block_bytes;
    uint8_t *bytes = trial_alloc(t, blocks, size);
    for (size_t i = 0; i < blocks; i++) {
        if (i >= MOST_DRAWN)
            memcpy(bytes + i * size, bytes + gguf_random(&t->random) % MOST_DRAWN * size, size);
        else if (quant_format_of(dtype))
            draw_block(t, quant_format_of(dtype), bytes + i * size);
        else
            draw_plain(t, dtype, bytes + i * size);
    }
    quant_weights all = { dtype, trial_attach(t, bytes, blocks * size), rows + 1, columns };
    return quant_weights_rows(all, 1, rows);
}

static bool holds_weights(gguf_dtype dtype) { return gguf_dtype_info_of(dtype) && quant_can_decode(dtype); }

/* One block more than `columns`, which for plain types is an odd number. */
static size_t past(size_t columns, gguf_dtype dtype) {
    return columns + gguf_dtype_info_of(dtype)->block_values;
}

static void decode(trial *t) {
    for (gguf_dtype dtype = 0; dtype < GGUF_DTYPE_COUNT; dtype++) {
        if (!holds_weights(dtype)) continue;
        quant_weights w = random_weights(t, dtype, t->variant ? 5 : 2, past(t->variant ? 2048 : 0, dtype));
        t->device->decode(t->device, trial_rows(t, w.rows, w.columns, 1), &w);
    }
}

/* Projections that differ in how they take their inputs, and two that do not. */
static void project(trial *t, size_t tokens, size_t rows, size_t columns, bool is_decode) {
    static const gguf_dtype dtypes[][QUANT_MOST_PRODUCTS] = { { GGUF_Q4_K, GGUF_Q6_K, GGUF_Q4_0, GGUF_BF16 },
                                                              { GGUF_F32, GGUF_Q8_0, GGUF_Q5_1, GGUF_F16 } };
    quant_projection projections[QUANT_MOST_PRODUCTS];
    for (size_t i = 0; i < QUANT_MOST_PRODUCTS; i++)
        projections[i] =
            (quant_projection){ trial_rows(t, tokens, rows + i, 1),
                                random_weights(t, dtypes[t->variant % 2][i], rows + i, columns) };
    t->device->multiply(t->device, projections, QUANT_MOST_PRODUCTS, trial_packed(t, tokens, columns, 1),
                        is_decode);
}

static void multiply(trial *t) {
    for (int is_decode = 0; is_decode < 2; is_decode++)
        project(t, t->variant ? 19 : 2, t->variant ? 67 : 3, t->variant ? 768 : 256, is_decode);
}

/* A token of zeros stays so, and one that is not finite is noticed. */
static void multiply_each_type(trial *t) {
    for (gguf_dtype dtype = 0; t->variant && dtype < GGUF_DTYPE_COUNT; dtype++) {
        if (!holds_weights(dtype)) continue;
        size_t tokens = 4, rows = 6, columns = past(512, dtype);
        float *x = trial_floats(t, tokens * columns, 1);
        memset(x, 0, columns * sizeof *x);
        x[2 * columns - 1] = INFINITY;
        quant_projection p = { trial_rows(t, tokens, rows, 1), random_weights(t, dtype, rows, columns) };
        t->device->multiply(t->device, &p, 1, trial_copy(t, x, tokens, columns), t->variant == 1);
    }
}

/* Keeps by how much a generated token's result changes with its company, which is not at all. */
static void multiply_alone(trial *t) {
    if (!t->variant) return;
    enum { TOKENS = 11, ROWS = 5 };
    quant_device *d = t->device;
    gguf_dtype dtype = t->variant == 1 ? GGUF_Q4_K : GGUF_F16;
    quant_weights w = random_weights(t, dtype, ROWS, past(768, dtype));
    quant_buffer x = trial_packed(t, TOKENS, w.columns, 1), together = trial_rows(t, TOKENS, ROWS, 1);
    quant_buffer alone = trial_rows(t, 1, ROWS, 1);
    d->multiply(d, &(quant_projection){ together, w }, 1, x, true);
    for (size_t i = 0; i < TOKENS; i++) {
        d->multiply(d, &(quant_projection){ alone, w }, 1, quant_buffer_rows(x, i, 1), true);
        d->add(d, quant_buffer_rows(together, i, 1), alone, -1);
    }
    d->clear(d, alone);
}

static void multiply_backward(trial *t) {
    static const gguf_dtype dtypes[] = { GGUF_BF16, GGUF_F32, GGUF_Q5_0 };
    size_t tokens = t->variant ? 19 : 2;
    gguf_dtype dtype = dtypes[t->variant];
    quant_weights w = random_weights(t, dtype, t->variant ? 67 : 3, past(t->variant ? 288 : 4, dtype));
    quant_buffer d_out = trial_rows(t, tokens, w.rows, 1);
    for (int add = 0; add < 2; add++)
        t->device->multiply_backward(t->device, trial_rows(t, tokens, w.columns, 1), d_out, &w, add);
}

/* More weights than one band holds, */
static void multiply_many_rows(trial *t) {
    if (!t->variant) return;
    size_t tokens = 2, columns = TRIAL_MOST_COLUMNS, rows = GPU_BAND_FLOATS / columns + 3;
    quant_projection p = { trial_rows(t, tokens, rows, 1), random_weights(t, GGUF_Q4_0, rows, columns) };
    t->device->multiply(t->device, &p, 1, trial_packed(t, tokens, columns, 1), false);
    t->device->multiply_backward(t->device, trial_rows(t, tokens, columns, 1), p.out, &p.weights, false);
}

/* and more inputs. The CPU has room for only some at a time. */
static void multiply_many_tokens(trial *t) {
    if (!t->variant) return;
    size_t columns = TRIAL_MOST_COLUMNS, tokens = GPU_BAND_FLOATS / columns + 3;
    size_t batch = t->device->is_host ? TRIAL_MOST_TOKENS : tokens;
    quant_weights w = random_weights(t, GGUF_Q4_K, 2, columns);
    quant_buffer x = quant_buffer_of(random_weights(t, GGUF_F32, tokens, columns).memory, tokens, columns);
    quant_buffer out = trial_rows(t, tokens, w.rows, 1);
    for (size_t first = 0; first < tokens; first += batch) {
        size_t count = GGUF_MIN(batch, tokens - first);
        t->device->multiply(t->device, &(quant_projection){ quant_buffer_rows(out, first, count), w }, 1,
                            quant_buffer_rows(x, first, count), false);
    }
}

const gpu_trial gpu_weight_trials[] = {
    { "decode", decode, 0, 1 },
    { "multiply as used", multiply, 1e-4f, 2, QUANT_AS_USED },
    { "multiply exactly", multiply, 1e-4f, 2, QUANT_EXACT },
    { "multiply roughly", multiply, 2e-2f, 2, QUANT_CLOSE }, /* A GPU takes QUANT_ROUGH alike. */
    { "multiply each type", multiply_each_type, 1e-4f, 2, QUANT_AS_USED },
    { "multiply alone", multiply_alone, 0, 2, QUANT_AS_USED },
    { "multiply backward", multiply_backward, 1e-4f, 2, QUANT_EXACT },
    { "multiply many rows", multiply_many_rows, 1e-4f, 1, QUANT_AS_USED },
    { "multiply many tokens", multiply_many_tokens, 1e-4f, 1, QUANT_AS_USED },
    { 0 },
};
