#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/vector_avx512.h"

#define STRIP_MULADD(a, b, sum) _mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
#include "quant/kernels/strip_tmpl.h"

void quant_kernels_add_avx512_bf16(quant_kernels *kernels) { kernels->strip_bf16 = strip; }
#endif
