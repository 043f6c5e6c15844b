#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/vector_avx512.h"

#include "quant/kernels/common_tmpl.h"
#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"
#include "quant/kernels/strip_tmpl.h"

void quant_kernels_add_avx512(quant_kernels *kernels) {
    add_common_kernels(kernels);
    kernels->panel = 2 * LANES;
    kernels->strip = strip;
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
}
#endif
