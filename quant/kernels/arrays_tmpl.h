/* Kernels that run along one array: conversions, dot products and activation functions. Needs levels_tmpl.h.
 */
#include "quant/kernels/gelu.h"

/* Fewer than LANES values; the other lanes get `fill`. */
static inline vfloat v_load_some(const float *in, size_t count, float fill) {
    vfloat x = v_set(fill);
    memcpy(&x, in, count * sizeof *in);
    return x;
}

static inline void v_store_some(float *out, size_t count, vfloat x) { memcpy(out, &x, count * sizeof *out); }

ALWAYS_INLINE vfloat v_load_as(gguf_dtype dtype, const void *in, size_t index) {
    const uint8_t *at = (const uint8_t *)in + index * (dtype == GGUF_F32 ? 4 : 2);
    return dtype == GGUF_F32 ? v_load(at) : dtype == GGUF_F16 ? v_load_f16(at) : v_load_bf16(at);
}

ALWAYS_INLINE vfloat v_load_some_as(gguf_dtype dtype, const void *in, size_t index, size_t count) {
    size_t size = dtype == GGUF_F32 ? 4 : 2;
    uint8_t padded[sizeof(vfloat)] = { 0 };
    memcpy(padded, (const uint8_t *)in + index * size, count * size);
    return v_load_as(dtype, padded, 0);
}

ALWAYS_INLINE void widen(gguf_dtype dtype, const void *in, float *out, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) v_store(out + i, v_load_as(dtype, in, i));
    if (i < count) v_store_some(out + i, count - i, v_load_some_as(dtype, in, i, count - i));
}

static void from_f16(const void *in, float *out, size_t count) { widen(GGUF_F16, in, out, count); }

static void from_bf16(const void *in, float *out, size_t count) { widen(GGUF_BF16, in, out, count); }

static void to_f16(const float *in, void *out, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) v_store_f16((uint8_t *)out + 2 * i, v_load(in + i));
    for (; i < count; i++) memcpy((uint8_t *)out + 2 * i, &(uint16_t){ quant_to_f16(in[i]) }, 2);
}

/* Compilers vectorize this. The AVX-512 instruction for it would flush subnormals. */
static void to_bf16(const float *in, void *out, size_t count) {
    for (size_t i = 0; i < count; i++) memcpy((uint8_t *)out + 2 * i, &(uint16_t){ quant_to_bf16(in[i]) }, 2);
}

ALWAYS_INLINE float dot_as(gguf_dtype dtype, const void *weights, const float *x, size_t count) {
    vfloat sums[4] = { v_set(0), v_set(0), v_set(0), v_set(0) };
    size_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        for (size_t k = 0; k < 4; k++)
            sums[k] = v_muladd(v_load_as(dtype, weights, i + k * LANES), v_load(x + i + k * LANES), sums[k]);
    for (; i + LANES <= count; i += LANES)
        sums[0] = v_muladd(v_load_as(dtype, weights, i), v_load(x + i), sums[0]);
    if (i < count) sums[1] += v_load_some_as(dtype, weights, i, count - i) * v_load_some(x + i, count - i, 0);
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static float dot(gguf_dtype dtype, const void *weights, const float *x, size_t count) {
    return dtype == GGUF_F32   ? dot_as(GGUF_F32, weights, x, count)
           : dtype == GGUF_F16 ? dot_as(GGUF_F16, weights, x, count)
                               : dot_as(GGUF_BF16, weights, x, count);
}

/* The inputs that share a scale are those that do in llama.cpp, so that our noise is the noise that users
 * get. */
static void round_to_bytes(const quant_format *f, const float *in, const quant_bytes *out) {
    size_t block = quant_input_block(f);
    for (size_t start = 0, g = 0; start < out->columns; start += block) {
        vfloat peaks = v_set(0), poison = v_set(0); /* NaN once any input is not finite. */
        for (size_t i = start; i < start + block; i += LANES) {
            peaks = v_max(peaks, v_abs(v_load(in + i)));
            poison = v_muladd(v_load(in + i), v_set(0), poison);
        }
        float step = v_largest(peaks) / 127 + v_sum(poison);
        vfloat inverse = v_divide(v_set(1), v_set(step));
        for (size_t i = start; i < start + block; g++) {
            vfloat sum = v_set(0);
            for (size_t end = i + f->group; i < end; i += LANES) {
                vfloat level = v_round(v_max(v_load(in + i) * inverse, v_set(-127)));
                v_store_i8(out->levels + i, level);
                sum += level;
            }
            out->steps[g] = step;
            out->sums[g] = step * v_sum(sum);
        }
    }
}

/* exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where Taylor's series to r^7 is as exact as a float.
 * Results below e^-60 are 0, which keeps slow subnormals out of later products. */
static inline vfloat v_exp(vfloat x) {
    static const float series[] = { 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1 };
    vfloat bounded = v_min(v_set(60), v_max(v_set(-60), x)); /* In this order a NaN survives. */
    vfloat n = v_round(v_max(bounded * v_set(1.44269504f), v_set(-126)));
    vfloat r = v_muladd(n, v_set(2.12194440e-4f), v_muladd(n, v_set(-0.693359375f), bounded));
    vfloat sum = v_set(1.0f / 5040);
    for (size_t i = 0; i < GGUF_COUNT_OF(series); i++) sum = v_muladd(sum, r, v_set(series[i]));
    return v_select(v_less(x, v_set(-60)), v_set(0), sum * v_power_of_two(n));
}

static float largest_of(const float *x, size_t count) {
    vfloat largest = v_set(-INFINITY);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) largest = v_max(v_load(x + i), largest);
    if (i < count) largest = v_max(v_load_some(x + i, count - i, -INFINITY), largest);
    return v_largest(largest);
}

static float exp_sum(float *x, size_t count, float shift, float scale) {
    double total = 0; /* A vocabulary has too many terms for one float sum. */
    size_t i = 0;
    while (i + LANES <= count) {
        vfloat sum = v_set(0);
        for (size_t end = GGUF_MIN(count, i + 64 * LANES); i + LANES <= end; i += LANES) {
            vfloat e = v_exp((v_load(x + i) - v_set(shift)) * v_set(scale));
            v_store(x + i, e);
            sum += e;
        }
        total += v_sum(sum);
    }
    if (i == count) return (float)total;
    vfloat e = v_exp((v_load_some(x + i, count - i, -INFINITY) - v_set(shift)) * v_set(scale));
    v_store_some(x + i, count - i, e);
    return (float)(total + v_sum(e));
}

static inline vfloat v_silu(vfloat x) { return x / (v_set(1) + v_exp(v_set(0) - x)); }

static inline vfloat v_gelu(vfloat x) {
    vfloat power = v_set(-QUANT_GELU_SCALE) * x * v_muladd(x * x, v_set(QUANT_GELU_CUBIC), v_set(1));
    return x / (v_set(1) + v_exp(power));
}

static void swiglu(float *out, const float *gate, const float *up, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) v_store(out + i, v_load(up + i) * v_silu(v_load(gate + i)));
    v_store_some(out + i, count - i,
                 v_load_some(up + i, count - i, 0) * v_silu(v_load_some(gate + i, count - i, 0)));
}

static void gelu(float *x, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) v_store(x + i, v_gelu(v_load(x + i)));
    v_store_some(x + i, count - i, v_gelu(v_load_some(x + i, count - i, 0)));
}

/* Near zero the exponential would cancel most digits, and a series is exact. */
static inline vfloat v_tanh(vfloat u) {
    static const float series[] = { -17.0f / 315, 2.0f / 15, -1.0f / 3, 1 };
    vfloat near = v_set(62.0f / 2835);
    for (size_t i = 0; i < GGUF_COUNT_OF(series); i++) near = v_muladd(near, u * u, v_set(series[i]));
    return v_select(v_less(v_abs(u), v_set(0.25f)), near * u,
                    v_set(1) - v_set(2) / (v_set(1) + v_exp(u + u)));
}

static void soft_cap(float *x, size_t count, float cap) {
    vfloat inverse = v_set(1 / cap);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) v_store(x + i, v_set(cap) * v_tanh(v_load(x + i) * inverse));
    v_store_some(x + i, count - i, v_set(cap) * v_tanh(v_load_some(x + i, count - i, 0) * inverse));
}
