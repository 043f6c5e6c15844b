#include "run/score/pooled.h"

#include "run/embedding/embedding.h"

/* The current model, and then the reference. */
typedef struct {
    const run_score_request *request;
    run_pooled_handler *handler;
    void *context;
    run_work *works[2];
    run_array states[2];
} sides;

static float *chunk_of(const sides *s, size_t side, size_t chunk) {
    return s->states[side].host + chunk * run_chunk_floats(s->request->chunks, s->works[side]->model);
}

static bool pool(const sides *s, size_t side, size_t count, gguf_error *err) {
    const run_work *work = s->works[side];
    const run_chunks *chunks = s->request->chunks;
    bool ok =
        run_array_fetch(work->device, s->states[side], count * run_chunk_floats(chunks, work->model), err);
    for (size_t i = 0; ok && i < count; i++)
        ok = run_pool(work->model, chunk_of(s, side, i), chunks->length, 0, err);
    return ok;
}

/* The reference runs beside the first model, and its embeddings serve them all. */
static bool embed(sides *s, size_t index, size_t first, size_t count, gguf_error *err) {
    const run_score_request *r = s->request;
    return run_score_switch(r, &s->works[0], run_scored_model(r, index), err) &&
           (index ? run_chunks_sweep(s->works[0], r->chunks, first, count, s->states[0], err)
                  : run_score_sweep(r, s->works, s->states, first, count, err)) &&
           pool(s, 0, count, err) && (index || pool(s, 1, count, err));
}

static bool compare(sides *s, size_t group, gguf_error *err) {
    const run_score_request *r = s->request;
    for (size_t first = 0; first < r->chunks->count; first += group) {
        size_t count = GGUF_MIN(group, r->chunks->count - first);
        for (size_t model = 0; model <= r->other_count; model++) {
            if (!embed(s, model, first, count, err)) return false;
            for (size_t i = 0; i < count; i++)
                s->handler(s->context, model, first + i, chunk_of(s, 0, i), chunk_of(s, 1, i));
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
    size_t theirs = run_chunk_floats(r->chunks, r->reference), both = (floats + theirs) * sizeof(float);
    size_t group = run_score_fit(r, work_bytes + run_work_bytes(r->reference, length), both,
                                 GGUF_MIN(run_score_usual_group(r, both), texts), err);
    sides s = { r, handler, context };
    bool ok = group && run_score_switch(r, &s.works[0], r->model, err) &&
              run_score_switch(r, &s.works[1], r->reference, err) &&
              (s.states[0] = run_array_create(s.works[0], group * floats, err)).host &&
              (s.states[1] = run_array_create(s.works[1], group * theirs, err)).host;
    gguf_progress_begin(env, r->label, (2 + r->other_count) * texts * length, "tokens");
    ok = ok && compare(&s, group, err);
    gguf_progress_end(env);
    run_score_release(s.works[1] ? s.works[1]->device : NULL, s.works, s.states);
    return ok;
}
