/* HTTP, through libmicrohttpd. */
#include <microhttpd.h>
#include <time.h>

#include "run/cli/gguf-serve/exchange.h"

enum { BLOCK_BYTES = 1 << 15, STACK_BYTES = 8 << 20 }; /* Templates recurse. */

/* The page runs only its own script, talks only to this server, and is shown in no other page. */
static const char *const usual_headers[][2] = {
    { "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
      "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" },
    { "Cross-Origin-Resource-Policy", "same-origin" },
    { "X-Content-Type-Options", "nosniff" },
    { "Cache-Control", "no-store" },
};

static ssize_t read_response(void *context, uint64_t position, char *block, size_t room) {
    exchange *x = context;
    (void)position;
    if (x->sent == x->out.size && !x->is_whole && !exchange_continue(x))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = GGUF_MIN(room, x->out.size - x->sent);
    connection_wait(x->connection);
    if (!size) return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(block, x->out.data + x->sent, size);
    x->sent += size;
    return (ssize_t)size;
}

static void add_headers(struct MHD_Response *response, const exchange *x) {
    unsigned status = exchange_status(x);
    MHD_add_response_header(response, "Content-Type",
                            status != SERVE_OK ? "application/json"
                            : x->is_stream     ? "text/event-stream; charset=utf-8"
                                               : x->route->content_type);
    for (size_t i = 0; i < GGUF_COUNT_OF(usual_headers); i++)
        MHD_add_response_header(response, usual_headers[i][0], usual_headers[i][1]);
    if (status == SERVE_UNAUTHORIZED) MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (status == SERVE_WRONG_METHOD)
        MHD_add_response_header(response, "Allow", takes_post(x->route) ? "POST" : "GET, HEAD");
    if (status == SERVE_TOO_MANY || status == SERVE_UNAVAILABLE)
        MHD_add_response_header(response, "Retry-After", "1");
}

static enum MHD_Result respond(struct MHD_Connection *http, exchange *x) {
    if (!exchange_answer(x)) return MHD_NO;
    struct MHD_Response *response = MHD_create_response_from_callback(
        x->is_stream ? MHD_SIZE_UNKNOWN : x->out.size, BLOCK_BYTES, read_response, x, NULL);
    if (!response) return MHD_NO;
    add_headers(response, x);
    enum MHD_Result result = MHD_queue_response(http, exchange_status(x), response);
    MHD_destroy_response(response);
    return result;
}

static const char *header(struct MHD_Connection *http, const char *name) {
    return MHD_lookup_connection_value(http, MHD_HEADER_KIND, name);
}

/* A response at this point closes the connection, so that is done only to spare a body. */
static enum MHD_Result begin(server *s, struct MHD_Connection *http, const char *method, const char *path,
                             void **state) {
    connection *c = MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    request_head head = { method,
                          path,
                          header(http, "Host"),
                          header(http, "Origin"),
                          header(http, "Authorization"),
                          header(http, "X-Api-Key"),
                          header(http, "Content-Length"),
                          header(http, "Content-Encoding") };
    exchange *x = *state = c ? exchange_begin(s, c, &head) : NULL;
    if (!x) return MHD_NO;
    x->has_unread_body = x->fault.status && (head.content_length || header(http, "Transfer-Encoding"));
    return x->has_unread_body ? respond(http, x) : MHD_YES;
}

/* It is called for the head, for each part of the body, and then once more. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    (void)version;
    if (!*state) return begin(context, http, method, path, state);
    if (!*body_size) return respond(http, *state);
    exchange_add_body(*state, (gguf_str){ body, *body_size });
    *body_size = 0;
    return MHD_YES;
}

static void on_request_end(void *context, struct MHD_Connection *http, void **state,
                           enum MHD_RequestTerminationCode how) {
    (void)context, (void)http;
    if (*state) exchange_end(*state, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    *state = NULL;
}

static void on_connection(void *context, struct MHD_Connection *http, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    server *s = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *state = connections_add(
            &s->connections, MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else if (*state)
        connections_remove(&s->connections, *state);
}

/* Its own limit on connections leaves room for those that are on their way out. */
bool http_start(server *s, gguf_error *err) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    s->next_id = (uint64_t)now.tv_sec << 32 ^ (uint64_t)now.tv_nsec;
    s->daemon =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
                         NULL, on_request, s, MHD_OPTION_LISTEN_SOCKET, s->listener.socket,
                         MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS * 3u / 2, MHD_OPTION_THREAD_STACK_SIZE,
                         (size_t)STACK_BYTES, MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL,
                         MHD_OPTION_NOTIFY_CONNECTION, on_connection, s, MHD_OPTION_END);
    if (!s->daemon) s->listener.socket = -1; /* It has closed that. */
    return s->daemon ||
           gguf_fail(err, GGUF_ERR_IO, "libmicrohttpd cannot start; check the limits on threads and files");
}

/* Its thread may still be polling the socket, so that is closed later. */
void http_stop_listening(server *s) {
    s->is_closing = true;
    MHD_quiesce_daemon(s->daemon);
    shutdown(s->listener.socket, SHUT_RDWR);
}

void http_stop(server *s) {
    if (!s->daemon) return;
    if (!s->is_closing) http_stop_listening(s);
    MHD_stop_daemon(s->daemon);
}
