/* The arithmetic of one merged tensor. */
#ifndef CONVERT_LORA_FORMULA_H
#define CONVERT_LORA_FORMULA_H

#include "convert/lora/adapter.h"
#include "convert/store/overlay.h"

typedef struct {
    hf_formula formula;
    const hf_store *start_store, *adapter;
    const hf_tensor *start; /* The base's tensor, or its replacement. */
    lora_change change;
    /* Where `start` lies in the stack of experts that the factors are for, if it is only a part of that. */
    uint64_t first_expert, first_row;
    const float *column_factors; /* For DoRA where the outputs are columns. */
} lora_formula;

/* Sets `formula` and `column_factors` from the rest, whose shapes have been checked. */
bool lora_formula_finish(lora_formula *m, gguf_arena *arena, gguf_error *err);

#endif
