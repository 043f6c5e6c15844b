/* Weights and inputs for the tests of products, and what their product is in double precision. */
#ifndef TESTS_UNIT_OPERANDS_H
#define TESTS_UNIT_OPERANDS_H

#include <float.h>

#include "quant/formats/half.h"
#include "tests/unit/levels.h"

/* The two extremes make every integer product as large as it can be, so a 16-bit sum that can saturate does.
 */
typedef enum { MIXED, HIGHEST, LOWEST, PATTERN_COUNT } pattern;

static inline const char *pattern_name(pattern kind) {
    return kind == MIXED ? "mixed" : kind == HIGHEST ? "highest" : "lowest";
}

static inline int highest_code(const quant_format *f) { return f->table ? 15 : f->level_high + f->zero; }

static inline int level_of(const quant_format *f, int code) {
    return (f->table ? f->table[code] : code) - f->zero;
}

static inline int pick(check *t, pattern kind, int low, int high) {
    return kind == HIGHEST  ? high
           : kind == LOWEST ? low
                            : low + (int)check_below(t, (size_t)(high - low) + 1);
}

static inline float random_half(check *t) { return quant_from_f16(quant_to_f16(0.01f * check_normal(t))); }

/* Whether any codes and scales in range make a block. */
static inline bool packs_anything(const quant_format *f) {
    return f->pack && (f->spacing == QUANT_EVEN || f->spacing == QUANT_IQ4);
}

/* For the other formats: random bytes, until they have a moderate d. */
static inline void draw_block(check *t, const quant_format *f, uint8_t *block, quant_scales *scales,
                              uint8_t *codes) {
    do {
        for (size_t i = 0; i < f->bytes; i++) block[i] = (uint8_t)check_below(t, 256);
        *scales = (quant_scales){ 0 };
        f->unpack(block, scales, codes);
    } while (!(fabsf(scales->d) > 1e-4f && fabsf(scales->d) < 1));
}

/* Anything that a file may hold, which is more than our encoders write. */
static inline void make_block(check *t, const quant_format *f, pattern kind, quant_scales *scales,
                              uint8_t *codes) {
    *scales = (quant_scales){ .d = random_half(t) };
    if (f->has_min) scales->dmin = random_half(t);
    for (size_t g = 0; g < f->block / f->group; g++) {
        scales->scale[g] = (int16_t)(f->scale_high ? pick(t, kind, f->scale_low, f->scale_high) : 1);
        if (f->has_min) scales->min[g] = (int16_t)(f->scale_high ? pick(t, kind, 0, f->scale_high) : 1);
    }
    for (size_t i = 0; i < f->block; i++) codes[i] = (uint8_t)pick(t, kind, 0, highest_code(f));
}

typedef struct {
    uint8_t *stored;
    float *values;
    float *sizes; /* Of the terms that make each value, which may cancel. Rounding errors scale with these. */
} weights;

static inline weights make_weights(check *t, gguf_dtype dtype, pattern kind, size_t count) {
    const quant_format *f = quant_format_of(dtype);
    weights w = { .stored = check_alloc(t, gguf_dtype_bytes(dtype, count), 1) };
    w.values = check_floats(t, count, 1);
    w.sizes = check_alloc(t, count, sizeof *w.sizes);
    if (!f) {
        check_require(quant_encode(dtype, w.values, 1, count, NULL, w.stored), "small values overflow");
        quant_decode(dtype, w.stored, w.values, count);
        for (size_t i = 0; i < count; i++) w.sizes[i] = fabsf(w.values[i]);
    }
    for (size_t at = 0; f && at < count; at += f->block) {
        quant_scales scales;
        uint8_t codes[QUANT_MAX_BLOCK];
        check_require(f->block > 0, "a block has no values");
        uint8_t *block = w.stored + at / f->block * f->bytes;
        if (packs_anything(f)) {
            make_block(t, f, kind, &scales, codes);
            f->pack(&scales, codes, block);
        } else {
            draw_block(t, f, block, &scales, codes);
        }
        for (size_t i = 0; i < f->block; i++) {
            size_t g = i / f->group;
            double step = quant_step(f, &scales, g);
            double min = (double)scales.dmin * scales.min[g];
            int level = level_of(f, codes[i]);
            w.values[at + i] = (float)(step * level - min);
            w.sizes[at + i] = (float)(fabs(step) * (level + 2 * f->zero) + fabs(min));
        }
    }
    return w;
}

/* Against extreme weights, the rows are constant and of either sign in turn. */
static inline float *make_inputs(check *t, pattern kind, size_t rows, size_t columns) {
    float *x = check_floats(t, rows * columns, 1);
    for (size_t i = 0; kind != MIXED && i < rows * columns; i++) x[i] = i / columns % 2 ? -3.0f : 3.0f;
    return x;
}

static inline quant_bytes alloc_bytes(check *t, const quant_format *f, size_t rows, size_t columns) {
    quant_bytes x = { .levels = check_alloc(t, rows * columns, 1), .columns = columns };
    x.steps = check_alloc(t, rows * columns / f->group, sizeof *x.steps);
    x.sums = check_alloc(t, rows * columns / f->group, sizeof *x.sums);
    return x;
}

/* Rounds rows of inputs to bytes, and leaves in `x` the values that those stand for. */
static inline quant_bytes round_inputs(check *t, const quant_format *f, float *x, size_t rows,
                                       size_t columns) {
    quant_bytes bytes = alloc_bytes(t, f, 1, rows * columns);
    quant_active()->round_to_bytes(f, x, &bytes);
    for (size_t i = 0; i < rows * columns; i++) x[i] = bytes.steps[i / f->group] * (float)bytes.levels[i];
    bytes.columns = columns;
    return bytes;
}

/* For the active level. */
static inline quant_dotted_rows make_dotted(check *t, const quant_format *f, const float *x, size_t tokens,
                                            size_t columns) {
    size_t words = tokens * gguf_div_up(columns, QUANT_MAX_BLOCK) * sizeof(quant_dotted) / sizeof(float);
    quant_dotted *blocks = check_alloc(t, words, sizeof(float));
    for (size_t i = 0; i < tokens; i++)
        quant_active()->pack_dotted(f, x + i * columns, columns, blocks + i, tokens);
    return (quant_dotted_rows){ blocks, tokens, tokens, columns };
}

/* From as many rows of `depth` weights as the active level's panel is wide. */
static inline void *make_byte_panel(check *t, const quant_format *f, const void *stored, size_t depth) {
    const quant_kernels *k = quant_active();
    void *panel = check_alloc(t, depth / f->group * k->byte_sizes(f).panel / sizeof(float), sizeof(float));
    k->pack_panel(f, stored, gguf_dtype_bytes(f->dtype, depth), k->panel, depth, panel);
    return panel;
}

static inline void *make_byte_strip(check *t, const quant_format *f, const float *x, size_t rows,
                                    size_t depth) {
    const quant_kernels *k = quant_active();
    void *strip = check_alloc(t, depth / f->group * k->byte_sizes(f).strip / sizeof(float), sizeof(float));
    k->pack_strip(f, x, rows, depth, strip);
    return strip;
}

/* The bound for a float sum of `terms` terms in any order, each of which was itself rounded a few times. */
static inline double rounding_error(size_t terms, double sum_of_sizes) {
    return (double)(terms + 8) * (FLT_EPSILON / 2) * sum_of_sizes;
}

/* Weights `first` to `first + count` times `x`, where each `exact_run` products are summed as integers. */
static inline estimate estimate_dot(const weights *w, size_t first, const float *x, size_t count,
                                    size_t exact_run) {
    double sum = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)w->values[first + i] * x[i];
        size += w->sizes[first + i] * fabsf(x[i]);
    }
    return (estimate){ sum, rounding_error(2 * count / exact_run, size) };
}

static inline estimate estimate_plus(estimate sum, float term) {
    return (estimate){ sum.value + term, sum.tolerance + FLT_EPSILON * (fabs(sum.value) + fabsf(term)) };
}

/* An output of `rows` rows, `stride` apart, before a product: every value is wanted to stay as it is. */
typedef struct {
    float *values;
    estimate *wanted;
    size_t count, stride;
} output;

static inline output make_output(check *t, size_t rows, size_t columns) {
    output c = { .stride = columns + check_below(t, 4) };
    c.count = (rows - 1) * c.stride + columns;
    c.values = check_floats(t, c.count, 1);
    c.wanted = check_alloc(t, c.count, sizeof *c.wanted);
    for (size_t i = 0; i < c.count; i++) c.wanted[i] = (estimate){ c.values[i], 0 };
    return c;
}

static inline void expect_product(output *c, size_t row, size_t column, estimate product, bool add) {
    size_t at = row * c->stride + column;
    c->wanted[at] = add ? estimate_plus(product, c->values[at]) : product;
}

#endif
