/* Text files as people save them. */
#ifndef LIBGGUF_SUPPORT_TEXT_H
#define LIBGGUF_SUPPORT_TEXT_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

#define GGUF_MAX_TEXT_BYTES (1024 * GGUF_MIB)
#define GGUF_MAX_SETTINGS_BYTES (256 * GGUF_MIB)

/* Fills the empty buffer `out` with a file or pipe as valid UTF-8. A byte order mark is skipped, UTF-16 with
 * such a mark is decoded, and CR is kept. Invalid bytes become U+FFFD, with a note. On failure `out` stays
 * empty. */
bool gguf_text_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err);
/* The same with a lower limit, for the files that come with a model: its config, its tokenizer, its card. */
bool gguf_settings_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err);

/* The same for bytes in memory, which `name` stands for in messages. */
bool gguf_text_decode(const char *name, const char *bytes, size_t size, gguf_buffer *out, const gguf_env *env,
                      gguf_error *err);

/* Appends text that comes in pieces, with U+FFFD for invalid bytes. Returns how many bytes it took: all but a
 * character at the end that the next piece may complete. */
size_t gguf_text_append_whole(gguf_buffer *out, gguf_str piece);

#endif
