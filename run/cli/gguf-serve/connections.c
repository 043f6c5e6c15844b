#include "run/cli/gguf-serve/connections.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "libgguf/support/platform.h"

struct connection {
    connection_list *list;
    int socket;
    double deadline; /* These are under the list's lock. */
    bool has_request, is_closed;
    connection *next;
};

/* Its thread wakes up, and ends. The socket stays open until it has been removed. */
static void close_connection(connection *c) {
    shutdown(c->socket, SHUT_RDWR);
    c->is_closed = true;
    c->list->count--;
}

static void close_earliest(connection_list *list) {
    connection *earliest = NULL;
    for (connection *c = list->first; c; c = c->next)
        if (!c->is_closed && c->deadline < (earliest ? earliest->deadline : INFINITY)) earliest = c;
    if (earliest) close_connection(earliest);
}

connection *connections_add(connection_list *list, int socket) {
    connection *c = malloc(sizeof *c);
    if (!c) return NULL;
    pthread_mutex_lock(&list->lock);
    if (list->count >= MOST_CONNECTIONS) close_earliest(list);
    *c = (connection){ list, socket, gguf_platform_seconds() + list->timeout, .next = list->first };
    list->first = c;
    list->count++;
    pthread_mutex_unlock(&list->lock);
    return c;
}

void connections_remove(connection_list *list, connection *c) {
    pthread_mutex_lock(&list->lock);
    connection **link = &list->first;
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    list->count -= !c->is_closed;
    pthread_mutex_unlock(&list->lock);
    free(c);
}

void connections_close_late(connection_list *list) {
    double now = gguf_platform_seconds();
    pthread_mutex_lock(&list->lock);
    for (connection *c = list->first; c; c = c->next)
        if (!c->is_closed && c->deadline < now) close_connection(c);
    pthread_mutex_unlock(&list->lock);
}

size_t connections_count_requests(connection_list *list) {
    size_t count = 0;
    pthread_mutex_lock(&list->lock);
    for (const connection *c = list->first; c; c = c->next) count += c->has_request;
    pthread_mutex_unlock(&list->lock);
    return count;
}

static void set_state(connection *c, bool has_request, double seconds) {
    pthread_mutex_lock(&c->list->lock);
    c->has_request = has_request;
    c->deadline = gguf_platform_seconds() + seconds;
    pthread_mutex_unlock(&c->list->lock);
}

void connection_end_request(connection *c) { set_state(c, false, c->list->timeout); }
void connection_work(connection *c) { set_state(c, true, INFINITY); }
void connection_wait(connection *c) { set_state(c, true, c->list->timeout); }

void connection_count_bytes(connection *c, size_t bytes) {
    enum { LEAST_RATE = 64 << 10 };
    pthread_mutex_lock(&c->list->lock);
    c->deadline = fmin(c->deadline + (double)bytes / LEAST_RATE, gguf_platform_seconds() + c->list->timeout);
    pthread_mutex_unlock(&c->list->lock);
}

/* The socket does not block. */
static bool is_end(ssize_t received) {
    return !received || (received < 0 && errno != EAGAIN && errno != EINTR);
}

bool connection_is_gone(const connection *c) { return is_end(recv(c->socket, &(char){ 0 }, 1, MSG_PEEK)); }

void connection_drain(connection *c) {
    enum { MOST_SECONDS = 5, MOST_PAUSE_MS = 1000 };
    char bytes[1 << 14];
    set_state(c, false, MOST_SECONDS);
    for (double end = gguf_platform_seconds() + MOST_SECONDS; gguf_platform_seconds() < end;)
        if (poll(&(struct pollfd){ c->socket, POLLIN }, 1, MOST_PAUSE_MS) <= 0 ||
            is_end(recv(c->socket, bytes, sizeof bytes, 0)))
            return;
}
