#include "run/attention.h"

#include <math.h>

#include "quant/gemm.h"

void run_set_turns(const run_model *model, size_t positions, float *turns) {
    for (size_t position = 0; position < positions; position++) {
        for (size_t i = 0; i < model->hp.rope[0].size / 2; i++) {
            double angle = (double)position * model->rope_frequencies[i];
            *turns++ = (float)cos(angle);
            *turns++ = (float)sin(angle);
        }
    }
}

void run_rotate(const run_work *work, size_t position, float direction, float *row, size_t heads) {
    const gguf_hparams *hp = &work->model->hp;
    const float *turns = work->turns + position * hp->rope[0].size;
    for (size_t head = 0; head < heads; head++, row += hp->head_size) {
        for (size_t i = 0; i < hp->rope[0].size; i += 2) {
            float x = row[i], y = row[i + 1], sine = direction * turns[i + 1];
            row[i] = x * turns[i] - y * sine;
            row[i + 1] = x * sine + y * turns[i];
        }
    }
}

size_t run_attention_scratch(size_t positions) { return RUN_QUERY_BLOCK * positions; }

void run_attention_weights(const gguf_hparams *hp, const float *queries, size_t count, const float *keys,
                           size_t seen, float *weights, float *totals) {
    const quant_kernels *kernels = quant_active();
    size_t size = hp->head_size, query_row = hp->heads * size, key_row = hp->kv_heads * size;

    quant_gemm(count, seen, size, quant_rows(queries, query_row), quant_transposed(keys, key_row), weights,
               seen, false);
    for (size_t q = 0; q < count; q++) {
        float *row = weights + q * seen;
        size_t visible = seen - count + q + 1;
        totals[q] = kernels->exp_sum(row, visible, kernels->max(row, visible), 1 / sqrtf((float)size));
        memset(row + visible, 0, (seen - visible) * sizeof *row);
    }
}
