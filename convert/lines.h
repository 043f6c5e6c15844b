/* The tokenizer's files of plain text: merges.txt, vocab.txt and chat templates. */
#ifndef CONVERT_LINES_H
#define CONVERT_LINES_H

#include "libgguf/support/str.h"
#include "libgguf/support/text.h"

/* As in Python, CRLF and CR become LF. `kind` says what the file should be, such as "a chat template". `text`
 * must be freed also after a failure. */
bool hf_lines_read(const char *path, const char *kind, gguf_buffer *text, gguf_env *env, gguf_error *err);

#endif
