/* What a pickle says about one tensor. */
#ifndef CONVERT_TORCH_ENTRY_H
#define CONVERT_TORCH_ENTRY_H

#include "convert/torch/pickle.h"
#include "convert/torch/view.h"

/* Whether a dictionary of tensors may name that global. */
bool torch_allows(const char *global);

enum { TORCH_MAX_KEY = 100 };

/* A tensor as the pickle describes it. Its view has no storage yet. */
typedef struct {
    hf_tensor tensor;
    torch_view view;
    gguf_str key;             /* The storage's name. */
    const hf_element *stored; /* The storage's type. */
    uint64_t stored_count;    /* The elements that the storage claims to have. */
} torch_entry;

/* Reads the call that would rebuild a tensor. */
bool torch_entry_parse(const pickle_value *call, torch_entry *entry, gguf_error *err);

#endif
