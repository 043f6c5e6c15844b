/* The templates that every vector width builds. Needs a vector_*.h. */
#include <float.h>
#include <math.h>

#include "libgguf/support/memory.h"
#include "quant/formats/half.h"
#include "quant/kernels/kernels.h"

/* The templates that a GPU also compiles leave these open. */
enum {
    AT_ONCE = 8, /* Candidates that run side by side, to hide the latency of each one's chain. */
    BATCH = 4,   /* A codebook's problems that run side by side, and share the walk through its entries. */
    SHARE = 0,   /* Which of the threads that share out a group's candidates this is, */
    SHARES = 1,  /* and their number. */
};
#define GLOBAL
#define FOR_EACH_OF(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)
#define UNROLL_ON_GPU
#define TABLES_OF(book) ((book)->tables)

#include "quant/kernels/levels_tmpl.h"

#include "quant/kernels/arrays_tmpl.h"
#include "quant/kernels/codebook_tmpl.h"
#include "quant/kernels/fit_tmpl.h"
#include "quant/kernels/store_tmpl.h"

#include "quant/kernels/encode_codebook_tmpl.h"
#include "quant/kernels/encode_tmpl.h"
#include "quant/kernels/feedback_group_tmpl.h"
#include "quant/kernels/feedback_screen_tmpl.h"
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
