/* The open connections, and their deadlines. A connection has one whenever the server is waiting for its
 * client: to send a request, or to read a response. So no client can hold one by sending a byte now and then.
 */
#ifndef RUN_CLI_GGUF_SERVE_CONNECTIONS_H
#define RUN_CLI_GGUF_SERVE_CONNECTIONS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum { MOST_CONNECTIONS = 512 };

typedef struct connection connection;

/* Start from the first two members. */
typedef struct {
    pthread_mutex_t lock;
    double timeout;
    connection *first;
    size_t count;
} connection_list;

/* Past the limit, the connection with the earliest deadline makes way. NULL if there is no memory. */
connection *connections_add(connection_list *list, int socket);
void connections_remove(connection_list *list, connection *c);
void connections_close_late(connection_list *list);
size_t connections_count_requests(connection_list *list);

/* A request lasts from its headers to the end of its response. Meanwhile the server waits for the client,
 * which starts a timeout, or works, which lifts it. */
void connection_wait(connection *c);
void connection_work(connection *c);
void connection_end_request(connection *c);
/* A body must keep up 64 KiB a second, but for one timeout. */
void connection_count_bytes(connection *c, size_t bytes);

/* Whether the client has closed its side. */
bool connection_is_gone(const connection *c);
/* Reads what the client is still sending, for a moment. Closing with unread bytes would reset the connection,
 * and the client would lose the response. */
void connection_drain(connection *c);

#endif
