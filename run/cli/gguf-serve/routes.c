/* The paths, and the answers to those that take a GET. */
#include "libgguf/support/embed.h"
#include "run/cli/gguf-serve/server.h"

GGUF_EMBED_TEXT(page_html, "run/cli/gguf-serve/page.html");
GGUF_EMBED_TEXT(page_css, "run/cli/gguf-serve/page.css");
GGUF_EMBED_TEXT(page_js, "run/cli/gguf-serve/page.js");

static void write_health(server *s, const char *item, gguf_buffer *out, serve_fault *fault) {
    (void)s, (void)item, (void)fault;
    gguf_buffer_printf(out, "{\"status\": \"ok\"}\n");
}

static void write_models(server *s, const char *name, gguf_buffer *out, serve_fault *fault) {
    json_writer json = { .buffer = out };
    const serve_model *m =
        *name ? serve_models_choose(&s->models, name, "model", SERVE_TOKENIZE, fault) : NULL;
    if (m) serve_model_json(&s->models, m, &json);
    if (!*name) serve_models_json(&s->models, &json);
}

#define JSON "application/json"
static const route routes[] = {
    { "/v1/chat/completions", JSON, .endpoint = SERVE_CHAT },
    { "/v1/completions", JSON, .endpoint = SERVE_COMPLETIONS },
    { "/v1/embeddings", JSON, .endpoint = SERVE_EMBEDDINGS },
    { "/v1/rerank", JSON, .endpoint = SERVE_RERANK },
    { "/tokenize", JSON, .endpoint = SERVE_TOKENIZE },
    { "/detokenize", JSON, .endpoint = SERVE_DETOKENIZE },
    { "/v1/models", JSON, write_models, .has_items = true },
    { "/health", JSON, write_health, .is_public = true },
    { "/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics },
    { "/", "text/html; charset=utf-8", .text = page_html, .is_public = true },
    { "/page.css", "text/css; charset=utf-8", .text = page_css, .is_public = true },
    { "/page.js", "text/javascript; charset=utf-8", .text = page_js, .is_public = true },
};

/* A client's base URL may end with /v1 or a slash, or not. */
static const char *without_version(const char *path) {
    path += strspn(path, "/");
    if (gguf_starts_with(path, "v1/")) path += strlen("v1");
    return path + strspn(path, "/");
}

const route *find_route(const char *path, const char **item) {
    path = without_version(path);
    for (const route *r = routes; r < routes + GGUF_COUNT_OF(routes); r++) {
        const char *own = without_version(r->path);
        if (!gguf_starts_with(path, own)) continue;
        const char *after = path + strlen(own);
        *item = after + (*after == '/');
        if (!**item || (r->has_items && *after == '/')) return r;
    }
    return NULL;
}
