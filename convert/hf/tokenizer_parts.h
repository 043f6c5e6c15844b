/* The steps of hf_tokenizer_import(), a file each, and the state that they share. */
#ifndef CONVERT_HF_TOKENIZER_PARTS_H
#define CONVERT_HF_TOKENIZER_PARTS_H

#include "convert/hf/tokenizer.h"
#include "convert/hf/tokenizer_file.h"
#include "libgguf/arch/vocabulary.h"

#define HF_NO_TOKEN GGUF_STRMAP_NONE

typedef struct {
    const hf_tokenizer_request *request;
    gguf_keys *keys;
    gguf_env *env;
    gguf_error *err;
    const cJSON *settings; /* tokenizer_config.json, or NULL. */

    /* The tokens, copied out of the JSON tree so that it can go. Until hf_tokens_write(), a NUL is still
     * JSON_NUL, and a row that has no token has no text. */
    uint32_t rows;
    gguf_str *texts;
    int32_t *types;
    gguf_strmap ids; /* By text. An added token that has no row is here too. */
    gguf_str *merges;
    size_t merge_count, merge_capacity;
    gguf_arena arena;
} hf_tokenizer;

/* Names a file of the checkpoint as the place of the error. */
void hf_tokenizer_blame(const hf_tokenizer *tok, const char *file);
#define hf_tokenizer_fail(tok, file, ...)                                                                    \
    (gguf_error_set((tok)->err, __VA_ARGS__), hf_tokenizer_blame(tok, file), false)
/* For a part of tokenizer.json that the tokenizers library would not load either. */
#define hf_tokenizer_damaged(tok, format, ...)                                                               \
    gguf_fail((tok)->err, GGUF_ERR_FORMAT,                                                                   \
              format "; download the file again, or save it anew with transformers", __VA_ARGS__)

/* The first item of an array or object. NULL for anything else. */
static inline const cJSON *hf_first_item(const cJSON *list) { return list ? list->child : NULL; }

/* These read tokenizer.json, which need not outlive the call. */
bool hf_pre_tokenizer_import(hf_tokenizer *tok, const cJSON *root);
bool hf_tokens_read(hf_tokenizer *tok, const cJSON *root);
bool hf_merges_read(hf_tokenizer *tok, hf_tokenizer_file *file);

bool hf_merges_write(hf_tokenizer *tok);
bool hf_special_tokens_import(hf_tokenizer *tok, const cJSON *post_processor);
/* Comes last, because it gives names to the empty rows. */
bool hf_tokens_write(hf_tokenizer *tok);

bool hf_chat_templates_import(hf_tokenizer *tok);

#endif
