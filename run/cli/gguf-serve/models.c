/* Opens the models and projectors of the command line, and names them. */
#include "convert/model.h"
#include "libgguf/split.h"
#include "libgguf/support/text.h"
#include "run/cli/gguf-serve/server.h"
#include "run/vision/fit.h"

static bool is_taken(const serve_models *models, const char *name) {
    for (size_t i = 0; i < models->count; i++)
        if (strcmp(models->items[i].name, name) == 0) return true;
    return false;
}

/* A file's name keeps its type, by which the sizes of one model differ. */
static gguf_str file_stem(const char *path) {
    const char *name = gguf_base_name(path);
    gguf_str stem;
    if (gguf_split_path_count(name, &stem)) return stem;
    return (gguf_str){ name, strlen(name) - (gguf_ends_with(name, ".gguf") ? strlen(".gguf") : 0) };
}

/* Clients see it, so it has no folder, and is UTF-8. A second model of one name gets "-2". */
static char *name_model(const serve_models *models, const char *path, gguf_error *err) {
    gguf_buffer name = { 0 };
    char *folder = NULL;
    if (model_is_folder(path) && !(folder = model_stem(path, err))) return NULL;
    gguf_str stem = folder ? gguf_str_of(folder) : file_stem(path);
    gguf_text_append_lossy(&name, stem.size ? stem : gguf_str_of("model"));
    free(folder);
    for (size_t size = name.size, number = 2; !name.failed && is_taken(models, name.data); number++) {
        name.size = size;
        gguf_buffer_printf(&name, "-%zu", number);
    }
    if (!gguf_buffer_finish(&name, err)) gguf_buffer_free(&name);
    return name.data;
}

static bool add_model(server *s, const char *path, gguf_error *err) {
    const char *name = name_model(&s->models, path, err);
    if (!name) return false;
    serve_model *m = &s->model_items[s->models.count++];
    *m = (serve_model){ name, path, .is_checkpoint = model_is_folder(path),
                        .template = { s->template.data, s->template.size } };
    model_options opening = { .projector = m->is_checkpoint ? &m->projector : NULL };
    return (m->source = model_open(path, &opening, &s->app->env, err)) != NULL;
}

/* A model takes the first that fits it. */
static bool add_projector(server *s, size_t index, gguf_error *err) {
    const char *path = s->o->projectors.items[index];
    gguf_source *projector = s->projectors[index] =
        model_open(path, &(model_options){ .only_projector = true }, &s->app->env, err);
    if (!projector) return false;
    bool is_used = false;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "no GGUF model is left that lacks a projector; leave it out");
    for (serve_model *m = s->model_items; m < s->model_items + s->models.count; m++)
        if (!m->is_checkpoint && !m->projector && run_vision_check_pair(projector, m->source, err)) {
            m->projector = projector;
            is_used = true;
        }
    return is_used || gguf_fail_in_file(err, path);
}

static bool read_template(server *s, gguf_error *err) {
    const char *path = s->o->template_file;
    return gguf_text_read(path, &s->template, &s->app->env, err) &&
           (((s->template.size || gguf_fail(err, GGUF_ERR_FORMAT, "it is empty; give a Jinja template")) &&
             chat_check_syntax((gguf_str){ s->template.data, s->template.size }, err)) ||
            gguf_fail_in_file(err, path));
}

bool open_models(server *s, gguf_error *err) {
    const options *o = s->o;
    s->models.items = s->model_items;
    bool ok = (s->projectors = gguf_alloc(o->projectors.count, sizeof(gguf_source *), err)) &&
              (!o->template_file || read_template(s, err)) && add_model(s, s->app->model, err);
    for (size_t i = 0; ok && i < s->app->arguments.count; i++)
        ok = add_model(s, s->app->arguments.items[i], err);
    for (size_t i = 0; ok && i < o->projectors.count; i++) ok = add_projector(s, i, err);
    serve_settings settings = { (size_t)o->context, (size_t)o->parallel,
                                o->exact ? QUANT_EXACT : QUANT_AS_USED, o->exact ? GGUF_F32 : GGUF_F16 };
    if (o->cache_type) gguf_dtype_named(o->cache_type, &settings.cache_type);
    return ok && serve_models_open(&s->models, &settings, &s->app->env, err);
}

void close_models(server *s) {
    serve_models_close(&s->models);
    for (serve_model *m = s->model_items; m < s->model_items + s->models.count; m++) {
        if (m->is_checkpoint) gguf_source_close(m->projector);
        gguf_source_close(m->source);
        free((char *)m->name);
    }
    for (size_t i = 0; s->projectors && i < s->o->projectors.count; i++) gguf_source_close(s->projectors[i]);
    free(s->projectors);
    gguf_buffer_free(&s->template);
}
