#include "run/serve/models.h"

#include <time.h>

#include "libgguf/support/platform.h"

enum { PIECE = 128 }; /* Long enough for the products to reach their speed. */

static bool generates(const serve_model *m) { return !m->model->hp.only_embeds; }
static bool ranks(const serve_model *m) { return gguf_is_reranker(&m->model->hp); }
static bool is_embedder(const serve_model *m) { return !ranks(m) && (!generates(m) || m->model->hp.pooling); }

/* Tokens that see each other must share a batch, whose size is set before any picture has come. */
static bool open_vision(serve_model *m, const gguf_env *env, gguf_error *err) {
    run_vision *v = &m->pictures.vision;
    if (!run_vision_open(v, m->projector, m->source, env, err)) return false;
    const gguf_image_processor *p = &v->processor;
    const gguf_hparams *tower = &v->tower->hp;
    size_t side = (size_t)tower->tower.patch_size * tower->tower.merge;
    if (v->images.mutual)
        v->images.least_batch = GGUF_MAX((size_t)p->step * p->step, p->max_pixels) / (side * side);
    m->pictures.precision = m->precision;
    m->model->images = &v->images;
    return true;
}

static bool open_model(serve_model *m, const serve_settings *s, const gguf_env *env, gguf_error *err) {
    if (!gguf_check_not_projector(&m->source->keys, err)) return gguf_fail_in_file(err, m->source->path);
    if (!(m->tok = tokenizer_open(m->source, err)) || !(m->model = run_model_open(m->source, env, err)))
        return false;
    const gguf_hparams *hp = &m->model->hp;
    m->precision = s->precision;
    m->context = s->context ? s->context : generates(m) ? hp->context : hp->longest_text;
    if (!generates(m) || hp->arch->positions == GGUF_POSITIONS_LEARNED)
        m->context = GGUF_MIN(m->context, hp->context);
    run_sampling unused = run_sampling_unset();
    run_sampling_fill_defaults(&unused, &m->source->keys, env); /* For its notes. */
    if (m->projector) return open_vision(m, env, err);
    if (generates(m)) return true; /* Its runner decides whether its weights are held. */
    uint64_t bytes = run_model_held_bytes(m->model) + run_work_bytes(m->model, RUN_BATCH);
    return !gguf_env_has_room(env, bytes, &(gguf_error){ 0 }) || run_model_hold(m->model, err);
}

/* `*reserved` is what the runners so far will take, but have not touched yet. */
static bool open_runner(serve_model *m, const serve_settings *s, uint64_t *reserved, gguf_error *err) {
    size_t needed = GGUF_MIN(m->context, RUN_BATCH);
    run_settings settings = { m->context,   s->parallel,   needed,        needed,
                              s->precision, s->cache_type, s->cache_type, .reserved = *reserved };
    if (!(m->runner = run_runner_create(m->model, &settings, err))) return false;
    *reserved += run_runner_pass_bytes(m->model, &settings);
    return true;
}

/* The caches have equal shares of what the last runner found to be left, or without a limit, of half the
 * memory that the machine has beside the weights. */
static uint64_t cache_room(const serve_models *models, const gguf_env *env) {
    uint64_t room = UINT64_MAX, memory = gguf_platform_memory(), runners = 0;
    if (!env->gpu && !env->max_memory)
        room = (memory - GGUF_MIN(gguf_platform_resident(), memory / 8 * 7)) / 2;
    for (const serve_model *m = models->items; m < models->items + models->count; m++)
        if (m->runner) room = GGUF_MIN(room, m->runner->room), runners++;
    return room / GGUF_MAX(runners, 1);
}

bool serve_models_open(serve_models *models, const serve_settings *s, const gguf_env *env, gguf_error *err) {
    serve_model *end = models->items + models->count;
    uint64_t reserved = 0;
    models->created = (int64_t)time(NULL);
    for (serve_model *m = models->items; m < end; m++)
        if (!open_model(m, s, env, err)) return false;
    for (serve_model *m = models->items; m < end; m++)
        if (generates(m) && !open_runner(m, s, &reserved, err)) return false;
    uint64_t room = cache_room(models, env);
    run_scheduling scheduling = { s->parallel, .spare_slots = s->parallel, PIECE, .expects_more = true };
    for (serve_model *m = models->items; m < end; m++) {
        if (!m->runner) continue;
        m->runner->room = room;
        if (!run_scheduler_init(&m->scheduler, m->runner, scheduling, err)) return false;
    }
    return true;
}

void serve_models_close(serve_models *models) {
    for (size_t i = 0; i < models->count; i++) {
        serve_model *m = &models->items[i];
        run_scheduler_free(&m->scheduler);
        run_runner_destroy(m->runner);
        serve_pictures_close(&m->pictures);
        run_model_close(m->model);
        tokenizer_close(m->tok);
    }
}

static bool can_answer(const serve_model *m, serve_endpoint endpoint) {
    switch (endpoint) {
    case SERVE_CHAT:
    case SERVE_COMPLETIONS: return generates(m);
    case SERVE_EMBEDDINGS: return !ranks(m);
    case SERVE_RERANK: return ranks(m);
    default: return true;
    }
}

static bool is_meant_for(const serve_model *m, serve_endpoint endpoint) {
    return endpoint == SERVE_EMBEDDINGS ? is_embedder(m) : can_answer(m, endpoint);
}

static serve_model *refuse_name(const serve_models *models, const char *name, const char *param,
                                serve_fault *fault) {
    gguf_buffer names = { 0 };
    for (size_t i = 0; i < models->count; i++)
        gguf_buffer_printf(&names, "%s%s", i ? ", " : "", models->items[i].name);
    const char *list = names.data ? names.data : "";
    if (name)
        serve_fail(fault, SERVE_NOT_FOUND, "model_not_found", param,
                   "there is no model \"%.200s\"; name one of these: %s", name, list);
    else
        serve_refuse(fault, param, "model is missing; name one of these: %s", list);
    gguf_buffer_free(&names);
    return NULL;
}

/* Other servers go by the file's name, its path, or its repository. */
static bool is_known_as(const serve_model *m, const char *name) {
    const char *path = m->argument + (gguf_starts_with(m->argument, "hf://") ? strlen("hf://") : 0);
    return strcmp(name, m->argument) == 0 || strcmp(name, path) == 0 ||
           strcmp(name, gguf_base_name(path)) == 0;
}

/* Returns how many fit, and sets `*index` to the last of them. */
static size_t find(const serve_models *models, const char *name, serve_endpoint endpoint, size_t *index) {
    size_t matches = 0;
    for (size_t i = 0; i < models->count; i++) {
        const serve_model *m = &models->items[i];
        bool is_named = name && strcmp(m->name, name) == 0;
        if (is_named || (name ? is_known_as(m, name) : models->count == 1 || is_meant_for(m, endpoint)))
            *index = i, matches++;
        if (is_named) return 1;
    }
    return matches;
}

serve_model *serve_models_choose(const serve_models *models, const char *name, const char *param,
                                 serve_endpoint endpoint, serve_fault *fault) {
    size_t index = 0;
    if (name && !*name) name = NULL;
    if (find(models, name, endpoint, &index) != 1) return refuse_name(models, name, param, fault);
    serve_model *found = &models->items[index];
    if (can_answer(found, endpoint)) return found;
    serve_refuse(fault, param, "%s is %s; use it at %s", found->name,
                 ranks(found)       ? "a reranker"
                 : generates(found) ? "a language model"
                                    : "an embedder",
                 ranks(found)       ? "/v1/rerank"
                 : generates(found) ? "/v1/chat/completions"
                                    : "/v1/embeddings");
    return NULL;
}

void serve_model_json(const serve_models *models, const serve_model *m, json_writer *json) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < m->source->tensor_count; i++) bytes += gguf_tensor_bytes(&m->source->tensors[i]);
    json_begin_object(json, NULL);
    json_put_text(json, "id", m->name);
    json_put_text(json, "object", "model");
    json_put_int(json, "created", models->created);
    json_put_text(json, "owned_by", "ggufkit");
    json_put_uint(json, "max_model_len", m->context);
    json_put_uint(json, "bytes", bytes);
    json_put_bool(json, "is_checkpoint", m->is_checkpoint);
    json_begin_array(json, "capabilities");
    if (generates(m)) json_put_text(json, NULL, "completions");
    if (generates(m) && (m->template.size || chat_template_source(&m->source->keys, CHAT_TEMPLATE_KEY).size))
        json_put_text(json, NULL, "chat");
    if (m->projector) json_put_text(json, NULL, "images");
    json_put_text(json, NULL, ranks(m) ? "rerank" : "embeddings");
    json_end_array(json);
    json_end_object(json);
}

void serve_models_json(const serve_models *models, json_writer *json) {
    json_begin_object(json, NULL);
    json_put_text(json, "object", "list");
    json_begin_array(json, "data");
    for (size_t i = 0; i < models->count; i++) serve_model_json(models, &models->items[i], json);
    json_end_array(json);
    json_end_object(json);
}
