#include "run/generate/runner.h"

#include "libgguf/support/show.h"

static size_t sequences_of(const run_settings *s) { return GGUF_MAX(s->sequences, 1); }

static size_t within_positions(const run_model *model, size_t count) {
    return model->hp.arch->positions == GGUF_POSITIONS_LEARNED ? GGUF_MIN(count, model->hp.context) : count;
}

static size_t batch_of(const run_model *model, const run_settings *s) {
    size_t usual = GGUF_MIN(s->needed * sequences_of(s), RUN_BATCH);
    return within_positions(model, GGUF_MAX(usual, run_least_batch(model)));
}

static run_cache_kind cache_kind_of(const run_model *model, const run_settings *s) {
    return (run_cache_kind){ &model->hp, s->key_type, s->value_type };
}

/* Points the arrays of `runner` into `memory`, if that is not NULL, and returns the bytes that they take. */
static uint64_t lay_out(run_runner *runner, const run_model *model, const run_settings *s, char *memory) {
    gguf_carver carver = { memory, sizeof *runner };
    size_t batch = batch_of(model, s), rows = runner->rows = GGUF_MAX(sequences_of(s), RUN_LOGIT_ROWS);
    runner->tokens = gguf_carve(&carver, batch, sizeof(int32_t));
    runner->spans = gguf_carve(&carver, batch, sizeof(run_span));
    runner->states = gguf_carve(&carver, run_state_floats(model, batch), sizeof(float));
    runner->finals = gguf_carve(&carver, rows, model->hp.width * sizeof(float));
    runner->logits = gguf_carve(&carver, rows, model->hp.vocabulary * sizeof(float));
    return carver.size;
}

uint64_t run_runner_pass_bytes(const run_model *model, const run_settings *s) {
    return lay_out(&(run_runner){ 0 }, model, s, NULL) + run_work_bytes(model, batch_of(model, s));
}

/* A mark, and the copy that guesses go back to, each cost what a sequence of one token does. */
static uint64_t cache_bytes(const run_model *model, const run_settings *s, size_t positions) {
    run_cache_kind kind = cache_kind_of(model, s);
    return sequences_of(s) * run_cache_bytes(&kind, positions, batch_of(model, s)) +
           (run_cache_is_recurrent(&model->hp) ? 2 * run_cache_bytes(&kind, 1, 1) : 0);
}

/* Decides which models are held, and how much is left for caches. The draft comes first: it is the smaller,
 * and takes more passes. */
static bool divide_memory(run_model *model, const run_settings *s, uint64_t *room, gguf_error *err) {
    const gguf_env *env = model->env;
    run_model *models[] = { s->draft, model };
    size_t first = models[0] ? 0 : 1;
    uint64_t needed = 0, expected = 0, taken = s->reserved;
    for (size_t i = first; i < 2; i++) {
        taken += run_runner_pass_bytes(models[i], s);
        if (!env->max_memory) continue;
        needed += cache_bytes(models[i], s, s->needed);
        expected += cache_bytes(models[i], s, GGUF_MAX(s->expected, s->needed));
    }
    if (!gguf_env_has_room(env, taken + needed, err)) return false;

    bool holds[2] = { false, false };
    gguf_error too_little;
    for (size_t i = first; i < 2; i++) {
        if (models[i]->resident_layers) continue;
        uint64_t more = run_model_held_bytes(models[i]) - models[i]->layer_bytes;
        if ((holds[i] = gguf_env_has_room(env, taken + expected + more, &too_little))) taken += more;
    }
    *room =
        env->max_memory ? needed + gguf_env_fit(env, taken + needed, 1, SIZE_MAX, &too_little) : UINT64_MAX;
    return (!holds[0] || run_model_hold(s->draft, err)) && (!holds[1] || run_model_hold(model, err));
}

/* What a model takes, beside its caches. */
typedef struct {
    uint64_t weights, pass, host;
} gpu_needs;

static void add_gpu_needs(gpu_needs *needs, const run_model *model, const run_settings *s) {
    needs->weights += run_head_bytes(model);
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        if (gguf_slot_of(tensor->name).layer != GGUF_NO_LAYER) needs->weights += gguf_tensor_bytes(tensor);
    }
    uint64_t buffers = lay_out(&(run_runner){ 0 }, model, s, NULL);
    needs->pass += run_work_gpu_bytes(model, batch_of(model, s)) + buffers;
    needs->host += buffers + (model->resident_layers ? 0 : run_model_held_bytes(model));
}

/* Generation meets every weight for each token, so a GPU is of use only if it keeps them all. */
static bool check_gpu(const run_model *model, const run_settings *s, gguf_error *err) {
    quant_device *d = run_device_create(model->env, s->precision, 0, 0, err);
    if (!d) return false;
    uint64_t room = d->room(d), caches = cache_bytes(model, s, s->needed);
    bool works = d->finish(d, err);
    d->destroy(d);
    gpu_needs needs = { 0 };
    add_gpu_needs(&needs, model, s);
    if (s->draft) add_gpu_needs(&needs, s->draft, s), caches += cache_bytes(s->draft, s, s->needed);
    if (!works) return false;
    if (needs.weights + caches + needs.pass <= room) return gguf_env_has_room(model->env, needs.host, err);
    return gguf_fail(
        err, GGUF_ERR_MEMORY,
        "the GPU has room for %s, and generating there takes %s for the weights, %s for the cache "
        "and %s for a pass; use a smaller file or context, or --device cpu",
        show_bytes(room).text, show_bytes(needs.weights).text, show_bytes(caches).text,
        show_bytes(needs.pass).text);
}

/* `*room` is for caches on the host. */
static bool place_models(run_model *model, const run_settings *s, uint64_t *room, gguf_error *err) {
    if (model->env->gpu && !check_gpu(model, s, err)) {
        if (!s->leave_gpu) return false;
        s->leave_gpu(s->owner, err);
    }
    if (!model->env->gpu) return divide_memory(model, s, room, err);
    return (!s->draft || s->draft->resident_layers || run_model_hold(s->draft, err)) &&
           (model->resident_layers || run_model_hold(model, err));
}

static bool check_model(const run_model *model, const run_settings *s, gguf_error *err) {
    run_cache_kind kind = cache_kind_of(model, s);
    return run_model_check_head(model, err) &&
           (run_cache_check(&kind, err) || gguf_fail_in_file(err, model->source->path));
}

static run_runner *create(const run_model *model, const run_settings *s, gguf_error *err) {
    run_runner *runner = gguf_alloc_aligned(1, (size_t)lay_out(&(run_runner){ 0 }, model, s, NULL), err);
    if (!runner) return NULL;
    *runner = (run_runner){ run_work_create(model, batch_of(model, s), s->precision, err),
                            cache_kind_of(model, s), within_positions(model, s->context) };
    if (!runner->work) {
        free(runner);
        return NULL;
    }
    lay_out(runner, model, s, (char *)runner);
    run_head_hold(runner->work);
    runner->work->profile = s->profile;
    runner->cache_kind.room = &runner->room;
    runner->cache_kind.device = runner->work->device;
    return runner;
}

static bool add_draft(run_runner *runner, const run_settings *s, gguf_error *err) {
    if (!(runner->draft = create(s->draft, s, err))) return false;
    runner->draft->cache_kind.room = &runner->room;
    runner->draft->is_draft = true;
    return true;
}

run_runner *run_runner_create(run_model *model, const run_settings *settings, gguf_error *err) {
    uint64_t room = 0;
    if (!check_model(model, settings, err) || !run_model_check_positions(model, settings->context, err) ||
        (settings->draft && !check_model(settings->draft, settings, err)) ||
        !place_models(model, settings, &room, err))
        return NULL;
    run_runner *runner = create(model, settings, err);
    if (!runner || (settings->draft && !add_draft(runner, settings, err)) || !run_finish(runner->work, err)) {
        run_runner_destroy(runner);
        return NULL;
    }
    quant_device *d = runner->work->device;
    runner->room = d->is_host ? room : d->room(d);
    return runner;
}

void run_runner_destroy(run_runner *runner) {
    for (run_runner *next; runner; runner = next) {
        next = runner->draft;
        run_work_destroy(runner->work);
        free(runner);
    }
}
