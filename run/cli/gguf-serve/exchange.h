/* One request and its response, on the thread of their connection. It knows nothing of HTTP's framing. */
#ifndef RUN_CLI_GGUF_SERVE_EXCHANGE_H
#define RUN_CLI_GGUF_SERVE_EXCHANGE_H

#include "run/cli/gguf-serve/server.h"

/* Any header may be NULL. */
typedef struct {
    const char *method, *path;
    const char *host, *origin, *authorization, *api_key, *content_length, *content_encoding;
} request_head;

typedef struct {
    server *server;
    connection *connection;
    double started;
    const route *route; /* Or NULL. */
    const char *item;
    gguf_buffer body;
    size_t body_bytes;    /* Its share of the server's. */
    bool has_unread_body; /* It was refused by its head. */
    serve_fault fault;

    serve_job job;
    serve_ticket ticket;
    bool has_job, is_submitted;

    gguf_buffer out; /* The response, or the stream's next part. */
    size_t sent;     /* Of that. */
    bool is_stream, is_whole;
} exchange;

/* NULL if there is no memory. A head that is refused leaves a fault. It must last until the answer. */
exchange *exchange_begin(server *s, connection *c, const request_head *head);
void exchange_add_body(exchange *x, gguf_str bytes);
/* Waits for the response, or for a stream's first part. False if the client has gone. */
bool exchange_answer(exchange *x);
static inline unsigned exchange_status(const exchange *x) {
    return x->fault.status && !x->is_stream ? x->fault.status : SERVE_OK;
}
/* Replaces `out` with the next part of a stream that is not whole. False likewise. */
bool exchange_continue(exchange *x);
/* Cancels what is left of its work, logs it, and frees it. */
void exchange_end(exchange *x, bool is_delivered);

#endif
