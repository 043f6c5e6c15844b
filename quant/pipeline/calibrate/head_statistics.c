#include "quant/pipeline/calibrate/head_statistics.h"

#include "libgguf/arch/inputs.h"
#include "quant/kernels/gemm.h"

/* Values gain nothing, but a fused matrix has them among its rows. */
static bool makes_queries_or_keys(gguf_role role) {
    return role == GGUF_ROLE_ATTN_Q || role == GGUF_ROLE_ATTN_K || role == GGUF_ROLE_ATTN_QKV;
}

size_t head_statistics_size(const gguf_hparams *hp, gguf_slot slot) {
    if (!makes_queries_or_keys(slot.role) || gguf_is_tower(hp)) return 0;
    const gguf_layer *layer = &hp->layer[slot.layer];
    return gguf_layer_has(layer, GGUF_BLOCK_ATTENTION) ? layer->head_size : 0;
}

size_t head_statistics_rows(const gguf_hparams *hp, gguf_role role) {
    return makes_queries_or_keys(role) && head_statistics_largest(hp) ? gguf_most_rows(hp, role) : 0;
}

size_t head_statistics_largest(const gguf_hparams *hp) {
    size_t largest = 0;
    for (gguf_slot slot = { GGUF_ROLE_ATTN_Q }; slot.layer < (int)hp->layers; slot.layer++)
        largest = GGUF_MAX(largest, head_statistics_size(hp, slot));
    return largest;
}

/* One costs as much as two chunks' passes. A second takes a tenth off the loss, and more take little. */
size_t head_statistics_chunks(size_t count) { return GGUF_MIN(gguf_div_up(count, 32), 4); }

static void lay_out(head_statistics *s, const gguf_hparams *hp, size_t positions, gguf_carver *carver) {
    size_t most = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        size_t rows = head_statistics_rows(hp, role);
        s->of[role].sums = gguf_carve(carver, rows ? rows * head_statistics_largest(hp) : 0, sizeof(float));
        most = GGUF_MAX(most, rows);
    }
    s->gradients = gguf_carve(carver, most * run_probed_tokens(positions), sizeof(float));
}

uint64_t head_statistics_bytes(const run_model *model, size_t positions) {
    gguf_carver carver = { 0 };
    lay_out(&(head_statistics){ 0 }, &model->hp, positions, &carver);
    return head_statistics_largest(&model->hp) ? carver.size + run_probe_bytes(model, positions) : 0;
}

bool head_statistics_init(head_statistics *s, run_work *work, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    gguf_carver carver = { 0 };
    *s = (head_statistics){ work };
    if (!head_statistics_largest(hp)) return true;
    lay_out(s, hp, work->positions, &carver);
    char *memory = gguf_arena_alloc(&s->memory, 1, (size_t)carver.size, err);
    lay_out(s, hp, work->positions, &(gguf_carver){ memory });
    return memory && (s->probe = run_probe_create(work, err));
}

void head_statistics_free(head_statistics *s) {
    run_probe_destroy(s->probe);
    gguf_arena_free(&s->memory);
}

typedef struct {
    head_sums out;
    const float *gradients;
    size_t tokens, rows;
} summing;

static void add_head(void *context, size_t head, unsigned worker) {
    const summing *job = context;
    size_t size = job->out.size;
    const float *own = job->gradients + head * size;
    (void)worker;
    quant_gemm(size, size, job->tokens, quant_transposed(own, job->rows), quant_rows(own, job->rows),
               job->out.sums + head * size * size, size, true);
}

/* The first token is left out. As a sink it would drown the others, and its input's weight protects it. */
static void observe(void *context, gguf_role role, size_t expert, quant_buffer d_out) {
    head_statistics *s = context;
    quant_device *d = s->work->device;
    summing job = { s->of[role], s->gradients, d_out.rows - 1, d_out.columns };
    (void)expert;
    if (!job.out.size || !job.tokens) return;
    d->read(d, s->gradients, quant_buffer_rows(d_out, 1, job.tokens));
    gguf_pool_run(s->work->model->env->pool, job.rows / job.out.size, add_head, &job);
}

void head_statistics_gather(head_statistics *s, const run_chunks *chunks, int layer,
                            const run_weights *weights, run_array states) {
    const run_model *model = s->work->model;
    if (!s->probe) return;
    for (gguf_slot slot = { .layer = layer }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        head_sums *own = &s->of[slot.role];
        if ((own->size = head_statistics_size(&model->hp, slot)))
            memset(own->sums, 0, weights->weight[slot.role].rows * own->size * sizeof(float));
    }
    for (size_t i = 0, count = head_statistics_chunks(chunks->count); i < count; i++)
        run_probe_attention(s->probe, layer, weights,
                            run_array_at(states, i * chunks->count / count * run_chunk_floats(chunks, model)),
                            (run_gradient_observer){ observe, s });
}
