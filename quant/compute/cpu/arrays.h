/* Arithmetic on one row, which several operations use. Private to quant/compute/cpu/. */
#ifndef QUANT_COMPUTE_CPU_ARRAYS_H
#define QUANT_COMPUTE_CPU_ARRAYS_H

#include <math.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/compute/scalars.h"
#include "quant/kernels/kernels.h"

static inline float cpu_dot(const float *x, const float *y, size_t count) {
    return quant_active()->dot(GGUF_F32, x, y, count);
}

static inline void cpu_scale(float *x, size_t count, float factor) {
    for (size_t i = 0; i < count; i++) x[i] *= factor;
}

static inline void cpu_scale_to(float *out, const float *x, size_t count, float factor) {
    for (size_t i = 0; i < count; i++) out[i] = x[i] * factor;
}

static inline void cpu_add(float *out, const float *x, size_t count, float factor) {
    for (size_t i = 0; i < count; i++) out[i] += x[i] * factor;
}

/* M = fade M + key value^T */
static inline void cpu_remember(float *restrict memory, float fade, const float *key, size_t rows,
                                const float *restrict value, size_t columns) {
    for (size_t i = 0; i < rows; i++, memory += columns)
        for (size_t j = 0; j < columns; j++) memory[j] = fade * memory[j] + key[i] * value[j];
}

/* Takes `d` back through x / rms(x), in place. */
static inline void cpu_rms_backward(float *d, const float *x, size_t count, float epsilon) {
    float square = cpu_dot(x, x, count) / (float)count + epsilon;
    float along = cpu_dot(x, d, count) / (float)count / square, scale = 1 / sqrtf(square);
    for (size_t i = 0; i < count; i++) d[i] = scale * (d[i] - along * x[i]);
}

#endif
