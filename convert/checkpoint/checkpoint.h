/* A Hugging Face folder as a source. */
#ifndef CONVERT_CHECKPOINT_CHECKPOINT_H
#define CONVERT_CHECKPOINT_CHECKPOINT_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

typedef struct {
    const char *folder;
    const char *path;          /* What the user called the model: the folder, or an address. */
    const char *name;          /* For general.name. */
    const char *pre_tokenizer; /* The user's choice, or NULL. */
    bool unrounded;            /* See model_options. */
    char *const *adapters;     /* The folders of those to merge, in order. */
    size_t adapter_count;
} hf_checkpoint_request;

gguf_source *hf_checkpoint_open(const hf_checkpoint_request *request, gguf_env *env, gguf_error *err);

#endif
