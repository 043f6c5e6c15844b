/* A checkpoint's tokenizer files, as GGUF keys. */
#ifndef CONVERT_HF_TOKENIZER_IMPORT_H
#define CONVERT_HF_TOKENIZER_IMPORT_H

#include "convert/hf/tokenizer/request.h"
#include "libgguf/keys.h"

/* Sets every tokenizer.* key: tokens, merges, special and stop tokens, and chat templates. */
bool hf_tokenizer_import(const hf_tokenizer_request *request, gguf_keys *keys, gguf_env *env,
                         gguf_error *err);

#endif
