/* The operations of vector_scalar.h on 4 lanes, and those on bytes that strip_bytes_tmpl.h needs. */
#ifndef QUANT_KERNELS_VECTOR_NEON_H
#define QUANT_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>
#include <string.h>

enum { LANES = 4 };
typedef float32x4_t vfloat;
typedef uint32x4_t vmask;
typedef int32x4_t vint;

static inline vfloat v_set(float x) { return vdupq_n_f32(x); }
static inline vfloat v_load(const void *in) { return vreinterpretq_f32_u8(vld1q_u8(in)); }
static inline void v_store(void *out, vfloat x) { vst1q_u8(out, vreinterpretq_u8_f32(x)); }

static inline vmask v_less(vfloat a, vfloat b) { return vcltq_f32(a, b); }
static inline vfloat v_select(vmask mask, vfloat yes, vfloat no) { return vbslq_f32(mask, yes, no); }
/* The instructions for these treat NaN and the sign of zero in other ways. */
static inline vfloat v_min(vfloat a, vfloat b) { return v_select(v_less(a, b), a, b); }
static inline vfloat v_max(vfloat a, vfloat b) { return v_select(v_less(b, a), a, b); }
static inline vfloat v_abs(vfloat x) { return vabsq_f32(x); }
static inline vfloat v_sqrt(vfloat x) { return vsqrtq_f32(x); }
static inline vfloat v_muladd(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
static inline vfloat v_and(vfloat a, vfloat b) { return (vfloat)((vmask)a & (vmask)b); }
static inline vfloat v_or(vfloat a, vfloat b) { return (vfloat)((vmask)a | (vmask)b); }

static inline vfloat v_round(vfloat x) { return vrndnq_f32(x); }
static inline vfloat v_power_of_two(vfloat n) {
    return (vfloat)vshlq_n_s32(vcvtq_s32_f32(n + v_set(127)), 23);
}
static inline vfloat v_round_to_f16(vfloat x) { return vcvt_f32_f16(vcvt_f16_f32(x)); }
static inline vfloat v_look_up(const uint8_t table[16], vfloat index) {
    return vcvtq_f32_u32((vmask)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)vcvtq_u32_f32(index)));
}

static inline void v_store_quads(void *out, const vfloat x[4]) {
    vmask low = vcvtq_u32_f32(v_muladd(x[1], v_set(256), x[0])),
          high = vcvtq_u32_f32(v_muladd(x[3], v_set(256), x[2]));
    v_store(out, (vfloat)vsliq_n_u32(low, high, 16));
}
static inline vfloat v_load_i8(const void *in) {
    int32_t word;
    memcpy(&word, in, sizeof word);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word))))));
}
static inline void v_store_i8(int8_t *out, vfloat x) {
    int16x4_t shorts = vqmovn_s32(vcvtq_s32_f32(x));
    int8x8_t bytes = vqmovn_s16(vcombine_s16(shorts, shorts));
    memcpy(out, &bytes, LANES);
}

static inline vfloat v_load_f16(const void *in) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(in))); }
static inline vfloat v_load_bf16(const void *in) {
    return (vfloat)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(in)), 16);
}
static inline void v_store_f16(void *out, vfloat x) { vst1_u8(out, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

static inline float v_sum(vfloat x) { return vaddvq_f32(x); }
static inline float v_largest(vfloat x) { return vmaxnmvq_f32(x); }

static inline vint vi_set(int32_t word) { return vdupq_n_s32(word); }
static inline vint vi_load(const void *in) { return vreinterpretq_s32_u8(vld1q_u8(in)); }
static inline vfloat vi_to_float(vint x) { return vcvtq_f32_s32(x); }

/* One word of inputs, in the first lane. The load takes four bytes more, and needs no shuffle after it. */
typedef int8x8_t vword;
static inline vword vi_word(const void *in) { return vld1_s8(in); }

/* Signed times signed bytes, with the four products of a word added to `sum`. No input is -128. */
enum { VI_SIGNED_LEVELS = 1 };
#define VI_HAS_QUADS
#ifdef __ARM_FEATURE_DOTPROD
static inline vint vi_dot(vint sum, int8x16_t a, int8x16_t x) { return vdotq_s32(sum, a, x); }
static inline vint vi_add_quads(vint sum, vint a, vword x) { return vdotq_lane_s32(sum, (int8x16_t)a, x, 0); }
#else
static inline vint vi_dot(vint sum, int8x16_t a, int8x16_t x) {
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(x)), vmull_high_s8(a, x)));
}
static inline vint vi_add_quads(vint sum, vint a, vword x) {
    return vi_dot(sum, (int8x16_t)a, (int8x16_t)vdupq_lane_s32((int32x2_t)x, 0));
}
#endif

#endif
