#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/vector_avx512.h"

#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"

void quant_kernels_add_avx512_vnni(quant_kernels *kernels) {
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
    quant_kernels_add_avx512_vnni_superblocks(kernels);
}
#endif
