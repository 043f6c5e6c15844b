/* An earlier job may have written the same output in another number of files. Those have other names, so no
 * new file replaces them. */
#ifndef LIBGGUF_STALE_H
#define LIBGGUF_STALE_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"

/* Start from { 0 }. */
typedef struct {
    gguf_buffer paths; /* Each ends in a NUL. */
    mode_t access;     /* The permissions that they all have. */
} gguf_stale_files;

/* Finds them beside the output's first file. An input of the job is never among them. */
bool gguf_stale_find(gguf_stale_files *stale, const char *first_path, bool is_split, const gguf_env *env,
                     gguf_error *err);
/* Removes them if asked to, and notes those that stay. */
void gguf_stale_settle(const gguf_stale_files *stale, bool removes, const gguf_env *env);

#endif
