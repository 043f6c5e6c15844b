#include "run/attention.h"

#include <math.h>

#include "quant/gemm.h"

void run_set_turns(const run_model *model, size_t positions, float *turns) {
    for (size_t position = 0; position < positions; position++) {
        for (size_t i = 0; i < model->hp.rope_size / 2; i++) {
            double angle = (double)position * model->rope_frequencies[i];
            *turns++ = (float)cos(angle);
            *turns++ = (float)sin(angle);
        }
    }
}

void run_rotate(const run_work *work, size_t position, float direction, float *row, size_t heads) {
    const gguf_hparams *hp = &work->model->hp;
    const float *turns = work->turns + position * hp->rope_size;
    for (size_t head = 0; head < heads; head++, row += hp->head_size) {
        for (size_t i = 0; i < hp->rope_size; i += 2) {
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
    if (count == 1)
        for (size_t k = 0; k < seen; k++)
            weights[k] = kernels->dot(GGUF_F32, keys + k * key_row, queries, size);
    else
        quant_gemm(count, seen, size, quant_rows(queries, query_row), quant_transposed(keys, key_row),
                   weights, seen, false);
    for (size_t q = 0; q < count; q++) {
        float *row = weights + q * seen;
        size_t visible = seen - count + q + 1;
        totals[q] = kernels->exp_sum(row, visible, kernels->max(row, visible), 1 / sqrtf((float)size));
        memset(row + visible, 0, (seen - visible) * sizeof *row);
    }
}

typedef struct {
    const run_work *work;
    run_cache cache;
    size_t first_position, tokens;
} attention;

/* One head, for a block of queries. The weights are left unnormalized, and the far shorter results divided.
 */
static void attend_block(void *context, size_t task, unsigned worker) {
    const attention *a = context;
    const gguf_hparams *hp = &a->work->model->hp;
    size_t size = hp->head_size, query_row = hp->heads * size, key_row = hp->kv_heads * size;
    /* The last blocks see the most keys, so they go first. */
    size_t head = task % hp->heads,
           first = (gguf_div_up(a->tokens, RUN_QUERY_BLOCK) - 1 - task / hp->heads) * RUN_QUERY_BLOCK;
    size_t count = GGUF_MIN(RUN_QUERY_BLOCK, a->tokens - first), seen = a->first_position + first + count;
    size_t shared_head = head / (hp->heads / hp->kv_heads);
    const float *queries = a->work->queries + first * query_row + head * size;
    const float *keys = a->cache.keys + shared_head * size, *values = a->cache.values + shared_head * size;
    float *out = a->work->mixed + first * query_row + head * size;
    float *scores = a->work->scores + worker * run_attention_scratch(a->work->positions),
          totals[RUN_QUERY_BLOCK];

    run_attention_weights(hp, queries, count, keys, seen, scores, totals);
    quant_gemm(count, size, seen, quant_rows(scores, seen), quant_rows(values, key_row), out, query_row,
               false);
    for (size_t q = 0; q < count; q++)
        for (size_t i = 0; i < size; i++) out[q * query_row + i] /= totals[q];
}

void run_attend(const run_work *work, run_cache cache, size_t first_position, size_t tokens) {
    size_t tasks = work->model->hp.heads * gguf_div_up(tokens, RUN_QUERY_BLOCK);
    gguf_pool_run(work->multiplier.pool, tasks, attend_block,
                  &(attention){ work, cache, first_position, tokens });
}
