/* Why a request is not answered, in the terms of OpenAI's API. */
#ifndef RUN_SERVE_FAULT_H
#define RUN_SERVE_FAULT_H

#include "libgguf/support/memory.h"

enum {
    SERVE_OK = 200,
    SERVE_BAD_REQUEST = 400,
    SERVE_UNAUTHORIZED = 401,
    SERVE_FORBIDDEN = 403,
    SERVE_NOT_FOUND = 404,
    SERVE_WRONG_METHOD = 405,
    SERVE_TOO_LARGE = 413,
    SERVE_TOO_MANY = 429,
    SERVE_CLIENT_GONE = 499, /* Only in the log, as nginx has it. */
    SERVE_BROKEN = 500,
    SERVE_UNAVAILABLE = 503,
};

/* Start from { 0 }. The first fault stays, so a caller may go on reading a request and check once. */
typedef struct {
    unsigned status;          /* 0 if there is none. */
    const char *param, *code; /* Constants, or NULL. */
    char message[1024];
} serve_fault;

/* All four return false. */
bool serve_fail(serve_fault *fault, unsigned status, const char *code, const char *param, const char *format,
                ...) GGUF_PRINTF(5);
#define serve_refuse(fault, param, ...) serve_fail(fault, SERVE_BAD_REQUEST, NULL, param, __VA_ARGS__)
/* For an error that the parameter has caused, unless it is a lack of memory. Its file is not told. */
bool serve_blame(serve_fault *fault, const char *param, const gguf_error *err);
/* For one that is the server's own. */
bool serve_break(serve_fault *fault, const gguf_error *err);

/* Appends a line of JSON. */
void serve_fault_write(const serve_fault *fault, gguf_buffer *out);

#endif
