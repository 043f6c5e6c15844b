#include "quant/kernels/kernels.h"

#ifdef __aarch64__
#include "quant/kernels/codes_neon.h"

#include "quant/kernels/dots_tmpl.h"
#include "quant/kernels/narrow_tmpl.h"
#include "quant/kernels/strip_bytes_tmpl.h"

void quant_kernels_add_neon_dotprod(quant_kernels *kernels) {
    add_byte_kernels(kernels);
    add_narrow_kernels(kernels);
    add_superblock_kernels(kernels);
}
#endif
