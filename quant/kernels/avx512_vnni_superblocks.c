/* A group of 32 bytes fills 256 bits, so these kernels are built on the narrower vector layer. */
#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/codes_avx2.h"

#include "quant/kernels/dots_tmpl.h"

void quant_kernels_add_avx512_vnni_superblocks(quant_kernels *kernels) { add_superblock_kernels(kernels); }
#endif
