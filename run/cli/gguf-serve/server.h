/* The state of gguf-serve. Each connection has a thread, and another closes those that are late. */
#ifndef RUN_CLI_GGUF_SERVE_SERVER_H
#define RUN_CLI_GGUF_SERVE_SERVER_H

#include <stdatomic.h>

#include "libgguf/program/cli.h"
#include "run/cli/gguf-serve/access.h"
#include "run/cli/gguf-serve/connections.h"
#include "run/cli/gguf-serve/listener.h"
#include "run/serve/engine.h"

enum { STATUS_END = 600 };

typedef struct {
    cli *app;
    const options *o;
    listener listener;
    access_rules access;
    connection_list connections;
    struct MHD_Daemon *daemon;

    serve_model model_items[MOST_MODELS];
    serve_models models;
    gguf_source **projectors; /* Of each --mmproj. */
    gguf_buffer template;
    serve_engine engine;

    atomic_bool is_closing;
    atomic_size_t body_bytes; /* Of all the requests that have not been answered. */
    _Atomic uint64_t next_id; /* Starts at random. */
    _Atomic uint64_t responses[STATUS_END];
} server;

/* Close them even after a failure. */
bool open_models(server *s, gguf_error *err);
void close_models(server *s);

bool http_start(server *s, gguf_error *err);
/* New connections are refused, and so are new requests on the old ones. */
void http_stop_listening(server *s);
void http_stop(server *s); /* Also if it has not started. */

/* What is at a path: one of `get`, `text` and `endpoint`. Only the last takes a POST. */
typedef struct {
    const char *path, *content_type;
    void (*get)(server *s, const char *item, gguf_buffer *out, serve_fault *fault);
    const char *text;
    serve_endpoint endpoint;
    bool has_items; /* A slash and the name of one may follow the path. */
    bool is_public; /* It needs no key. */
} route;

static inline bool takes_post(const route *r) { return !r->get && !r->text; }

/* NULL if there is none. */
const route *find_route(const char *path, const char **item);

/* In Prometheus's text format. */
void write_metrics(server *s, const char *item, gguf_buffer *out, serve_fault *fault);

#endif
