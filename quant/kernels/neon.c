#include "quant/kernels/kernels.h"

#ifdef __aarch64__
#include "quant/kernels/codes_neon.h"

#include "quant/kernels/common_tmpl.h"
#include "quant/kernels/dots_tmpl.h"
#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"
#include "quant/kernels/strip_tmpl.h"

static inline void transpose_tile(const char *in, size_t in_bytes, char *out, size_t out_bytes) {
    float32x4x2_t even = vzipq_f32(v_load(in), v_load(in + 2 * in_bytes));
    float32x4x2_t odd = vzipq_f32(v_load(in + in_bytes), v_load(in + 3 * in_bytes));
    for (size_t half = 0; half < 2; half++) {
        v_store(out + 2 * half * out_bytes, vzip1q_f32(even.val[half], odd.val[half]));
        v_store(out + (2 * half + 1) * out_bytes, vzip2q_f32(even.val[half], odd.val[half]));
    }
}

#include "quant/kernels/transpose_tmpl.h"

void quant_kernels_add_neon(quant_kernels *kernels) {
    add_common_kernels(kernels);
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
    add_superblock_kernels(kernels);
    kernels->transpose = transpose;
    kernels->panel = 2 * LANES;
    kernels->strip = strip;
}
#endif
