#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/codes_avx2.h"

#include "quant/kernels/dots_tmpl.h"
#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"

void quant_kernels_add_avx2_vnni(quant_kernels *kernels) {
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
    add_superblock_kernels(kernels);
}
#endif
