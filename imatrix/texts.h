/* The built-in texts, both model-written: see texts/README.md. */
#ifndef IMATRIX_TEXTS_H
#define IMATRIX_TEXTS_H

#include "libgguf/support/sha.h"
#include "run/chunks.h"

typedef enum { TEXT_CALIBRATION, TEXT_VERIFICATION } builtin_text;

typedef struct {
    const char *const *files; /* With none, the built-in text is taken. */
    size_t file_count;
    const char *field;   /* The member of a record that holds its text, or NULL. */
    size_t length, most; /* As in run_text. */
    bool parse_special;
} text_request;

/* Of the text as it was decoded and rendered. */
typedef struct {
    gguf_sha_text sha256;
    uint64_t bytes;
} text_identity;

/* Reads the text and cuts it. `identity` may be NULL. */
bool text_chunks(const text_request *request, builtin_text purpose, const run_model *model,
                 run_chunks *chunks, text_identity *identity, gguf_env *env, gguf_error *err);

/* Sets text->text and text->name from the file at `path`, which `storage` then holds, or from a built-in text
 * if `path` is NULL. */
bool text_load(const char *path, builtin_text fallback, run_text *text, gguf_buffer *storage, gguf_env *env,
               gguf_error *err);

#endif
