/* A checkpoint's tokenizer files, as GGUF keys. */
#ifndef CONVERT_HF_TOKENIZER_IMPORT_H
#define CONVERT_HF_TOKENIZER_IMPORT_H

#include "convert/json.h"
#include "libgguf/keys.h"

typedef struct {
    const char *folder;
    const cJSON *config;       /* config.json */
    const cJSON *generation;   /* generation_config.json, or NULL. */
    uint32_t embedding_rows;   /* The token list gets this length. */
    const char *pre_tokenizer; /* The user's choice, or NULL. */
    bool *suits_phi3_rule;     /* Gets whether llama.cpp does better if general.name mentions Phi-3. */
} hf_tokenizer_request;

/* Sets every tokenizer.* key: tokens, merges, special and stop tokens, and chat templates. */
bool hf_tokenizer_import(const hf_tokenizer_request *request, gguf_keys *keys, gguf_env *env,
                         gguf_error *err);

#endif
