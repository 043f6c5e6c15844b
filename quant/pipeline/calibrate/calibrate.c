#include "quant/pipeline/calibrate/calibrate.h"

#include "libgguf/support/platform.h"
#include "quant/pipeline/calibrate/layer_writer.h"

typedef struct {
    const calibration *c;
    const gguf_env *env;
    workload load;
    run_work *work;
    hessians hessians;
    head_statistics heads;
    run_array states;
    double next_save;  /* By gguf_platform_seconds(). */
    size_t next_layer; /* The layer that `states` are the input of. */
    layer_writer writer;
} pass;

static size_t state_floats(const calibration *c) { return run_state_floats(c->model, calibration_tokens(c)); }

/* Runs all the chunks through one layer, and returns its weights. */
static const run_weights *run_next_layer(pass *p, bool gathers, gguf_error *err) {
    const calibration *c = p->c;
    int layer = (int)p->next_layer++;
    const run_weights *weights = run_layer_weights(p->work, layer, err);
    if (!weights) return NULL;
    if (gathers) head_statistics_gather(&p->heads, c->chunks, layer, weights, p->states);
    if (gathers) p->work->observer = hessians_observer(&p->hessians);
    bool ok = c->pictures
                  ? pictures_layer(p->work, c->pictures, layer, weights, p->states, err)
                  : run_chunks_layer(p->work, c->chunks, c->chunks->count, layer, weights, p->states, err);
    p->work->observer = (run_observer){ 0 };
    return ok ? weights : NULL;
}

/* A GPU may take less time for a layer than the disk does for the states. Then some layers are not saved by
 * themselves, but with a later one. */
static bool save_layers(pass *p, gguf_error *err) {
    enum { WORK_PER_SAVE = 30 }; /* The least ratio of their times. */
    const calibrated_output *outputs = p->c->outputs, *end = outputs + p->c->output_count;
    double start = gguf_platform_seconds();
    bool is_wanted = false;
    for (const calibrated_output *o = outputs; o < end; o++)
        is_wanted |= resume_can_save(o->resume, p->next_layer);
    if (!is_wanted || start < p->next_save) return true;
    bool ok = run_array_fetch(p->work->device, p->states, state_floats(p->c), err);
    for (const calibrated_output *o = outputs; ok && o < end; o++)
        ok = resume_save(o->resume, p->next_layer, p->states.host, err);
    double now = gguf_platform_seconds();
    if (p->env->gpu) p->next_save = now + WORK_PER_SAVE * (now - start);
    return ok;
}

static bool calibrate_next_layer(pass *p, gguf_error *err) {
    size_t layer = p->next_layer;
    hessians_clear(&p->hessians);
    const run_weights *weights = run_next_layer(p, true, err);
    return weights && layer_writer_write(&p->writer, (int)layer, weights, err) && save_layers(p, err);
}

/* Advances the states past layers that are finished, or belong to other shards. */
static bool skip_to(pass *p, size_t layer, gguf_error *err) {
    if (p->c->saved && p->next_layer < layer) {
        if (!shard_inputs_load(p->c->saved, p->next_layer = layer, p->states.host, err)) return false;
        run_array_send(p->work->device, p->states, state_floats(p->c));
    }
    while (p->next_layer < layer)
        if (!run_next_layer(p, false, err)) return false;
    return true;
}

static void add_head_inputs(pass *p, run_array states, size_t tokens) {
    run_final_norm(p->work, states, tokens);
    hessians_add_head(&p->hessians, states, tokens);
}

/* The CPU takes all at once, when the carried values have been squeezed out. */
static void observe_head(pass *p) {
    const run_chunks *chunks = p->c->chunks;
    size_t each = run_chunk_floats(chunks, p->c->model), floats = chunks->length * p->c->model->hp.width;
    size_t step = p->env->gpu ? run_sequences_at_once(p->c->model, chunks->length) : chunks->count;
    for (size_t i = 1; !p->env->gpu && i < chunks->count; i++)
        memmove(p->states.host + i * floats, p->states.host + i * each, floats * sizeof(float));
    for (size_t i = 0; i < chunks->count; i += step)
        add_head_inputs(p, run_array_at(p->states, i * each),
                        GGUF_MIN(step, chunks->count - i) * chunks->length);
}

static bool calibrate_head(pass *p, gguf_error *err) {
    gguf_progress_advance(p->env, 0, "head");
    hessians_clear(&p->hessians);
    observe_head(p);
    return layer_writer_write_head(&p->writer, p->load.head, err);
}

uint64_t calibration_state_bytes(const calibration *c) { return (uint64_t)state_floats(c) * sizeof(float); }

static size_t positions_of(const calibration *c) {
    return c->pictures ? pictures_most_patches(c->pictures) : c->chunks->length;
}

uint64_t calibration_least_bytes(const calibration *c) {
    const gguf_hparams *hp = &c->model->hp;
    return run_work_bytes(c->model, positions_of(c)) + (c->pictures ? pictures_tile_bytes(c->pictures) : 0) +
           hessians_bytes(c->model, calibration_hessian_tokens(c)) + calibration_state_bytes(c) +
           head_statistics_bytes(c->model, positions_of(c)) + layer_writer_bytes(c) + rounder_bytes(hp);
}

static bool allocate(pass *p, gguf_error *err) {
    const calibration *c = p->c;
    uint64_t each = rounder_bytes(&c->model->hp);
    size_t workers =
        gguf_env_fit(p->env, calibration_least_bytes(c) - each, each, gguf_pool_cores(p->env->pool), err);
    size_t sequences = c->pictures ? 1 : c->chunks->count;
    if (!workers ||
        !(p->work = run_work_create_for(c->model, positions_of(c), sequences, c->effort->precision, err)) ||
        !hessians_init(&p->hessians, p->work, calibration_hessian_tokens(c), err) ||
        !head_statistics_init(&p->heads, p->work, err) ||
        !layer_writer_init(&p->writer, c, &p->hessians, &p->heads, workers, err))
        return false;
    p->work->reserved = band_device_bytes(&c->model->hp) +
                        (calibration_refits(c) ? refit_bytes(&c->model->hp, p->work->batch) : 0);
    p->states = run_array_create(p->work, state_floats(c), err); /* Last, since the GPU need not keep them. */
    return p->states.host != NULL;
}

static bool write_uncalibrated(const calibration *c, gguf_error *err) {
    size_t tensors = c->outputs->plan->file.tensor_count;
    transcode_output *outputs = gguf_alloc(c->output_count, sizeof *outputs, err);
    transcode_item *items = outputs ? gguf_alloc(c->output_count, tensors * sizeof *items, err) : NULL;
    for (size_t k = 0; items && k < c->output_count; k++) {
        const calibrated_output *o = &c->outputs[k];
        outputs[k] = (transcode_output){ &o->plan->file, items + k * tensors, o->writer };
        for (size_t i = 0; i < tensors; i++)
            if (output_lacks_statistics(o, c->model, i)) items[k * tensors + i] = o->plan->items[i];
    }
    c->progress->stage = WORK_ENCODING;
    bool ok = items && transcode_each(c->model->source, outputs, c->output_count,
                                      c->pictures ? "projector" : "calibrating", c->model->env, err);
    free(items);
    free(outputs);
    return ok;
}

static void note_work_files(const pass *p) {
    const calibration *c = p->c;
    bool is_new = true;
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++) {
        if (!output_layers_done(o)) continue;
        gguf_note(p->env, "going on after layer %zu of %zu, from %s", output_layers_done(o),
                  (size_t)c->model->hp.layers, o->resume->file.path);
        is_new = false;
    }
    if (is_new && c->outputs->resume->file.path)
        gguf_note(p->env, "finished layers are kept in %s%s; if the job stops, run the same command again",
                  c->outputs->resume->file.path, c->output_count > 1 ? " and the like" : "");
}

static bool start(pass *p, gguf_error *err) {
    const calibration *c = p->c;
    note_work_files(p);
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++)
        if (!resume_replay(o->resume, o->writer, err)) return false;
    if (c->pictures) return pictures_embed(p->work, c->pictures, p->states, err);
    if (!(p->next_layer = p->load.layers_skipped))
        return run_chunks_embed(p->work, c->chunks, 0, c->chunks->count, p->states, err);
    if (!resume_read_states(p->load.hindmost->resume, p->states.host, err)) return false;
    run_array_send(p->work->device, p->states, state_floats(c));
    return true;
}

/* In the units of pictures_layer() or run_chunks_layer(). */
static void begin_progress(const pass *p) {
    const calibration *c = p->c;
    gguf_range ahead = p->load.ahead;
    size_t layers = c->model->hp.layers, length = positions_of(c);
    uint64_t units = length * (ahead.first + ahead.count) / layers - length * ahead.first / layers;
    c->progress->stage = WORK_RUNNING;
    if (c->pictures)
        gguf_progress_begin(p->env, "calibrating the tower", c->pictures->count * layers, NULL);
    else
        gguf_progress_begin(p->env, "calibrating", c->chunks->count * units, "tokens");
}

static bool sweep(pass *p, gguf_error *err) {
    if (!start(p, err)) return false;
    const workload *w = &p->load;
    size_t layers = p->c->model->hp.layers;
    begin_progress(p);
    bool ok = skip_to(p, GGUF_MIN(GGUF_MAX(w->first_layer, output_layers_done(w->hindmost)), layers), err);
    while (ok && p->next_layer < w->end_layer) ok = calibrate_next_layer(p, err);
    if (ok && w->has_head) ok = skip_to(p, layers, err) && calibrate_head(p, err);
    ok = ok && run_finish(p->work, err);
    gguf_progress_end(p->env);
    if (ok) layer_writer_note(&p->writer);
    return ok;
}

bool calibrate(const calibration *c, gguf_error *err) {
    pass p = { c, c->model->env, workload_of(c) };
    workload_estimate(c);
    bool ok = write_uncalibrated(c, err) &&
              (!(p.load.end_layer || p.load.has_head) || (allocate(&p, err) && sweep(&p, err)));
    if (ok && c->model->hp.draft_layers)
        gguf_note(p.env, "the draft head is not run, so it is rounded without statistics");
    layer_writer_free(&p.writer);
    run_array_destroy(p.work, p.states);
    head_statistics_free(&p.heads);
    hessians_free(&p.hessians);
    run_work_destroy(p.work);
    return ok;
}
