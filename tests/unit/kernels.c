/* The kernel table on every level, plain C included. Exact kernels must match bit for bit. The others are
 * held to a result in double precision, within what float rounding explains.
 *
 * Conversions are checked in halves.c, and encoders in encoders.c. `--bench [NAME]` times all of them,
 * and `--limits THREADS` the machine. */
#include <xxhash.h>

#include "tests/unit/kernel_timing.h"
#include "tests/unit/machine_limits.h"
#include "tests/unit/operands.h"

enum { LONGEST_TAIL = 2 * 4 * QUANT_MAX_LANES + 2 }; /* Loops take up to four vectors at a time. */

static void check_transpose_of(check *t, size_t rows, size_t columns) {
    check_subject(t, "transpose of %zu by %zu", rows, columns);
    size_t in_row = columns + check_below(t, 3), out_row = rows + check_below(t, 3);
    size_t size = 4 * ((columns - 1) * out_row + rows);
    const uint8_t *in = check_bytes(t, 4 * ((rows - 1) * in_row + columns));
    const uint8_t *before = check_bytes(t, size);
    uint8_t *wanted = check_copy(t, before, size, 1);
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            memcpy(wanted + 4 * (j * out_row + i), in + 4 * (i * in_row + j), 4);
    FOR_EACH_LEVEL(t, cpu) {
        uint8_t *got = check_copy(t, before, size, 1);
        quant_active()->transpose(in, in_row, rows, columns, got, out_row);
        check_same(t, got, wanted, size, "the definition");
    }
    check_release(t);
}

static void check_transpose(check *t) {
    for (size_t rows = 1; rows <= QUANT_MAX_PANEL + 1; rows++)
        for (size_t columns = 1; columns <= QUANT_MAX_LANES + 1; columns++)
            check_transpose_of(t, rows, columns);
}

static void check_dot_of(check *t, gguf_dtype dtype, size_t count) {
    check_subject(t, "dot of %zu %s", count, gguf_dtype_name(dtype));
    weights w = make_weights(t, dtype, MIXED, count);
    const float *x = check_floats(t, count, 1);
    estimate wanted = estimate_dot(&w, 0, x, count, 1);
    FOR_EACH_LEVEL(t, cpu) {
        check_near(t, &(float){ quant_active()->dot(dtype, w.stored, x, count) }, &wanted, 1);
    }
    check_release(t);
}

static void check_dot(check *t) {
    FOR_EACH_TYPE(dtype) {
        for (size_t count = 0; !quant_format_of(dtype) && count <= LONGEST_TAIL; count++)
            check_dot_of(t, dtype, count);
    }
}

/* All values are negative, so that a lane padded with zero would win. */
static void check_max(check *t) {
    for (size_t count = 1; count <= 2 * QUANT_MAX_LANES + 2; count++) {
        float *x = check_floats(t, count, 1);
        for (size_t i = 0; i < count; i++) x[i] -= 100;
        for (size_t place = count; place-- > 0;) {
            check_subject(t, "max of %zu, at %zu", count, place);
            float largest = x[place] = -1 - (float)place;
            FOR_EACH_LEVEL(t, cpu) {
                float got = quant_active()->max(x, count);
                check_that(t, got == largest, "it is %g, not %g", got, largest);
            }
        }
        check_release(t);
    }
}

/* A value that holds exp(power), which magnifies the rounding of the power. Kernels stop at a power of 60. */
static estimate with_exp(double value, double power, double factor) {
    return (estimate){ value, (4 + 3 * fabs(power)) * FLT_EPSILON * fabs(value) + 1e-26 * fabs(factor) };
}

static void check_exp_sum_of(check *t, size_t count, float deviation) {
    check_subject(t, "exp_sum of %zu", count);
    const float *x = check_floats(t, count, deviation), shift = 2 * deviation, scale = 0.3f;
    estimate *wanted = check_alloc(t, count, sizeof *wanted), total = { 0 };
    for (size_t i = 0; i < count; i++) {
        double power = scale * ((double)x[i] - shift);
        wanted[i] = with_exp(exp(power), power, 1);
        total = (estimate){ total.value + wanted[i].value, total.tolerance + wanted[i].tolerance };
    }
    /* A long sum must be no worse than a short one. */
    total.tolerance += rounding_error(GGUF_MIN(count, 64), total.value);
    FOR_EACH_LEVEL(t, cpu) {
        float *got = check_copy(t, x, count, sizeof *x);
        check_near(t, &(float){ quant_active()->exp_sum(got, count, shift, scale) }, &total, 1);
        check_near(t, got, wanted, count);
    }
    check_release(t);
}

static void check_swiglu_of(check *t, size_t count, float deviation) {
    check_subject(t, "swiglu of %zu", count);
    const float *up = check_floats(t, count, 1), *gate = check_floats(t, count, deviation);
    estimate *wanted = check_alloc(t, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++) {
        double product = (double)up[i] * gate[i];
        wanted[i] = with_exp(product / (1 + exp(-(double)gate[i])), 0, product);
    }
    FOR_EACH_LEVEL(t, cpu) {
        float *got = check_copy(t, up, count, sizeof *up);
        quant_active()->swiglu(got, gate, got, count);
        check_near(t, got, wanted, count);
    }
    check_release(t);
}

static void check_gelu_of(check *t, size_t count, float deviation) {
    check_subject(t, "gelu of %zu", count);
    const float *x = check_floats(t, count, deviation);
    estimate *wanted = check_alloc(t, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++) {
        double value = x[i], u = sqrt(2 / acos(-1)) * (value + 0.044715 * value * value * value);
        wanted[i] = with_exp(value * (1 + tanh(u)) / 2, fmin(2 * u, 0), value);
        wanted[i].tolerance += DBL_EPSILON * fabs(value); /* 1 + tanh(u) cancels, even in double. */
    }
    FOR_EACH_LEVEL(t, cpu) {
        float *got = check_copy(t, x, count, sizeof *x);
        quant_active()->gelu(got, count);
        check_near(t, got, wanted, count);
    }
    check_release(t);
}

static void check_exponentials(check *t) {
    for (size_t count = 0; count <= LONGEST_TAIL; count++) {
        float deviation = count % 3 ? 2 : 60; /* The second reaches both ends of exp's range. */
        check_exp_sum_of(t, count, deviation);
        check_swiglu_of(t, count, deviation);
        check_gelu_of(t, count, deviation);
    }
    check_exp_sum_of(t, 50257, 1);
}

static void check_byte_values(check *t, const quant_format *f, const float *x, const quant_bytes *got) {
    for (size_t start = 0, g = 0; start < got->columns; start += f->group, g++) {
        double peak = 0, sum = 0, worst = 0;
        size_t block = f->block == 256 ? 256 : 32;
        for (size_t i = 0; i < block; i++) peak = fmax(peak, fabsf(x[start / block * block + i]));
        double step = peak / 127;
        for (size_t i = start; i < start + f->group; i++) {
            sum += step * got->levels[i];
            worst = fmax(worst, fabs(step * got->levels[i] - x[i]));
        }
        check_near(t, got->steps + g, &(estimate){ step, FLT_EPSILON * step }, 1);
        check_near(t, got->sums + g,
                   &(estimate){ sum, 2 * FLT_EPSILON * fabs(sum) + DBL_EPSILON * 127 * peak }, 1);
        check_that(t, worst <= step / 2 + 2 * FLT_EPSILON * peak, "group %zu is %g steps off", g,
                   worst / step);
    }
}

static void check_round_to_bytes_of(check *t, const quant_format *f) {
    check_subject(t, "round_to_bytes for %s", gguf_dtype_name(f->dtype));
    size_t count = 4 * f->block, groups = count / f->group;
    float *x = check_floats(t, count, 1);
    memset(x, 0, f->block * sizeof *x);
    x[f->block + check_below(t, f->block)] = -1000;
    quant_bytes plain = { 0 };
    FOR_EACH_LEVEL(t, cpu) {
        quant_bytes got = alloc_bytes(t, f, 1, count);
        quant_active()->round_to_bytes(f, x, &got);
        if (cpu == QUANT_CPU_SCALAR) {
            check_byte_values(t, f, x, &got);
            plain = got;
            continue;
        }
        check_same(t, got.levels, plain.levels, count, "plain C's levels");
        check_same(t, got.steps, plain.steps, groups * sizeof *got.steps, "plain C's steps");
        check_same(t, got.sums, plain.sums, groups * sizeof *got.sums, "plain C's sums");
    }
    x[check_below(t, quant_input_block(f))] = NAN;
    x[count - 1 - check_below(t, quant_input_block(f))] = -INFINITY;
    quant_bytes got = alloc_bytes(t, f, 1, count);
    FOR_EACH_LEVEL(t, cpu) {
        quant_active()->round_to_bytes(f, x, &got);
        check_that(t, isnan(got.steps[0]) && isnan(got.steps[groups - 1]),
                   "a value that is not finite vanished");
    }
    check_release(t);
}

static void check_round_to_bytes(check *t) {
    FOR_EACH_BLOCK_TYPE(dtype) { check_round_to_bytes_of(t, quant_format_of(dtype)); }
}

/* The panel's width depends on the level, so each level gets operands of its own. */
static void check_strip_of(check *t, size_t rows, size_t depth, bool by_columns, bool add) {
    const quant_kernels *k = quant_active();
    check_subject(t, "strip of %zu by %zu", rows, depth);
    weights b = make_weights(t, GGUF_F32, MIXED, k->panel * depth),
            a = make_weights(t, GGUF_F32, MIXED, rows * depth);
    float *panel = check_alloc(t, depth * k->panel, sizeof *panel);
    float *left = check_copy(t, a.stored, rows * depth, sizeof *left);
    k->transpose(b.stored, depth, k->panel, depth, panel, k->panel);
    if (by_columns) k->transpose(a.stored, depth, rows, depth, left, rows);
    output c = make_output(t, rows, k->panel);
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < k->panel; j++)
            expect_product(&c, i, j, estimate_dot(&b, j * depth, a.values + i * depth, depth, 1), add);
    k->strip(rows, depth, left, by_columns ? 1 : depth, by_columns ? rows : 1, panel, c.values, c.stride,
             add);
    check_near(t, c.values, c.wanted, c.count);
    check_release(t);
}

static void check_strips(check *t) {
    static const size_t depths[] = { 1, 2, 3, 4, 5, 37 };
    FOR_EACH_LEVEL(t, cpu) {
        for (size_t rows = 1; rows <= QUANT_STRIP; rows++)
            for (size_t d = 0; d < GGUF_COUNT_OF(depths); d++)
                for (unsigned way = 0; way < 4; way++) check_strip_of(t, rows, depths[d], way & 1, way & 2);
    }
}

static void check_strip_bytes_of(check *t, const quant_format *f, pattern kind) {
    const quant_kernels *k = quant_active();
    size_t depth = 256 + f->block;
    weights w = make_weights(t, f->dtype, kind, k->panel * depth);
    const void *panel = make_byte_panel(t, f, w.stored, depth);
    const float *given = make_inputs(t, kind, QUANT_STRIP, depth);
    float *x = check_copy(t, given, QUANT_STRIP * depth, sizeof *x);
    round_inputs(t, f, x, QUANT_STRIP, depth);
    estimate products[QUANT_STRIP][QUANT_MAX_PANEL];
    for (size_t rows = 1; rows <= QUANT_STRIP; rows++) {
        check_subject(t, "strip_bytes of %zu rows, %s %s", rows, pattern_name(kind),
                      gguf_dtype_name(f->dtype));
        for (size_t j = 0; j < k->panel; j++)
            products[rows - 1][j] = estimate_dot(&w, j * depth, x + (rows - 1) * depth, depth, f->group);
        bool add = (rows + kind) % 2;
        output c = make_output(t, rows, k->panel);
        for (size_t i = 0; i < rows; i++)
            for (size_t j = 0; j < k->panel; j++) expect_product(&c, i, j, products[i][j], add);
        k->strip_bytes(f, rows, depth, make_byte_strip(t, f, given, rows, depth), 0, panel, c.values,
                       c.stride, add);
        check_near(t, c.values, c.wanted, c.count);
    }
    check_release(t);
}

static void check_dot_bytes_of(check *t, const quant_format *f, pattern kind, size_t blocks) {
    enum { MOST_ROWS = 9 };
    size_t count = blocks * f->block, rows = 1 + check_below(t, MOST_ROWS);
    check_subject(t, "dot_bytes of %zu rows of %zu blocks, %s %s", rows, blocks, pattern_name(kind),
                  gguf_dtype_name(f->dtype));
    weights w = make_weights(t, f->dtype, kind, rows * count);
    float *inputs = make_inputs(t, kind, 2, count);
    for (float *x = inputs; x < inputs + 2 * count; x += count) {
        const float *given = check_copy(t, x, count, sizeof *x);
        round_inputs(t, f, x, 1, count);
        estimate wanted[MOST_ROWS];
        for (size_t row = 0; row < rows; row++)
            wanted[row] = estimate_dot(&w, row * count, x, count, f->group);
        FOR_EACH_LEVEL(t, cpu) {
            float *got = check_alloc(t, rows, sizeof *got);
            quant_dotted_rows dotted = make_dotted(t, f, given, 1, count);
            quant_active()->dot_bytes(f, w.stored, rows, &dotted, got, 0);
            check_near(t, got, wanted, rows);
        }
    }
    check_release(t);
}

static void check_byte_products(check *t) {
    FOR_EACH_BLOCK_TYPE(dtype) {
        for (pattern kind = 0; kind < PATTERN_COUNT; kind++) {
            FOR_EACH_LEVEL(t, cpu) { check_strip_bytes_of(t, quant_format_of(dtype), kind); }
            for (size_t blocks = 1; blocks <= 544 / quant_format_of(dtype)->block; blocks++)
                check_dot_bytes_of(t, quant_format_of(dtype), kind, blocks);
        }
    }
}

/* Files keep these sums, so they must be the library's on every CPU. */
static void check_checksum(check *t) {
    static uint8_t bytes[20000];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)(i * i >> 3);
    for (size_t size = 0; size < sizeof bytes; size += 1 + size / 4) {
        FOR_EACH_LEVEL(t, cpu) {
            check_that(t, quant_active()->checksum(bytes + 1, size) == XXH3_64bits(bytes + 1, size),
                       "the checksum of %zu bytes differs", size);
        }
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { print_levels, check_transpose,     check_dot,
                                           check_max,    check_exponentials,  check_round_to_bytes,
                                           check_strips, check_byte_products, check_checksum };
    if (argc > 1 && strcmp(argv[1], "--bench") == 0) return time_kernels(argc > 2 ? argv[2] : "");
    if (argc == 3 && strcmp(argv[1], "--limits") == 0)
        return print_machine_limits((unsigned)strtoul(argv[2], NULL, 10));
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
