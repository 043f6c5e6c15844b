#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#define XXH_INLINE_ALL /* So that it is compiled for AVX2. The library has only SSE2, at a third of the      \
                          speed. */
#include <xxhash.h>

#include "quant/kernels/codes_avx2.h"

#include "quant/kernels/common_tmpl.h"
#include "quant/kernels/dots_tmpl.h"
#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"
#include "quant/kernels/strip_tmpl.h"

/* Eight rows by four columns. The loads put rows i and i + 4 in the halves of a register, which leaves a
 * four by four transposition within each half. */
static inline void transpose_tile(const char *in, size_t in_bytes, char *out, size_t out_bytes) {
    vfloat r[4];
    for (size_t i = 0; i < 4; i++)
        r[i] = _mm256_loadu2_m128((const void *)(in + (i + 4) * in_bytes), (const void *)(in + i * in_bytes));
    vfloat low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
    vfloat low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
    v_store(out, _mm256_shuffle_ps(low01, low23, 0x44));
    v_store(out + out_bytes, _mm256_shuffle_ps(low01, low23, 0xEE));
    v_store(out + 2 * out_bytes, _mm256_shuffle_ps(high01, high23, 0x44));
    v_store(out + 3 * out_bytes, _mm256_shuffle_ps(high01, high23, 0xEE));
}

#include "quant/kernels/transpose_tmpl.h"

static uint64_t checksum(const void *bytes, size_t size) { return XXH3_64bits(bytes, size); }

void quant_kernels_add_avx2(quant_kernels *kernels) {
    add_common_kernels(kernels);
    kernels->transpose = transpose;
    kernels->panel = 2 * LANES;
    kernels->strip = strip;
    kernels->checksum = checksum;
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
    add_superblock_kernels(kernels);
}
#endif
