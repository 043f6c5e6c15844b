/* F16 and BF16: every value, and every point at which rounding changes its mind, on every level. */
#include "quant/formats/half.h"
#include "tests/unit/levels.h"

enum { SIGN = 0x8000, HALF_COUNT = 0x10000, LONGEST_TAIL = 70 };

typedef struct {
    gguf_dtype dtype;
    int fraction_bits, bias;
    unsigned infinity;
} half_type;

static const half_type half_types[] = { { GGUF_F16, 10, 15, 0x7C00 }, { GGUF_BF16, 7, 127, 0x7F80 } };

/* From the definition. Infinity reads as the power of two that would come next. */
static double size_of(const half_type *h, unsigned bits) {
    int one = 1 << h->fraction_bits, exponent = (int)bits / one, fraction = (int)bits % one;
    return ldexp(exponent ? one + fraction : 2 * fraction, exponent - h->bias - h->fraction_bits);
}

static float value_of(const half_type *h, unsigned bits) {
    unsigned size = bits % SIGN;
    float value = size < h->infinity ? (float)size_of(h, size) : size == h->infinity ? INFINITY : NAN;
    return bits & SIGN ? -value : value;
}

static void check_widening(check *t, const half_type *h) {
    check_subject(t, "widening every %s", gguf_dtype_name(h->dtype));
    uint16_t *halves = check_alloc(t, HALF_COUNT, sizeof *halves);
    float *wanted = check_alloc(t, HALF_COUNT, sizeof *wanted);
    for (unsigned i = 0; i < HALF_COUNT; i++) halves[i] = (uint16_t)i, wanted[i] = value_of(h, i);
    FOR_EACH_LEVEL(t, cpu) {
        float *got = check_alloc(t, HALF_COUNT, sizeof *got);
        quant_decode(h->dtype, halves, got, HALF_COUNT);
        for (size_t i = 0; i < HALF_COUNT; i++)
            if (isnan(got[i])) got[i] = copysignf(NAN, got[i]); /* Payloads are free. */
        check_same(t, got, wanted, HALF_COUNT * sizeof *got, "the definition");
    }
    size_t misjudged = 0;
    for (size_t i = 0; i < HALF_COUNT; i++)
        misjudged += quant_is_finite(h->dtype, halves + i, 1) != (i % SIGN < h->infinity);
    check_that(t, !misjudged, "quant_is_finite() is wrong about %zu", misjudged);
    check_release(t);
}

static void check_narrowing(check *t, const half_type *h) {
    enum { CASES = 4 };
    check_subject(t, "narrowing to every %s", gguf_dtype_name(h->dtype));
    size_t count = 0, most = (size_t)2 * CASES * h->infinity;
    float *x = check_alloc(t, most, sizeof *x);
    uint16_t *wanted = check_alloc(t, most, sizeof *wanted);
    for (unsigned bits = 0; bits < h->infinity; bits++) {
        float tie = (float)((size_of(h, bits) + size_of(h, bits + 1)) / 2);
        float cases[CASES] = { value_of(h, bits), nextafterf(tie, 0), tie, nextafterf(tie, INFINITY) };
        unsigned nearest[CASES] = { bits, bits, bits + bits % 2, bits + 1 };
        for (size_t i = 0; i < CASES; i++) {
            x[count] = cases[i], wanted[count++] = (uint16_t)nearest[i];
            x[count] = -cases[i], wanted[count++] = (uint16_t)(nearest[i] | SIGN);
        }
    }
    FOR_EACH_LEVEL(t, cpu) {
        void *got = check_alloc(t, 2 * count, 1);
        check_that(t, !quant_encode(h->dtype, x, 1, count, NULL, got), "the largest values did not overflow");
        check_same(t, got, wanted, 2 * count, "the nearest, ties to even");
    }
    check_release(t);
}

/* A NaN whose payload is all in the bits that are dropped must not become infinity. */
static void check_beyond_range(check *t, const half_type *h) {
    static const uint32_t cases[] = {
        0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF
    };
    for (size_t c = 0; c < GGUF_COUNT_OF(cases); c++) {
        check_subject(t, "narrowing %08" PRIX32 " to %s", cases[c], gguf_dtype_name(h->dtype));
        float x[QUANT_MAX_LANES + 1];
        for (size_t i = 0; i < GGUF_COUNT_OF(x); i++) x[i] = quant_float_of(cases[c]);
        FOR_EACH_LEVEL(t, cpu) {
            uint16_t got[GGUF_COUNT_OF(x)];
            (h->dtype == GGUF_F16 ? quant_active()->to_f16 : quant_active()->to_bf16)(x, got,
                                                                                      GGUF_COUNT_OF(x));
            for (size_t i = 0; i < GGUF_COUNT_OF(x); i++)
                check_that(t, isnan(x[i]) ? isnan(value_of(h, got[i])) : got[i] == h->infinity,
                           "value %zu is %04X", i, got[i]);
        }
    }
}

static void check_tail(check *t, const half_type *h, size_t count) {
    check_subject(t, "a round trip of %zu %s", count, gguf_dtype_name(h->dtype));
    uint8_t *halves = check_alloc(t, 2 * count, 1);
    float *values = check_alloc(t, count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        uint16_t bits = (uint16_t)(check_below(t, h->infinity) + i % 2 * SIGN);
        memcpy(halves + 2 * i, &bits, sizeof bits);
        values[i] = value_of(h, bits);
    }
    FOR_EACH_LEVEL(t, cpu) {
        float *wide = check_alloc(t, count, sizeof *wide);
        uint8_t *narrow = check_alloc(t, 2 * count, 1);
        quant_decode(h->dtype, halves, wide, count);
        check_same(t, wide, values, count * sizeof *wide, "the definition");
        check_that(t, quant_encode(h->dtype, values, 1, count, NULL, narrow), "finite values overflowed");
        check_same(t, narrow, halves, 2 * count, "the original");
    }
    check_release(t);
}

static void check_halves(check *t) {
    for (const half_type *h = half_types; h < half_types + GGUF_COUNT_OF(half_types); h++) {
        check_widening(t, h);
        check_narrowing(t, h);
        check_beyond_range(t, h);
        for (size_t count = 0; count <= LONGEST_TAIL; count++) check_tail(t, h, count);
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { print_levels, check_halves };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
