/* The built-in texts, both model-written: see texts/README.md. */
#ifndef IMATRIX_TEXTS_H
#define IMATRIX_TEXTS_H

#include "run/chunks.h"

typedef enum { TEXT_CALIBRATION, TEXT_VERIFICATION } builtin_text;

/* Sets text->text and text->name from the file at `path`, which `storage` then holds, or from a built-in text
 * if `path` is NULL. */
bool text_load(const char *path, builtin_text fallback, run_text *text, gguf_buffer *storage, gguf_env *env,
               gguf_error *err);

#endif
