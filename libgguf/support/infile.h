/* Input files, read by pread: the resident size stays flat, and a file that changes gives an error. */
#ifndef LIBGGUF_SUPPORT_INFILE_H
#define LIBGGUF_SUPPORT_INFILE_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"

/* Gets the bytes of a file that is not on this machine. */
typedef struct gguf_fetcher gguf_fetcher;
struct gguf_fetcher {
    bool (*read)(gguf_fetcher *self, uint64_t offset, void *out, size_t size, gguf_error *err);
};

typedef struct {
    char *path; /* NULL while closed, so { 0 } is safe to close. */
    int fd;
    uint64_t size;
    gguf_fetcher *fetcher; /* Borrowed, for one thread. If not NULL, it stands in for `fd`, which is -1. */
    bool is_watched; /* It must keep its size and this time. Not so for files that we write ourselves. */
    uint64_t write_time;
} gguf_infile;

/* Opens a regular file, and records it in `env` as an input. */
bool gguf_infile_open(gguf_infile *file, const char *path, gguf_env *env, gguf_error *err);
void gguf_infile_close(gguf_infile *file);
/* Reads all `size` bytes or fails. Thread-safe. */
bool gguf_infile_read(const gguf_infile *file, uint64_t offset, void *out, size_t size, gguf_error *err);
/* Fails if it was cut or written to since it was opened: what was read may then be part old and part new.
 * Each read ends with this. */
bool gguf_infile_check_unchanged(const gguf_infile *file, gguf_error *err);

/* Whether some input is being read over the network, where each row costs a request. */
bool gguf_inputs_are_remote(const gguf_env *env);

/* Appends a whole file or pipe of at most `limit` bytes to `out`, and records it as an input. */
bool gguf_read_whole(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env, gguf_error *err);

/* What a file that begins with these bytes really is, and what to do about it: "a Git LFS pointer ...".
 * NULL if it is nothing familiar. 64 bytes are enough. */
const char *gguf_identify_bytes(const void *head, size_t size);
/* The same, but only for archives and documents: what a text may come in. */
const char *gguf_identify_packing(const void *head, size_t size);
/* Fills `err` to say that `file` is not `wanted` ("a GGUF file"), and what it is if that can be told. */
void gguf_error_set_foreign(gguf_error *err, const gguf_infile *file, const char *wanted);

#endif
