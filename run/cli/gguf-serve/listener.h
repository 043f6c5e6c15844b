/* The socket that the server listens on. */
#ifndef RUN_CLI_GGUF_SERVE_LISTENER_H
#define RUN_CLI_GGUF_SERVE_LISTENER_H

#include "run/cli/gguf-serve/options.h"

typedef struct {
    int socket; /* Or -1. */
    bool is_loopback;
    char url[128];
} listener;

/* Refuses an address that other machines can reach, unless there is a key file. */
bool listener_open(listener *l, const options *o, gguf_error *err);
void listener_close(const listener *l);

typedef enum { NO_ADDRESS, LOOPBACK_ADDRESS, OTHER_ADDRESS } address_kind;

/* Of a text, which is an address only in the usual numeric forms. */
address_kind kind_of_address(const char *text);

#endif
