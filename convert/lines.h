/* Text files that are made of lines, such as merges.txt, vocab.txt and chat templates. */
#ifndef CONVERT_LINES_H
#define CONVERT_LINES_H

#include "libgguf/support/str.h"
#include "libgguf/support/text.h"

/* As in Python, CRLF and CR become LF. */
void hf_lines_unify_ends(gguf_buffer *text);

/* Reads a file, and does that. `kind` says what it should be, such as "a chat template". `text` must be freed
 * also after a failure. */
bool hf_lines_read(const char *path, const char *kind, gguf_buffer *text, gguf_env *env, gguf_error *err);

#endif
