/* A function that can fail returns false or NULL, and fills the caller's gguf_error. */
#ifndef LIBGGUF_ERROR_H
#define LIBGGUF_ERROR_H

#include <stdbool.h>
#include <stddef.h>

#define GGUF_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef enum {
    GGUF_OK,
    GGUF_ERR_IO,          /* The system or the network refused. */
    GGUF_ERR_FORMAT,      /* An input is damaged, or is not what it should be. */
    GGUF_ERR_UNSUPPORTED, /* An input is valid, but needs something that we or GGUF lack. */
    GGUF_ERR_ARGUMENT,    /* The request makes no sense. */
    GGUF_ERR_MEMORY,
} gguf_status;

typedef struct {
    gguf_status status;
    char file[1024], key[128], tensor[128]; /* Where; empty if unknown. Copied, never borrowed. */
    char what[1024];                        /* The cause, then the remedy. */
} gguf_error;

/* Starts a new error, with no place yet. */
void gguf_error_set(gguf_error *err, gguf_status status, const char *format, ...) GGUF_PRINTF(3);
/* "cannot ACTION: REASON", from an errno value. */
void gguf_error_set_errno(gguf_error *err, int number, const char *path, const char *action);

/* Callers add what they know on the way out. The innermost place wins. */
void gguf_error_set_file(gguf_error *err, const char *path);
void gguf_error_set_key(gguf_error *err, const char *key);
void gguf_error_set_tensor(gguf_error *err, const char *name);

/* The calls above as expressions with the value false, for `return gguf_fail(...)`. */
#define gguf_fail(...) (gguf_error_set(__VA_ARGS__), false)
#define gguf_fail_errno(...) (gguf_error_set_errno(__VA_ARGS__), false)
#define gguf_fail_memory(err) gguf_fail(err, GGUF_ERR_MEMORY, "out of memory")
#define gguf_fail_in_file(err, path) (gguf_error_set_file(err, path), false)
#define gguf_fail_in_key(err, key) (gguf_error_set_key(err, key), false)
#define gguf_fail_in_tensor(err, name) (gguf_error_set_tensor(err, name), false)

#endif
