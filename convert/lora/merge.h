/* A checkpoint's tensors with an adapter merged in, row by row as they are read. Merged tensors are F32. */
#ifndef CONVERT_LORA_MERGE_H
#define CONVERT_LORA_MERGE_H

#include "convert/lora/adapter.h"

typedef struct {
    const gguf_arch *arch;
    bool is_tied; /* The head is the embedding. Cleared if the adapter parts them. */
} lora_base;

/* Takes ownership of `store` and `adapter`, even if it fails. */
hf_store *lora_merge(hf_store *store, lora_adapter *adapter, lora_base *base, gguf_error *err);

#endif
