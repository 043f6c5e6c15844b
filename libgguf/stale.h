/* An earlier job may have written the same output in another number of files. Those have other names, so no
 * new file replaces them. The user did not name them, so they are never removed. */
#ifndef LIBGGUF_STALE_H
#define LIBGGUF_STALE_H

#include "libgguf/support/env.h"

/* Start from { 0 }. */
typedef struct {
    size_t count;
    char *example; /* The path of one. Release with free(). */
    mode_t access; /* The permission bits that they have in common. */
} gguf_stale_files;

/* Finds them beside the output's first file. An input of the job is never among them. */
bool gguf_stale_find(gguf_stale_files *stale, const char *first_path, bool is_split, const gguf_env *env,
                     gguf_error *err);
void gguf_stale_note(const gguf_stale_files *stale, const gguf_env *env);

#endif
