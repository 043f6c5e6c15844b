/* tokenizer.json, parsed in parts. As a tree, its merges alone would take ten times their text. */
#ifndef CONVERT_HF_TOKENIZER_FILE_H
#define CONVERT_HF_TOKENIZER_FILE_H

#include "convert/json.h"
#include "libgguf/support/memory.h"

typedef struct {
    cJSON *root;      /* Everything but the items of model.merges. */
    const char *path; /* Borrowed. */
    gguf_buffer text;
    size_t next, end; /* The items that are still to come, as offsets in the text. */
    cJSON *batch;
} hf_tokenizer_file;

/* The file must be closed also after a failure. */
bool hf_tokenizer_file_open(hf_tokenizer_file *file, const char *path, gguf_env *env, gguf_error *err);
void hf_tokenizer_file_close(hf_tokenizer_file *file);

/* `*list` gets the next items of model.merges, valid until the next call, or NULL after the last. */
bool hf_tokenizer_file_merges(hf_tokenizer_file *file, const cJSON **list, gguf_error *err);

#endif
