/* Input files, read by pread: the resident size stays flat, and a file that changes gives an error. */
#ifndef LIBGGUF_SUPPORT_INFILE_H
#define LIBGGUF_SUPPORT_INFILE_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"

typedef struct gguf_filter gguf_filter;

typedef struct {
    char *path; /* NULL while closed, so { 0 } is safe to close. */
    int fd;     /* -1 if the file is not on this machine. */
    uint64_t size;
    gguf_filter *filter; /* Owned; or NULL. */
    bool is_watched;     /* Its size and write_time must not change. False for our own outputs. */
    uint64_t write_time;
} gguf_infile;

/* Replaces the reads of a file, to check its bytes or to fetch them from elsewhere. */
struct gguf_filter {
    bool (*read)(gguf_filter *self, const gguf_infile *file, uint64_t offset, void *out, size_t size,
                 gguf_error *err);
    /* Whether a mapping of `fd` would have the right bytes. NULL means never. */
    bool (*may_map)(gguf_filter *self, const gguf_infile *file);
    void (*release)(gguf_filter *self);
};

/* Opens the files of a job that need a filter. They must be closed before its gguf_env is released. */
struct gguf_provider {
    /* Whether the file is one of those. It need not exist on this machine. */
    bool (*has)(gguf_provider *self, const char *path);
    /* The caller closes `file` after a failure. */
    bool (*open)(gguf_provider *self, gguf_infile *file, const char *path, gguf_env *env, gguf_error *err);
    bool (*is_remote)(const gguf_provider *self);
};

/* Opens a regular file, and records it in `env` as an input. */
bool gguf_infile_open(gguf_infile *file, const char *path, gguf_env *env, gguf_error *err);
void gguf_infile_close(gguf_infile *file);
/* Reads all `size` bytes or fails. Thread-safe. */
bool gguf_infile_read(const gguf_infile *file, uint64_t offset, void *out, size_t size, gguf_error *err);
/* A hint that the range will be read later. Thread-safe. */
void gguf_infile_read_ahead(const gguf_infile *file, uint64_t offset, uint64_t size);
/* For providers and filters themselves: opening and reading that bypass both. */
bool gguf_infile_open_directly(gguf_infile *file, const char *path, gguf_env *env, gguf_error *err);
bool gguf_infile_read_directly(const gguf_infile *file, uint64_t offset, void *out, size_t size,
                               gguf_error *err);
/* Fails if it was cut or written to since it was opened: what was read may then be part old and part new.
 * Each read ends with this. */
bool gguf_infile_check_unchanged(const gguf_infile *file, gguf_error *err);

bool gguf_is_folder(const char *path); /* Or a link to one. */
/* Whether the job's provider would open that path. */
bool gguf_input_is_provided(const char *path, const gguf_env *env);
/* Whether some input is being read over the network, where each row costs a request. */
bool gguf_inputs_are_remote(const gguf_env *env);

/* Appends a whole file or pipe of at most `limit` bytes to `out`, and records it as an input. */
bool gguf_read_whole(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env, gguf_error *err);

/* What a file that begins with these bytes really is, and what to do about it: "a Git LFS pointer ...".
 * NULL if it is nothing familiar. 64 bytes are enough. */
const char *gguf_identify_bytes(const void *head, size_t size);
/* The same, but only for the archives and documents that may contain a text. */
const char *gguf_identify_container(const void *head, size_t size);
/* Fills `err` to say that `file` is not `wanted` ("a GGUF file"), and what it is if that can be told. */
void gguf_error_set_foreign(gguf_error *err, const gguf_infile *file, const char *wanted);

#endif
