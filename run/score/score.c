#include "run/score/score.h"

#include "run/score/cosines.h"
#include "run/score/models.h"
#include "run/score/positions.h"
#include "run/score/rankings.h"

enum { TILE_PER_CHUNK = 16, CACHE_LINE_FLOATS = 16 };

/* A group of chunks goes through the layers of each model, and leaves the inputs of its head. Then a tile of
 * positions goes through every head, the reference's first. The models take turns in one side. */
typedef struct {
    run_work *work;
    float *states; /* The head's inputs of each model so far, and then the states of the current one. */
} side;

typedef struct {
    const run_score_request *request;
    side models, reference;
    size_t count; /* Of models. */
    size_t positions, group, tile_size;
    size_t input_floats; /* Of one model, for a group. */
    run_logit_tile tile;
    run_outcome *outcomes; /* For each model, one for each position. */
    double head_cost;      /* The cost of all heads per position, where a token through the layers costs 1. */
} scoring;

static bool compares(const run_score_request *request) {
    return request->reference || (request->file && request->file->in.path);
}

static bool switch_model(const scoring *s, side *self, const run_model *model, gguf_error *err) {
    if (self->work && self->work->model == model) return true;
    run_work_destroy(self->work);
    self->work = run_work_create(model, s->request->chunks->length, s->request->precision, err);
    return self->work != NULL;
}

/* Leaves the head's inputs for the scored positions at the start of the states. */
static void gather_scored(run_work *work, float *states, const run_chunks *chunks, size_t count) {
    size_t width = work->model->hp.width, scored = run_scored_in_chunk(chunks);
    for (size_t i = 0; i < count; i++)
        memmove(states + i * scored * width,
                states + i * run_chunk_floats(chunks, work->model) + run_first_scored(chunks) * width,
                scored * width * sizeof(float));
    run_final_norm(work, run_on_host(states), count * scored);
}

/* The reference goes through its layers beside the first model. */
static bool sweep(scoring *s, size_t first, size_t count, gguf_error *err) {
    const run_score_request *r = s->request;
    for (size_t i = 0; i < s->count; i++) {
        if (!switch_model(s, &s->models, run_scored_model(r, i), err)) return false;
        run_work *const works[2] = { s->models.work, s->reference.work };
        float *const states[2] = { s->models.states + i * s->input_floats, s->reference.states };
        if (i ? !run_chunks_sweep(works[0], r->chunks, first, count, run_on_host(states[0]), err)
              : !run_score_sweep(r, works, states, first, count, err))
            return false;
        gather_scored(works[0], states[0], r->chunks, count);
    }
    if (r->reference) gather_scored(s->reference.work, s->reference.states, r->chunks, count);
    return true;
}

/* The tile starts `done` positions into the group. */
static bool score_tile(scoring *s, size_t done, gguf_error *err) {
    const run_score_request *r = s->request;
    const run_logit_tile *tile = &s->tile;
    if (r->reference && !run_head(s->reference.work, s->reference.states + done * r->reference->hp.width,
                                  tile->count, false, tile->reference_logits, err))
        return false;
    if (compares(r) && !run_logit_tile_take_reference(tile, err)) return false;
    for (size_t i = 0; i < s->count; i++) {
        const run_model *model = run_scored_model(r, i);
        const float *inputs = s->models.states + i * s->input_floats + done * model->hp.width;
        if (!switch_model(s, &s->models, model, err) ||
            !run_head(s->models.work, inputs, tile->count, false, tile->logits, err) ||
            !run_logit_tile_score(tile, model, s->outcomes + i * s->positions, err))
            return false;
    }
    return true;
}

static uint64_t head_progress(const scoring *s, size_t positions) {
    return (uint64_t)(s->head_cost * (double)positions);
}

static bool score_group(scoring *s, size_t first, size_t count, gguf_error *err) {
    size_t scored = run_scored_in_chunk(s->request->chunks);
    run_logit_tile *tile = &s->tile;
    if (!sweep(s, first, count, err)) return false;
    for (size_t done = 0; done < count * scored; done += tile->count) {
        tile->first = first * scored + done;
        tile->count = GGUF_MIN(s->tile_size, count * scored - done);
        if (!score_tile(s, done, err)) return false;
        gguf_progress_advance(s->request->model->env,
                              head_progress(s, tile->first + tile->count) - head_progress(s, tile->first),
                              "head");
    }
    return true;
}

/* The memory of a side, whose floats are for each chunk of a group. */
typedef struct {
    uint64_t work_bytes, state_floats, input_floats;
} side_needs;

static side_needs needs_of(const run_model *model, const run_chunks *chunks) {
    if (!model) return (side_needs){ 0 };
    return (side_needs){ run_work_bytes(model, chunks->length), run_chunk_floats(chunks, model),
                         gguf_round_up(run_scored_in_chunk(chunks) * model->hp.width, CACHE_LINE_FLOATS) };
}

static side_needs largest_needs(const run_score_request *request) {
    side_needs most = needs_of(request->model, request->chunks);
    for (size_t i = 0; i < request->other_count; i++) {
        side_needs one = needs_of(request->others[i], request->chunks);
        most.work_bytes = GGUF_MAX(most.work_bytes, one.work_bytes);
        most.state_floats = GGUF_MAX(most.state_floats, one.state_floats);
        most.input_floats = GGUF_MAX(most.input_floats, one.input_floats);
    }
    return most;
}

/* For `count` models with those needs. Each chunk of a group adds TILE_PER_CHUNK positions to the tile, so
 * that the two shrink together. */
static uint64_t bytes_for(const run_score_request *request, size_t count, side_needs ours, size_t group) {
    const run_chunks *chunks = request->chunks;
    side_needs theirs = needs_of(request->reference, chunks);
    uint64_t row_bytes = (compares(request) ? 2 : 1) * sizeof(float) * request->model->hp.vocabulary;
    uint64_t floats = ours.state_floats + (count - 1) * ours.input_floats + theirs.state_floats;
    uint64_t lists = count + 1; /* Sorting takes a copy. */
    return ours.work_bytes + theirs.work_bytes +
           run_logit_tile_scratch_floats(request->model) * sizeof(float) +
           lists * chunks->count * run_scored_in_chunk(chunks) * sizeof(run_outcome) +
           group * (floats * sizeof(float) + TILE_PER_CHUNK * (row_bytes + sizeof(run_softmax)));
}

uint64_t run_measure_least_bytes(const run_model *reference, size_t count, const run_chunks *chunks) {
    run_score_request request = { .model = reference, .reference = reference, .chunks = chunks };
    return GGUF_MAX(bytes_for(&request, count, needs_of(reference, chunks), 1), run_parity_bytes(reference));
}

static bool allocate_tile(scoring *s, gguf_error *err) {
    run_logit_tile *tile = &s->tile;
    size_t floats = s->tile_size * s->request->model->hp.vocabulary;
    if (!(tile->scratch =
              gguf_alloc_aligned(run_logit_tile_scratch_floats(s->request->model), sizeof(float), err)) ||
        !(tile->logits = gguf_alloc_aligned(floats, sizeof(float), err)))
        return false;
    return !compares(s->request) ||
           ((tile->reference_logits = gguf_alloc_aligned(floats, sizeof(float), err)) &&
            (tile->references = gguf_alloc(s->tile_size, sizeof(run_softmax), err)));
}

static bool allocate(scoring *s, gguf_error *err) {
    const run_score_request *r = s->request;
    side_needs ours = largest_needs(r);
    uint64_t fixed = bytes_for(r, s->count, ours, 0);
    size_t most =
        gguf_env_fit(r->model->env, fixed, bytes_for(r, s->count, ours, 1) - fixed, RUN_USUAL_GROUP, err);
    if (!most) return false;
    s->group = GGUF_MIN(most, r->chunks->count);
    s->tile_size = GGUF_MIN(most * TILE_PER_CHUNK, s->positions);
    s->input_floats = s->group * ours.input_floats;
    size_t floats = r->other_count * s->input_floats + s->group * ours.state_floats;
    if (!allocate_tile(s, err) || !(s->models.states = gguf_alloc_aligned(floats, sizeof(float), err)) ||
        !(s->outcomes = gguf_alloc(s->count * s->positions, sizeof *s->outcomes, err)))
        return false;
    if (!r->reference) return true;
    floats = s->group * run_chunk_floats(r->chunks, r->reference);
    return switch_model(s, &s->reference, r->reference, err) &&
           (s->reference.states = gguf_alloc_aligned(floats, sizeof(float), err));
}

static void release(scoring *s) {
    run_work_destroy(s->models.work);
    run_work_destroy(s->reference.work);
    free(s->models.states);
    free(s->reference.states);
    free(s->tile.logits);
    free(s->tile.reference_logits);
    free(s->tile.references);
    free(s->tile.scratch);
    free(s->outcomes);
}

static bool measure_logits(const run_score_request *request, run_score *scores, gguf_error *err) {
    const run_chunks *chunks = request->chunks;
    const gguf_env *env = request->model->env;
    size_t count = 1 + request->other_count, passes = count + (request->reference != NULL);
    scoring s = { .request = request,
                  .count = count,
                  .positions = chunks->count * run_scored_in_chunk(chunks),
                  .tile = { request },
                  .head_cost = (double)passes * run_head_cost(request->model) };
    for (size_t i = 0; i < count; i++)
        scores[i] = (run_score){ chunks->count, s.positions, .has_reference = compares(request) };
    if (!s.positions)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "a chunk needs at least 3 tokens to score one");

    bool ok = run_score_check_models(request, err) && allocate(&s, err);
    gguf_progress_begin(env, request->label,
                        passes * chunks->count * chunks->length + head_progress(&s, s.positions), "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += s.group)
        ok = score_group(&s, first, GGUF_MIN(s.group, chunks->count - first), err);
    gguf_progress_end(env);
    for (size_t i = 0; ok && i < count; i++)
        ok = run_summarize(s.outcomes + i * s.positions, request, &scores[i], err);
    release(&s);
    return ok;
}

bool run_measure(const run_score_request *request, run_score *scores, gguf_error *err) {
    static bool (*const measures[RUN_FIGURES])(const run_score_request *, run_score *,
                                               gguf_error *) = { measure_logits, run_measure_cosines,
                                                                 run_measure_rankings };
    bool checks_parity = request->checks_parity && request->reference;
    bool ok = (!checks_parity ||
               gguf_env_has_room(request->model->env, run_parity_bytes(request->reference), err)) &&
              measures[run_figure_for(&request->model->hp)](request, scores, err);
    for (size_t i = 0; ok && checks_parity && i <= request->other_count; i++)
        ok = run_parity_check(run_scored_model(request, i), request->reference, request->chunks,
                              &scores[i].parity, err);
    return ok;
}
