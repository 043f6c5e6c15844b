/* The text of a file or pipe, a block at a time, decompressed if it is gzip. */
#ifndef RUN_TEXT_DATA_STREAM_H
#define RUN_TEXT_DATA_STREAM_H

#include "libgguf/support/env.h"
#include "libgguf/support/str.h"

typedef struct data_stream data_stream;

/* Errors of a stream do not name the file. */
data_stream *data_stream_open(const char *path, gguf_env *env, gguf_error *err);
void data_stream_close(data_stream *stream); /* Accepts NULL. */

/* The file's size on disk; 0 for a pipe. */
uint64_t data_stream_size(const data_stream *stream);

/* Sets `*text` to what has not been taken: at least `least` bytes, unless the file ends before. It lasts
 * until the next call. */
bool data_stream_peek(data_stream *stream, size_t least, gguf_str *text, gguf_error *err);
void data_stream_take(data_stream *stream, size_t size);

#endif
