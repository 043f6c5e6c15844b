#include "run/score/score.h"

#include "run/model/overflow.h"
#include "run/score/cosines.h"
#include "run/score/heads.h"
#include "run/score/models.h"
#include "run/score/positions.h"
#include "run/score/rankings.h"

enum { TILE_PER_CHUNK = 16, CACHE_LINE_FLOATS = 16 };

/* A group of chunks goes through the layers of each model, and leaves the inputs of its head. The states of
 * the current model follow the inputs of those before it. */

/* Leaves the head's inputs for the scored positions at the start of the states. */
static void gather_scored(run_work *work, run_array states, const run_chunks *chunks, size_t count) {
    size_t width = work->model->hp.width, floats = run_scored_in_chunk(chunks) * width;
    for (size_t i = 0; i < count; i++) {
        size_t to = i * floats,
               distance = i * run_chunk_floats(chunks, work->model) + run_first_scored(chunks) * width - to;
        /* In pieces that do not overlap their copies. */
        for (size_t done = 0; distance && done < floats; done += distance)
            run_array_copy(work->device, run_array_at(states, to + done),
                           run_array_at(states, to + distance + done), GGUF_MIN(distance, floats - done));
    }
    run_final_norm(work, states, count * run_scored_in_chunk(chunks));
}

/* The reference goes through its layers beside the first model. */
static bool sweep(run_scoring *s, size_t first, size_t count, gguf_error *err) {
    run_score_request own = *s->request, *r = &own;
    run_chunks chunks = *r->chunks;
    if (!r->sweep) chunks.unread = run_first_scored(&chunks); /* A caller's sweep may read every state. */
    r->chunks = &chunks;
    for (size_t i = 0; i <= r->other_count; i++) {
        run_array states = run_array_at(s->states[0], i * s->input_floats);
        if (!run_score_switch(r, &s->works[0], run_scored_model(r, i), err) ||
            (i ? !run_chunks_sweep(s->works[0], r->chunks, first, count, states, err)
               : !run_score_sweep(r, s->works, s->states, first, count, err)))
            return false;
        gather_scored(s->works[0], states, r->chunks, count);
    }
    if (r->reference) gather_scored(s->works[1], s->states[1], r->chunks, count);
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

/* For `count` models with those needs. */
static uint64_t chunk_bytes(const run_score_request *request, size_t count, side_needs ours) {
    return sizeof(float) * (ours.state_floats + (count - 1) * ours.input_floats +
                            needs_of(request->reference, request->chunks).state_floats);
}

/* On the CPU each chunk of a group adds TILE_PER_CHUNK positions to the tile, so that the two shrink
 * together. */
static uint64_t bytes_for(const run_score_request *request, size_t count, side_needs ours, size_t group) {
    const run_chunks *chunks = request->chunks;
    uint64_t lists = count + 1; /* Sorting takes a copy. */
    return ours.work_bytes + needs_of(request->reference, chunks).work_bytes +
           run_heads_bytes(request, group * TILE_PER_CHUNK) +
           lists * chunks->count * run_scored_in_chunk(chunks) * sizeof(run_outcome) +
           group * chunk_bytes(request, count, ours);
}

uint64_t run_measure_least_bytes(const run_model *reference, size_t count, const run_chunks *chunks) {
    run_score_request request = { .model = reference, .reference = reference, .chunks = chunks };
    return GGUF_MAX(bytes_for(&request, count, needs_of(reference, chunks), run_score_sequences(&request)),
                    run_parity_bytes(reference));
}

/* Returns the chunks in a group, or 0 after a failure. */
static size_t allocate(run_scoring *s, size_t positions, gguf_error *err) {
    const run_score_request *r = s->request;
    side_needs ours = largest_needs(r);
    size_t count = 1 + r->other_count;
    uint64_t fixed = bytes_for(r, count, ours, 0);
    size_t most = run_score_fit(r, fixed, bytes_for(r, count, ours, 1) - fixed,
                                run_score_usual_group(r, chunk_bytes(r, count, ours)), err),
           group = GGUF_MIN(most, r->chunks->count);
    s->cpu_tile = GGUF_MIN(most * TILE_PER_CHUNK, positions);
    s->input_floats = group * ours.input_floats;
    bool ok = group && (s->outcomes = gguf_alloc(count * positions, sizeof *s->outcomes, err)) &&
              run_score_switch(r, &s->works[0], r->model, err) &&
              (!r->reference || (run_score_switch(r, &s->works[1], r->reference, err) &&
                                 (s->states[1] = run_array_create(
                                      s->works[1], group * run_chunk_floats(r->chunks, r->reference), err))
                                     .host)) &&
              (s->states[0] = run_array_create(
                   s->works[0], r->other_count * s->input_floats + group * ours.state_floats, err))
                  .host;
    return ok ? group : 0;
}

static bool measure_logits(const run_score_request *request, run_score *scores, gguf_error *err) {
    const run_chunks *chunks = request->chunks;
    const gguf_env *env = request->model->env;
    size_t count = 1 + request->other_count, passes = count + (request->reference != NULL),
           positions = chunks->count * run_scored_in_chunk(chunks);
    for (size_t i = 0; i < count; i++)
        scores[i] = (run_score){ chunks->count, positions, .has_reference = run_score_compares(request) };
    if (!positions) return gguf_fail(err, GGUF_ERR_ARGUMENT, "a chunk needs at least 3 tokens to score one");

    run_scoring s = { request, run_device_create(env, request->precision, 0, 0, err) };
    if (!s.device) return false;
    size_t group = run_score_check_models(request, err) ? allocate(&s, positions, err) : 0;
    bool ok = group > 0;
    gguf_progress_begin(env, request->label,
                        passes * chunks->count * chunks->length + run_heads_progress(request, positions),
                        "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += group) {
        size_t taken = GGUF_MIN(group, chunks->count - first);
        ok = sweep(&s, first, taken, err) && run_score_heads(&s, first, taken, err);
    }
    gguf_progress_end(env);
    for (size_t i = 0; ok && i < count; i++)
        ok = run_summarize(s.outcomes + i * positions, request, &scores[i], err);
    run_score_release(s.device, s.works, s.states);
    s.device->destroy(s.device);
    free(s.outcomes);
    return ok;
}

static bool check_overflow(const run_model *model, const run_chunks *chunks, run_score *score,
                           gguf_error *err) {
    const gguf_tensor *found;
    if (!run_find_overflow(model, chunks, &found, err)) return false;
    if (!found) return true;
    snprintf(score->overflow, sizeof score->overflow, "%s", found->name);
    gguf_note(model->env,
              "in llama.cpp %s does not get this score: the inputs of %s overflow with %s weights; give that "
              "tensor another type",
              model->source->path, found->name, gguf_dtype_name(found->dtype));
    return true;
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
    for (size_t i = 0; ok && request->checks_parity && i <= request->other_count; i++)
        ok = check_overflow(run_scored_model(request, i), request->chunks, &scores[i], err);
    return ok;
}
