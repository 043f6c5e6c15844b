/* The block formats and their encoders. Plain C must be accurate, and every level must give its bytes. */
#include "tests/unit/operands.h"

static void check_packing_of(check *t, const quant_format *f, pattern kind) {
    check_subject(t, "packing %s %s", pattern_name(kind), gguf_dtype_name(f->dtype));
    quant_scales scales, unpacked = { 0 };
    uint8_t *codes = check_alloc(t, f->block, 1), *got = check_alloc(t, f->block, 1);
    uint8_t *block = check_bytes(t, f->bytes), *other = check_bytes(t, f->bytes);
    if (packs_anything(f))
        make_block(t, f, kind, &scales, codes);
    else
        draw_block(t, f, block, &scales, codes);
    f->pack(&scales, codes, block);
    f->pack(&scales, codes, other);
    check_same(t, block, other, f->bytes, "the same block, packed over other bytes");
    f->unpack(block, &unpacked, got);
    check_same(t, got, codes, f->block, "the codes");
    check_same(t, &unpacked, &scales, sizeof scales, "the scales");

    check_that(t, quant_is_finite(f->dtype, block, f->block), "finite scales were refused");
    *(f->has_min && kind == MIXED ? &scales.dmin : &scales.d) = kind == LOWEST ? NAN : INFINITY;
    if (f->spacing == QUANT_FP4) scales.d = 0x1p127f; /* Its largest level is then beyond a float. */
    f->pack(&scales, codes, block);
    check_that(t, !quant_is_finite(f->dtype, block, f->block), "a scale that is not finite was missed");
    check_release(t);
}

static void check_decoding_of(check *t, const quant_format *f, pattern kind) {
    check_subject(t, "decoding %s %s", pattern_name(kind), gguf_dtype_name(f->dtype));
    size_t count = QUANT_MAX_BLOCK + 3 * f->block;
    weights w = make_weights(t, f->dtype, kind, count);
    FOR_EACH_LEVEL(t, cpu) { /* The products fit in a float, so there is only one rounding to agree on. */
        float *got = check_alloc(t, count, sizeof *got);
        quant_decode(f->dtype, w.stored, got, count);
        check_same(t, got, w.values, count * sizeof *got, "the definition");
    }
    check_release(t);
}

static void check_formats(check *t) {
    FOR_EACH_BLOCK_TYPE(dtype) {
        for (pattern kind = 0; kind < PATTERN_COUNT; kind++) {
            for (int i = 0; quant_format_of(dtype)->pack && i < 10; i++)
                check_packing_of(t, quant_format_of(dtype), kind);
            check_decoding_of(t, quant_format_of(dtype), kind);
        }
    }
}

typedef struct {
    const char *name;
    float mean, deviation;
    float outlier; /* Replaces one value in each block, unless 0. */
} row_kind;

static const row_kind row_kinds[] = {
    { "normal", 0, 0.02f },      { "zero" },
    { "constant", 0.3f },        { "negative constant", -0.3f },
    { "outlier", 0, 0.02f, 50 }, { "negative outlier", 0, 0.02f, -50 },
    { "lone value", 0, 0, 1 },   { "positive", 1, 0.25f },
    { "negative", -1, 0.25f },   { "nearly constant", 1, 1e-6f },
    { "large", 0, 1000 },        { "1e-7", 0, 1e-7f },
    { "1e-30", 0, 1e-30f },      { "subnormal", 0, 1e-40f },
};

typedef enum { UNWEIGHTED, USUAL, ALL_ZERO, MOSTLY_ZERO, SPANNING_1E12, IMPORTANCE_COUNT } importance_kind;

static const char *const importance_names[] = { "no", "usual", "zero", "mostly zero", "wide" };

static const float *make_importance(check *t, importance_kind kind, size_t columns) {
    if (kind == UNWEIGHTED) return NULL;
    float *importance = check_alloc(t, columns, sizeof *importance);
    for (size_t i = 0; i < columns; i++) {
        bool is_zero = kind == ALL_ZERO || (kind == MOSTLY_ZERO && check_below(t, 16));
        importance[i] = kind == SPANNING_1E12 ? powf(10, (float)check_below(t, 13) - 6)
                        : is_zero             ? 0
                                              : expf(2 * check_normal(t));
    }
    return importance;
}

typedef struct {
    const quant_format *format;
    size_t rows, columns;
    const float *x, *importance;
    const uint8_t *blocks;
    const float *decoded;
} encoding;

static uint8_t *encode_rows(check *t, const encoding *e, size_t rows) {
    uint8_t *blocks = check_alloc(t, gguf_dtype_bytes(e->format->dtype, rows * e->columns), 1);
    check_that(t, quant_encode(e->format->dtype, e->x, rows, e->columns, e->importance, blocks),
               "values in range were refused");
    return blocks;
}

static bool may_use(const quant_format *f, int code) {
    if (code < 0 || code > highest_code(f)) return false;
    int level = level_of(f, code), size = abs(level);
    switch (f->spacing) {
    case QUANT_FP4: return size <= 4 || size == 6 || size == 8 || size == 12;
    case QUANT_TERNARY: return size <= 1;
    case QUANT_SIGNS: return size == 1;
    default: return level >= f->level_low;
    }
}

/* Encoders must pick each value's nearest level, also where they find it by a shortcut. Levels are in order,
 * so it is enough that none nearby is nearer. */
static void check_nearest_levels(check *t, const encoding *e) {
    const quant_format *f = e->format;
    size_t misses = 0;
    for (size_t at = 0; at < e->rows * e->columns; at += f->block) {
        check_require(f->block > 0, "a block has no values");
        quant_scales s = { 0 };
        uint8_t codes[QUANT_MAX_BLOCK];
        f->unpack(e->blocks + at / f->block * f->bytes, &s, codes);
        for (size_t i = 0; i < f->block; i++) {
            size_t g = i / f->group;
            double step = (double)s.d * s.scale[g], min = (double)s.dmin * s.min[g];
            double x = e->x[at + i], error = fabs(step * level_of(f, codes[i]) - min - x);
            misses += !may_use(f, codes[i]);
            if (f->spacing == QUANT_FP4 && step == 0x1p-128) continue; /* It stands for a step of 0. */
            for (int code = codes[i] - 4; code <= codes[i] + 4; code++) {
                if (!may_use(f, code)) continue;
                double other = fabs(step * level_of(f, code) - min - x);
                misses += other < error - 4 * FLT_EPSILON * (fabs(x) + fabs(min));
            }
        }
    }
    check_that(t, !misses, "%zu values are not at their nearest level", misses);
}

/* Fills in the blocks and their values, and checks what holds for any input. */
static void encode_on_every_level(check *t, encoding *e) {
    size_t count = e->rows * e->columns;
    use_level(t, QUANT_CPU_SCALAR);
    e->blocks = encode_rows(t, e, e->rows);
    float *decoded = check_alloc(t, count, sizeof *decoded);
    quant_decode(e->format->dtype, e->blocks, decoded, count);
    e->decoded = decoded;
    if (!e->format->codebook) check_nearest_levels(t, e);
    for (quant_cpu cpu = QUANT_CPU_SCALAR + 1; use_level(t, cpu); cpu++)
        check_same(t, encode_rows(t, e, e->rows), e->blocks, gguf_dtype_bytes(e->format->dtype, count),
                   "plain C");
    use_level(t, QUANT_CPU_SCALAR);
}

/* The mean over `count` values from `first`. Importance that is all zero prefers no column. */
static double mean_square_error(const encoding *e, const float *importance, size_t first, size_t count) {
    double sum = 0, total_weight = 0;
    for (size_t i = first; i < first + count; i++) {
        double weight = importance ? importance[i % e->columns] + 1e-100 : 1;
        double error = (double)e->decoded[i] - e->x[i];
        sum += weight * error * error;
        total_weight += weight;
    }
    return sum / total_weight;
}

/* Between its lowest and highest level. A codebook counts for as many levels as its bits could number. */
static double steps_of(const quant_format *f) {
    if (f->codebook) return floor(exp2(8.0 * (double)f->bytes / (double)f->block - 0.5)) - 1;
    if (f->spacing == QUANT_FP4) return 6; /* Its widest gap is a sixth of its range. */
    int steps = -1;
    for (int code = 0; code <= highest_code(f); code++) steps += may_use(f, code);
    return steps;
}

/* The step of an even grid with the format's number of levels, from minus to plus the largest size. */
static double plain_step(const encoding *e, size_t first, size_t count) {
    float peak = 0;
    for (size_t i = first; i < first + count; i++) peak = fmaxf(peak, fabsf(e->x[i]));
    return 2.0 * peak / steps_of(e->format);
}

/* Plain rounding is off by at most half a step. A search may give up single values but must do as well on
 * the mean; the other half is for its rounded scales. No step is finer than F16's smallest number allows. */
static void check_error_bound(check *t, const encoding *e, size_t row, const char *name) {
    const quant_format *f = e->format;
    double finest = QUANT_F16_TINIEST * (float)(f->table      ? f->table[15] - f->table[14]
                                                : f->codebook ? f->level_high
                                                              : 1);
    for (size_t at = row * e->columns; at < (row + 1) * e->columns; at += f->block) {
        double error = sqrt(mean_square_error(e, e->importance, at, f->block)),
               step = plain_step(e, at, f->block);
        check_that(t, error <= (step > 0 ? step + finest : 0),
                   "a block of the %s row is off by %g, with steps of %g", name, error, step);
    }
}

/* More than the encoder takes at once, and for small blocks not a multiple of that. */
static size_t columns_for(const quant_format *f) { return QUANT_MAX_BLOCK + f->block; }

static void check_awkward_rows_of(check *t, const quant_format *f, importance_kind kind) {
    check_subject(t, "awkward rows of %s with %s importance", gguf_dtype_name(f->dtype),
                  importance_names[kind]);
    encoding e = { f, GGUF_COUNT_OF(row_kinds), columns_for(f) };
    float *x = check_floats(t, e.rows * e.columns, 1);
    for (size_t at = 0; at < e.rows * e.columns; at += f->block) {
        const row_kind *row = &row_kinds[at / e.columns];
        for (size_t i = at; i < at + f->block; i++) x[i] = row->mean + row->deviation * x[i];
        if (row->outlier != 0) x[at + check_below(t, f->block)] = row->outlier;
    }
    e.x = x;
    e.importance = make_importance(t, kind, e.columns);
    encode_on_every_level(t, &e);
    for (size_t row = 0; row < e.rows; row++) check_error_bound(t, &e, row, row_kinds[row].name);
    check_release(t);
}

static void check_ordinary_rows_of(check *t, const quant_format *f) {
    check_subject(t, "ordinary rows of %s", gguf_dtype_name(f->dtype));
    encoding plain = { f, QUANT_TILE_ROWS + 3, columns_for(f) };
    size_t count = plain.rows * plain.columns;
    plain.x = check_floats(t, count, 0.02f);
    encoding weighted = plain;
    weighted.importance = make_importance(t, USUAL, plain.columns);
    encode_on_every_level(t, &plain);
    encode_on_every_level(t, &weighted);

    /* Rounding to a step has a mean square error of step^2 / 12. The margin is for a sample of this size. */
    double expected = 0, error = mean_square_error(&plain, NULL, 0, count);
    for (size_t at = 0; at < count; at += f->group)
        expected += pow(plain_step(&plain, at, f->group), 2) / 12 * (double)f->group / (double)count;
    check_that(t, error <= 1.05 * expected, "the error is %g times that of plain rounding", error / expected);
    double gain = mean_square_error(&plain, weighted.importance, 0, count) /
                  mean_square_error(&weighted, weighted.importance, 0, count);
    check_that(t, gain > 1, "importance makes the error that matters %g times as large", 1 / gain);

    FOR_EACH_LEVEL(t, cpu) {
        static const size_t row_counts[] = { 1, 7 };
        for (size_t i = 0; i < GGUF_COUNT_OF(row_counts); i++)
            check_same(t, encode_rows(t, &weighted, row_counts[i]), weighted.blocks,
                       gguf_dtype_bytes(f->dtype, row_counts[i] * plain.columns), "the same rows among more");
    }
    check_release(t);
}

/* Values a few hundredths of a level apart, across and beyond the table. Each group's first value sits on the
 * lowest level and outweighs the rest, which holds the step near 1. */
static void check_table_sweep_of(check *t, const quant_format *f) {
    check_subject(t, "a sweep over the levels of %s", gguf_dtype_name(f->dtype));
    encoding e = { f, 2 * QUANT_TILE_ROWS, QUANT_MAX_BLOCK };
    size_t count = e.rows * e.columns;
    float *x = check_alloc(t, count, sizeof *x), *importance = check_alloc(t, e.columns, sizeof *importance);
    for (size_t i = 0; i < count; i++)
        x[i] = (float)f->level_low * (i % f->group ? 1 - 2 * (float)i / (float)count : 1);
    for (size_t i = 0; i < e.columns; i++) importance[i] = i % f->group ? 1 : 1e6f;
    e.x = x;
    e.importance = importance;
    encode_on_every_level(t, &e);
    check_release(t);
}

static void check_overflow_of(check *t, const quant_format *f, float huge, importance_kind kind) {
    check_subject(t, "%g in %s with %s importance", huge, gguf_dtype_name(f->dtype), importance_names[kind]);
    enum { ROWS = 2 };
    float *x = check_floats(t, ROWS * f->block, 1);
    const float *importance = make_importance(t, kind, f->block);
    x[check_below(t, ROWS * f->block)] = huge;
    FOR_EACH_LEVEL(t, cpu) {
        void *blocks = check_alloc(t, ROWS * f->bytes, 1);
        check_that(t, !quant_encode(f->dtype, x, ROWS, f->block, importance, blocks), "it was accepted");
    }
    check_release(t);
}

static void check_encoders(check *t) {
    /* Beyond every format; with a square beyond a float; and with an inverse that is subnormal. */
    static const float too_large[] = { 1e10f, -1e10f, 1e25f, -1e25f, FLT_MAX, -FLT_MAX };
    FOR_EACH_ENCODER(dtype) {
        const quant_format *f = quant_format_of(dtype);
        for (importance_kind kind = 0; kind < IMPORTANCE_COUNT; kind++) check_awkward_rows_of(t, f, kind);
        check_ordinary_rows_of(t, f);
        if (f->table) check_table_sweep_of(t, f);
        if (f->spacing == QUANT_FP4) continue; /* Its scale spans the floats. */
        for (size_t i = 0; i < GGUF_COUNT_OF(too_large); i++) {
            check_overflow_of(t, f, too_large[i], UNWEIGHTED);
            check_overflow_of(t, f, too_large[i], MOSTLY_ZERO);
        }
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { print_levels, check_formats, check_encoders };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
