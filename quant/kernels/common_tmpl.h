/* The templates that every vector width builds. Needs a vector_*.h. */
#include "quant/kernels/levels_tmpl.h"

#include "quant/kernels/arrays_tmpl.h"
#include "quant/kernels/codebook_tmpl.h"
#include "quant/kernels/fit_tmpl.h"

#include "quant/kernels/encode_codebook_tmpl.h"
#include "quant/kernels/encode_tmpl.h"
#include "quant/kernels/feedback_group_tmpl.h"
#include "quant/kernels/feedback_tmpl.h"
#include "quant/kernels/rows_tmpl.h"

static void add_common_kernels(quant_kernels *kernels) {
    kernels->from_f16 = from_f16;
    kernels->from_bf16 = from_bf16;
    kernels->to_f16 = to_f16;
    kernels->to_bf16 = to_bf16;
    kernels->encode = encode;
    kernels->round_with_feedback = round_with_feedback;
    kernels->round_to_bytes = round_to_bytes;
    kernels->dot = dot;
    kernels->max = largest_of;
    kernels->exp_sum = exp_sum;
    kernels->swiglu = swiglu;
    kernels->gelu = gelu;
    kernels->soft_cap = soft_cap;
    kernels->dot_rows = dot_rows;
    kernels->add_rows = add_rows;
    kernels->widen_rows = widen_rows;
}
