#include "run/cli/gguf-serve/exchange.h"

#include <inttypes.h>
#include <strings.h>

#include "libgguf/support/platform.h"
#include "libgguf/support/random.h"
#include "libgguf/support/show.h"

#define MOST_BODY_BYTES (SERVE_MOST_BODY_MIB * GGUF_MIB)
#define MOST_OF_ALL_BODIES (4 * MOST_BODY_BYTES) /* It bounds the memory of all that is parsed from them. */
static const double HANG_UP_SECONDS = 0.05;      /* How often a waiting thread looks at its socket. */

static bool check_size(exchange *x, uint64_t bytes) {
    return bytes <= MOST_BODY_BYTES ||
           serve_fail(&x->fault, SERVE_TOO_LARGE, "body_too_large", NULL,
                      "the body is over the limit of %d MiB; send less at once, or smaller images",
                      SERVE_MOST_BODY_MIB);
}

static bool check_route(exchange *x, const char *method) {
    if (!x->route)
        return serve_fail(&x->fault, SERVE_NOT_FOUND, "unknown_url", NULL,
                          "nothing is at this path; chats go to /v1/chat/completions");
    bool is_post = takes_post(x->route);
    return (is_post ? strcmp(method, "POST") == 0
                    : strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0) ||
           serve_fail(&x->fault, SERVE_WRONG_METHOD, NULL, NULL, "%s takes a %s", x->route->path,
                      is_post ? "POST" : "GET");
}

static bool check_head(exchange *x, const request_head *h) {
    const server *s = x->server;
    serve_fault *fault = &x->fault;
    return access_check_site(&s->access, s->listener.is_loopback, h->host, h->origin, fault) &&
           ((x->route && x->route->is_public) ||
            access_check_key(&s->access, h->authorization, h->api_key, fault)) &&
           check_route(x, h->method) &&
           (!s->is_closing ||
            serve_fail(fault, SERVE_UNAVAILABLE, "shutting_down", NULL, "the server is shutting down")) &&
           (!h->content_encoding || strcasecmp(h->content_encoding, "identity") == 0 ||
            serve_refuse(fault, NULL, "the body must not be compressed")) &&
           (!h->content_length || check_size(x, strtoull(h->content_length, NULL, 10)));
}

exchange *exchange_begin(server *s, connection *c, const request_head *head) {
    exchange *x = calloc(1, sizeof *x);
    if (!x) return NULL;
    *x = (exchange){ s, c, gguf_platform_seconds() };
    connection_wait(c);
    x->route = find_route(head->path, &x->item);
    check_head(x, head);
    return x;
}

static void drop_body(exchange *x) {
    gguf_buffer_free(&x->body);
    x->server->body_bytes -= x->body_bytes;
    x->body_bytes = 0;
}

/* No response can be sent in the middle of a body. So after a fault the rest is read, within one timeout. */
void exchange_add_body(exchange *x, gguf_str bytes) {
    if (x->fault.status) return;
    connection_count_bytes(x->connection, bytes.size);
    x->body_bytes += bytes.size;
    if (atomic_fetch_add(&x->server->body_bytes, bytes.size) + bytes.size > MOST_OF_ALL_BODIES)
        serve_fail(&x->fault, SERVE_UNAVAILABLE, "busy", NULL,
                   "the requests in progress come to over %d MiB; try again later",
                   (int)(MOST_OF_ALL_BODIES / GGUF_MIB));
    if (!x->fault.status && check_size(x, x->body_bytes))
        gguf_buffer_append(&x->body, bytes.data, bytes.size);
    if (x->fault.status) drop_body(x);
}

/* The job's fault is the exchange's once the engine has let go of it. */
static bool receive(exchange *x) {
    x->out.size = x->sent = 0;
    while (!(x->is_whole = serve_engine_receive(&x->server->engine, &x->ticket, HANG_UP_SECONDS, &x->out)) &&
           !x->out.size)
        if (connection_is_gone(x->connection)) return false;
    if (x->is_whole) x->fault = x->job.fault;
    return true;
}

/* False if the client has gone. */
static bool start_job(exchange *x) {
    server *s = x->server;
    serve_job *job = &x->job;
    uint64_t id = s->next_id++;
    gguf_error err;
    if (!gguf_buffer_finish(&x->body, &err)) {
        serve_break(&x->fault, &err);
        return true;
    }
    x->has_job = true;
    bool ok = serve_job_prepare(job, x->route->endpoint, (gguf_str){ x->body.data, x->body.size }, &s->models,
                                gguf_random(&id));
    gguf_buffer_free(&x->body);
    x->is_submitted = ok && job->kind->advance && serve_engine_submit(&s->engine, &x->ticket, job);
    if (x->is_submitted) return receive(x);
    x->fault = job->fault;
    x->out = job->output;
    job->output = (gguf_buffer){ 0 };
    return true;
}

static void check_memory(exchange *x) {
    gguf_error err;
    if (gguf_buffer_finish(&x->out, &err)) return;
    serve_break(&x->fault, &err);
    gguf_buffer_free(&x->out);
    x->is_whole = true;
}

/* Once a stream has begun, a fault is its last event. */
static void write_fault(exchange *x) {
    if (!x->fault.status) return;
    if (!x->is_stream) x->out.size = 0;
    gguf_buffer_printf(&x->out, "%s", x->is_stream ? "data: " : "");
    serve_fault_write(&x->fault, &x->out);
    gguf_buffer_printf(&x->out, "%s", x->is_stream ? "\n" : "");
}

bool exchange_answer(exchange *x) {
    const route *r = x->route;
    x->is_whole = true;
    connection_work(x->connection);
    if (!x->fault.status && r->text) gguf_buffer_append(&x->out, r->text, strlen(r->text));
    if (!x->fault.status && r->get) r->get(x->server, x->item, &x->out, &x->fault);
    if (!x->fault.status && takes_post(r) && !start_job(x)) return false;
    check_memory(x);
    x->is_stream = x->is_submitted && x->job.request.streams && x->out.size;
    write_fault(x);
    connection_wait(x->connection);
    return true;
}

bool exchange_continue(exchange *x) {
    connection_work(x->connection);
    if (!receive(x)) return false;
    check_memory(x);
    write_fault(x);
    return true;
}

/* Nothing that a client has written is logged: only the server's own faults have their message. */
static void log_exchange(const exchange *x, unsigned status) {
    flockfile(stderr);
    fprintf(stderr, "gguf-serve: %u %s", status, x->route ? x->route->path : "(no such path)");
    if (x->job.model) {
        fputs(", ", stderr);
        show_name(stderr, x->job.model->name);
        fprintf(stderr, ", %" PRIu64 " + %" PRIu64 " tokens", x->job.prompt_tokens, x->job.completion_tokens);
    }
    fprintf(stderr, ", %.2f s%s", gguf_platform_seconds() - x->started, status >= SERVE_BROKEN ? ": " : "");
    if (status >= SERVE_BROKEN) show_name(stderr, x->fault.message);
    fputc('\n', stderr);
    fflush(stderr);
    funlockfile(stderr);
}

void exchange_end(exchange *x, bool is_delivered) {
    server *s = x->server;
    unsigned status = x->fault.status ? x->fault.status : is_delivered ? SERVE_OK : SERVE_CLIENT_GONE;
    if (x->is_submitted) serve_engine_withdraw(&s->engine, &x->ticket);
    s->responses[status]++;
    if (status >= SERVE_BROKEN || (!s->app->quiet && (x->has_job || x->fault.status)))
        log_exchange(x, status);
    if (x->has_job) serve_job_release(&x->job);
    drop_body(x);
    gguf_buffer_free(&x->out);
    if (x->has_unread_body) connection_drain(x->connection);
    connection_end_request(x->connection);
    free(x);
}
