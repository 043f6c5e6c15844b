/* The models that are served. */
#ifndef RUN_SERVE_MODELS_H
#define RUN_SERVE_MODELS_H

#include "libgguf/support/json_writer.h"
#include "run/generate/scheduler.h"
#include "run/serve/pictures.h"
#include "run/serve/request/request.h"

/* The caller sets the first six members, and owns what they point to. Once the models have been opened, only
 * the engine's thread may use the last four, but for their sizes and settings. */
typedef struct {
    const char *name;
    const char *argument;            /* As on the command line. */
    gguf_source *source, *projector; /* The second may be NULL. */
    bool is_checkpoint;
    gguf_str template; /* In the place of its own, unless it is empty. */

    tokenizer *tok;
    size_t context;
    quant_precision precision;
    run_model *model;   /* Its hparams never change. */
    run_runner *runner; /* NULL if it only embeds or ranks. */
    run_scheduler scheduler;
    serve_pictures pictures;
    uint64_t embedded_tokens;
} serve_model;

typedef struct {
    serve_model *items;
    size_t count;
    int64_t created; /* In seconds since 1970. */
} serve_models;

typedef struct {
    size_t context; /* 0 is each model's own. */
    size_t parallel;
    quant_precision precision;
    gguf_dtype cache_type;
} serve_settings;

/* Close them even after a failure. */
bool serve_models_open(serve_models *models, const serve_settings *settings, const gguf_env *env,
                       gguf_error *err);
void serve_models_close(serve_models *models);

/* `name` comes from the parameter `param`. Without one, only one model may suit the endpoint. */
serve_model *serve_models_choose(const serve_models *models, const char *name, const char *param,
                                 serve_endpoint endpoint, serve_fault *fault);

/* In the shapes of OpenAI's API. */
void serve_model_json(const serve_models *models, const serve_model *model, json_writer *json);
void serve_models_json(const serve_models *models, json_writer *json);

#endif
