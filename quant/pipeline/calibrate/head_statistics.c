#include "quant/pipeline/calibrate/head_statistics.h"

#include "libgguf/arch/inputs.h"
#include "quant/kernels/gemm.h"
#include "quant/kernels/values.h"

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

/* A token costs about as much as two do in the pass itself. 1,024 take a tenth more off the loss than 512,
 * and more take little. */
static size_t chunks_to_probe(const run_chunks *chunks) {
    size_t tokens = GGUF_MIN(GGUF_MAX(chunks->count * chunks->length / 32, 512), 2048);
    return GGUF_MIN(gguf_div_up(tokens, run_probed_tokens(chunks->length)), chunks->count);
}

static void lay_out(head_statistics *s, const gguf_hparams *hp, size_t positions, gguf_carver *carver) {
    size_t most = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        size_t rows = head_statistics_rows(hp, role);
        s->of[role].sums = gguf_carve(carver, rows ? rows * head_statistics_largest(hp) : 0, sizeof(float));
        most = GGUF_MAX(most, rows);
    }
    s->factor = gguf_carve(carver, head_factor_floats(head_statistics_largest(hp)), sizeof(float));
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
    s->of[role].tokens += job.tokens;
    d->read(d, s->gradients, quant_buffer_rows(d_out, 1, job.tokens));
    gguf_pool_run(s->work->model->env->pool, job.rows / job.out.size, add_head, &job);
}

void head_statistics_gather(head_statistics *s, const run_chunks *chunks, int layer,
                            const run_weights *weights, run_array states) {
    const run_model *model = s->work->model;
    if (!s->probe) return;
    for (gguf_slot slot = { .layer = layer }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        head_sums *own = &s->of[slot.role];
        *own = (head_sums){ head_statistics_size(&model->hp, slot), .sums = own->sums };
        if (own->size) memset(own->sums, 0, weights->weight[slot.role].rows * own->size * sizeof(float));
    }
    for (size_t i = 0, count = chunks_to_probe(chunks); i < count; i++)
        run_probe_attention(s->probe, layer, weights,
                            run_array_at(states, i * chunks->count / count * run_chunk_floats(chunks, model)),
                            (run_gradient_observer){ observe, s });
    /* Feedback by statistics that are mostly chance only adds to the errors. */
    for (head_sums *own = s->of; own < s->of + GGUF_ROLE_COUNT; own++)
        if (own->tokens < 2 * own->size) own->size = 0;
}

double head_statistics_spared(const head_statistics *s, gguf_role role, const quant_matrix *matrix,
                              float *row) {
    size_t n = s->of[role].size, row_bytes = gguf_dtype_bytes(matrix->dtype, matrix->columns);
    if (!n) return 0;
    head_factor factor = head_factor_at(s->factor, n);
    head_loss total = { 0 };
    for (size_t head = 0; head < matrix->rows / n; head++) {
        for (size_t i = 0; i < n; i++) {
            quant_decode(matrix->dtype, (const char *)matrix->data + (head * n + i) * row_bytes, row,
                         matrix->columns);
            factor.energies[i] = quant_active()->dot(GGUF_F32, row, row, matrix->columns);
        }
        head_loss own = head_factor_init(factor, &s->of[role], head, NULL);
        total.without_feedback += own.without_feedback;
        total.with_feedback += own.with_feedback;
    }
    return isnormal(total.without_feedback) ? 1 - total.with_feedback / total.without_feedback : 0;
}
