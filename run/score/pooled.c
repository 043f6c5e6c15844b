#include "run/score/pooled.h"

#include "run/embedding/embedding.h"

/* The current model, and then the reference. */
typedef struct {
    const run_score_request *request;
    run_pooled_handler *handler;
    void *context;
    run_work *works[2];
    float *states[2];
} sides;

static bool pool(const sides *s, size_t side, size_t count, gguf_error *err) {
    const run_model *model = s->works[side]->model;
    const run_chunks *chunks = s->request->chunks;
    for (size_t i = 0; i < count; i++)
        if (!run_pool(model, s->states[side] + i * run_chunk_floats(chunks, model), chunks->length, 0, err))
            return false;
    return true;
}

/* The reference runs beside the first model, and its embeddings serve them all. */
static bool embed(sides *s, size_t index, size_t first, size_t count, gguf_error *err) {
    const run_score_request *r = s->request;
    run_work_destroy(s->works[0]);
    s->works[0] = run_work_create(run_scored_model(r, index), r->chunks->length, r->precision, err);
    if (!s->works[0] ||
        (index ? !run_chunks_sweep(s->works[0], r->chunks, first, count, run_on_host(s->states[0]), err)
               : !run_score_sweep(r, s->works, s->states, first, count, err)))
        return false;
    return pool(s, 0, count, err) && (index || pool(s, 1, count, err));
}

static const float *pooled(const sides *s, size_t side, size_t chunk) {
    return s->states[side] + chunk * run_chunk_floats(s->request->chunks, s->works[side]->model);
}

static bool compare(sides *s, size_t group, gguf_error *err) {
    const run_score_request *r = s->request;
    for (size_t first = 0; first < r->chunks->count; first += group) {
        size_t count = GGUF_MIN(group, r->chunks->count - first);
        for (size_t model = 0; model <= r->other_count; model++) {
            if (!embed(s, model, first, count, err)) return false;
            for (size_t i = 0; i < count; i++)
                s->handler(s->context, model, first + i, pooled(s, 0, i), pooled(s, 1, i));
        }
    }
    return true;
}

bool run_compare_pooled(const run_score_request *r, run_pooled_handler *handler, void *context,
                        gguf_error *err) {
    const gguf_env *env = r->model->env;
    size_t length = r->chunks->length, texts = r->chunks->count, floats = 0;
    uint64_t work_bytes = 0;
    for (size_t i = 0; i <= r->other_count; i++) {
        const run_model *model = run_scored_model(r, i);
        work_bytes = GGUF_MAX(work_bytes, run_work_bytes(model, length));
        floats = GGUF_MAX(floats, run_chunk_floats(r->chunks, model));
    }
    size_t both = floats + run_chunk_floats(r->chunks, r->reference);
    size_t group = gguf_env_fit(env, work_bytes + run_work_bytes(r->reference, length), both * sizeof(float),
                                GGUF_MIN(RUN_USUAL_GROUP, texts), err);
    run_work *theirs = group ? run_work_create(r->reference, length, r->precision, err) : NULL;
    float *states = theirs ? gguf_alloc_aligned(group, both * sizeof(float), err) : NULL;
    sides s = { r, handler, context, { NULL, theirs }, { states, states ? states + group * floats : NULL } };
    gguf_progress_begin(env, r->label, (2 + r->other_count) * texts * length, "tokens");
    bool ok = states && compare(&s, group, err);
    gguf_progress_end(env);
    free(states);
    run_work_destroy(s.works[0]);
    run_work_destroy(theirs);
    return ok;
}
