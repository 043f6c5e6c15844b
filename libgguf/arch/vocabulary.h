/* Facts about GGUF tokenizers that the converter, the runner and the checks share. */
#ifndef LIBGGUF_ARCH_VOCABULARY_H
#define LIBGGUF_ARCH_VOCABULARY_H

#include "libgguf/keys.h"

/* The values in tokenizer.ggml.token_type. */
typedef enum {
    GGUF_TOKEN_NORMAL = 1,
    GGUF_TOKEN_UNKNOWN,
    GGUF_TOKEN_CONTROL,      /* Matched in text only when special tokens are parsed. */
    GGUF_TOKEN_USER_DEFINED, /* Always matched in text. */
    GGUF_TOKEN_UNUSED,
    GGUF_TOKEN_BYTE,
} gguf_token_type;

#endif
