/* From bytes to text. The encoding is the one named, else what a byte order mark says, else UTF-8. The mark
 * is dropped, CR is kept, and bytes that do not decode are refused. */
#ifndef LIBGGUF_SUPPORT_TEXT_H
#define LIBGGUF_SUPPORT_TEXT_H

#include <iconv.h>

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

#define GGUF_MAX_TEXT_BYTES (1024 * GGUF_MIB)
#define GGUF_MAX_SETTINGS_BYTES (256 * GGUF_MIB)

/* Fills the empty buffer `out` with a file or pipe that the user named, as valid UTF-8. env->encoding
 * applies. On failure `out` stays empty. */
bool gguf_text_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err);
/* For the files that come with a model, such as its config: env->encoding does not apply, and the limit is
 * lower. */
bool gguf_settings_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err);
/* The same for bytes in memory, which `name` stands for in messages. */
bool gguf_text_decode(const char *name, const char *bytes, size_t size, gguf_buffer *out, gguf_error *err);

/* For a text that comes in blocks. Set the first two members, and zero the rest. */
typedef struct {
    bool is_user_file; /* The user named the file, so messages may suggest --encoding. */
    const char *encoding;
    bool is_open;
    iconv_t converter;
    uint64_t offset;
} gguf_decoder;

/* Appends the text of `bytes`, and leaves there the start of a character that the next block must complete.
 * The first block has 4096 bytes, or all. */
bool gguf_decode(gguf_decoder *decoder, gguf_str *bytes, bool is_last, gguf_buffer *out, gguf_error *err);
void gguf_decoder_close(gguf_decoder *decoder);

/* For bytes that the user cannot correct, such as a model's reply or a path in a key: appends them with
 * U+FFFD for what is not UTF-8. */
void gguf_text_append_lossy(gguf_buffer *out, gguf_str bytes);
/* The same for bytes that come in pieces. Returns how many it took: all but a character at the end that the
 * next piece may complete. */
size_t gguf_text_append_whole(gguf_buffer *out, gguf_str piece);

#endif
