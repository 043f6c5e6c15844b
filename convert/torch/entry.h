/* What a pickle says about one tensor. */
#ifndef CONVERT_TORCH_ENTRY_H
#define CONVERT_TORCH_ENTRY_H

#include "convert/torch/pickle.h"
#include "convert/torch/view.h"

/* Whether a dictionary of tensors may name that global. */
bool torch_allows(const char *global);

enum { TORCH_LONGEST_KEY = 100 };

/* A tensor as the pickle describes it. Its view has no storage yet. */
typedef struct {
    hf_tensor tensor;
    torch_view view;
    gguf_str key;             /* Of the storage, */
    const hf_element *stored; /* its type, */
    uint64_t stored_count;    /* and how many of those it says it has. */
} torch_entry;

/* Reads the call that would rebuild a tensor. */
bool torch_entry_parse(const pickle_value *call, torch_entry *entry, gguf_error *err);

#endif
