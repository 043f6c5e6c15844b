/* GET requests through libcurl. It is loaded on first use, so that local work neither needs it nor waits for
 * its dozens of libraries. */
#ifndef CONVERT_HUB_HTTP_H
#define CONVERT_HUB_HTTP_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"

typedef struct http_client http_client;

/* `token` may be NULL. It goes only to the scheme, host and port of the URL `home`. A transfer ends after
 * `timeout` seconds of silence. `listener` is optional, and is told of long waits. */
http_client *http_open(const char *home, const char *token, long timeout, gguf_listener *listener,
                       gguf_error *err);
void http_close(http_client *client); /* Accepts NULL. */

typedef struct {
    uint64_t offset; /* Asks for the bytes from here on. The server may send all of them anyway. */
    /* Gets a successful answer's body, piece by piece; `position` is where the piece lies in the whole. */
    bool (*receive)(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err);
    void *context;
    uint64_t length; /* If not 0, asks for no more bytes than this. */
} http_request;

typedef struct {
    long status;          /* 0 if there was no answer. */
    bool transient;       /* The failure is the network's or the server's, so another try may work. */
    long wait;            /* The seconds that the server asks for before another try, or -1. */
    uint64_t whole_size;  /* Of the file, whatever part was sent; 0 if unknown. */
    char error_code[64];  /* The header X-Error-Code. */
    char next_page[4096]; /* The URL in a Link header with rel="next", or empty. */
} http_response;

/* Follows redirects. Fails unless the status is 200 or 206 and the whole body arrives. */
bool http_get(http_client *client, const char *url, const http_request *request, http_response *response,
              gguf_error *err);

/* The answer to the last request, if the server or the network made that fail; otherwise NULL. */
const http_response *http_last_failure(const http_client *client);

/* After the `failures`th failure in a row, waits and returns true if another try is in order. */
bool http_wait_to_retry(const http_client *client, const http_response *response, unsigned failures);

/* Appends `text` percent-encoded, but for the characters in `keep`. */
void http_append_encoded(gguf_buffer *url, const char *text, const char *keep);

#endif
