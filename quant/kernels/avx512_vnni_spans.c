/* Memory bounds the products with one token, so they keep to 256 bits. */
#include "quant/kernels/kernels.h"

#ifdef __x86_64__
#include "quant/kernels/codes_avx2.h"

#include "quant/kernels/spans_tmpl.h"

void quant_kernels_add_avx512_vnni_spans(quant_kernels *kernels) { add_span_kernels(kernels); }
#endif
