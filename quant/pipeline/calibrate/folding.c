#include "quant/pipeline/calibrate/folding.h"

static size_t first_column(const gguf_producer *p, size_t made) {
    return made / p->head_size * p->repeats * p->head_size + made % p->head_size;
}

void fold_average_repeats(const gguf_producer *p, float *logs) {
    for (size_t i = 0; i < p->heads * p->head_size; i++) {
        float *first = logs + first_column(p, i), sum = 0;
        for (size_t k = 0; k < p->repeats; k++) sum += first[k * p->head_size];
        for (size_t k = 0; k < p->repeats; k++) first[k * p->head_size] = sum / (float)p->repeats;
    }
}

void fold_divisors(const gguf_producer *p, size_t rows, const float *scales, float *divisors) {
    size_t before = rows - p->heads * p->head_size;
    for (size_t i = 0; i < rows; i++) divisors[i] = i < before ? 1 : scales[first_column(p, i - before)];
}
