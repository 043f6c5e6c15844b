#include "run/sample.h"

#include "libgguf/support/random.h"
#include "quant/kernels/kernels.h"

int32_t run_sample(run_sampler *sampler, float *logits, size_t count) {
    size_t top = quant_index_of_max(logits, count);
    if (sampler->temperature < 1e-6f) return (int32_t)top;
    double left = quant_active()->exp_sum(logits, count, logits[top], 1 / sampler->temperature) *
                  gguf_random_unit(&sampler->state);
    for (size_t i = 0; i < count; i++)
        if ((left -= logits[i]) < 0) return (int32_t)i;
    return (int32_t)top; /* Rounding left a crumb. */
}
