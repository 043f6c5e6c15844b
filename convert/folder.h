/* What a checkpoint's folder holds, and what it is called. */
#ifndef CONVERT_FOLDER_H
#define CONVERT_FOLDER_H

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* A dangling link counts, and so does a path that is too long, so that opening it gives the error. */
bool hf_folder_has(const char *folder, const char *name);
bool hf_folder_has_tokenizer(const char *folder);
/* Whether a name from an index or a config stays within the folder. Only the name counts: the file may be a
 * link to anywhere, as all are in the Hub's cache. */
bool hf_stays_inside(const char *name);

/* For a message: appends the first few names that match a shell pattern and are not in `except` (optional),
 * in order and with commas. A folder that cannot be listed has none. */
void hf_folder_list(const char *folder, const char *pattern, const gguf_strmap *except, gguf_buffer *out);

/* The folder's own name, or the repository's if it is a snapshot in the Hub's cache. Release with free(). */
char *hf_folder_name(const char *folder, gguf_error *err);

#endif
