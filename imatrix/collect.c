#include "imatrix/imatrix.h"

enum { COLUMNS_A_TASK = 256 };

/* The entries that share one input. */
typedef struct {
    const run_sighting *sighting;
    imatrix_entry *entries[GGUF_ROLE_COUNT];
    size_t count;
} sharers;

/* Threads take columns, not tokens, so that each sum has one order. */
static void add_squares(void *context, size_t task, unsigned worker) {
    const sharers *s = context;
    size_t first = task * COLUMNS_A_TASK, columns = s->sighting->columns,
           width = GGUF_MIN(COLUMNS_A_TASK, columns - first);
    float sums[COLUMNS_A_TASK] = { 0 };
    (void)worker;
    for (size_t t = 0; t < s->sighting->tokens; t++) {
        const float *row = s->sighting->values + t * columns + first;
        for (size_t i = 0; i < width; i++) sums[i] += row[i] * row[i];
    }
    for (size_t e = 0; e < s->count; e++)
        for (size_t i = 0; i < width; i++)
            s->entries[e]->sums[s->sighting->expert * columns + first + i] += sums[i];
}

typedef struct {
    imatrix *m;
    const run_model *model;
} collector;

static void add_sighting(const collector *c, sharers *s) {
    gguf_pool_run(c->model->env->pool, gguf_div_up(s->sighting->columns, COLUMNS_A_TASK), add_squares, s);
    for (size_t e = 0; e < s->count; e++)
        s->entries[e]->counts[s->sighting->expert] += (double)s->sighting->tokens;
}

static void see(void *context, const run_sighting *sighting) {
    const collector *c = context;
    sharers s = { sighting };
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        imatrix_entry *entry =
            gguf_input_of(role) == sighting->input
                ? imatrix_find(c->m, gguf_slot_name((gguf_slot){ role, sighting->layer }).text)
                : NULL;
        if (entry) s.entries[s.count++] = entry;
    }
    if (s.count) add_sighting(c, &s);
}

static bool add_entries(imatrix *m, const run_model *model, bool head, gguf_error *err) {
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        gguf_slot slot = gguf_slot_of(tensor->name);
        bool is_run = gguf_input_of(slot.role) != GGUF_INPUT_COUNT && slot.layer < (int)model->hp.layers;
        bool wanted = is_run || (head && tensor == model->head);
        if (wanted && !slot.is_bias &&
            !imatrix_require(m, tensor->name, (size_t)tensor->shape[0], (size_t)tensor->shape[2], err))
            return gguf_fail_in_file(err, model->source->path);
    }
    return true;
}

static void see_head(const collector *c, run_work *work, const run_chunks *chunks, size_t count,
                     float *states) {
    for (size_t i = 0; i < count; i++, states += run_chunk_floats(chunks, c->model)) {
        run_final_norm(work, states, chunks->length);
        run_sighting sighting = { .values = states, .tokens = chunks->length, .columns = c->model->hp.width };
        add_sighting(c, &(sharers){ &sighting, { imatrix_find(c->m, c->model->head->name) }, 1 });
    }
}

bool imatrix_collect(imatrix *m, const run_model *model, const run_chunks *chunks, bool head,
                     gguf_error *err) {
    const gguf_env *env = model->env;
    if (head && model->head == model->embedding) {
        gguf_note(env, "the model has no output.weight, so --process-output adds nothing");
        head = false;
    }
    if (!add_entries(m, model, head, err)) return false;
    if (!chunks->count) return true;
    size_t floats = run_chunk_floats(chunks, model);
    /* The sums are not resident yet, and writing them takes a copy. */
    size_t group = gguf_env_fit(env, run_work_bytes(model, chunks->length) + 2 * m->memory.size,
                                floats * sizeof(float), GGUF_MIN(RUN_USUAL_GROUP, chunks->count), err);
    run_work *work = group ? run_work_create(model, chunks->length, QUANT_ROUGH, err) : NULL;
    float *states = work ? gguf_alloc_aligned(group, floats * sizeof(float), err) : NULL;
    collector c = { m, model };
    bool ok = states != NULL;
    if (ok) work->observer = (run_observer){ see, &c };

    gguf_progress_begin(env, "collecting", chunks->count * chunks->length, "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += group) {
        size_t count = GGUF_MIN(group, chunks->count - first);
        ok = run_chunks_sweep(work, chunks, first, count, states, err);
        if (ok && head) see_head(&c, work, chunks, count, states);
    }
    gguf_progress_end(env);
    m->chunk_count += chunks->count;
    free(states);
    run_work_destroy(work);
    return ok;
}
