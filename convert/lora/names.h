/* What the name of an adapter's tensor says. */
#ifndef CONVERT_LORA_NAMES_H
#define CONVERT_LORA_NAMES_H

#include "convert/lora/adapter.h"

typedef struct {
    const char *ending, *target_ending; /* After the module's name. */
    lora_part part;
    bool is_embedding, is_copy;
} lora_spelling;

typedef struct {
    hf_new_name plain;   /* As PEFT would save it, without its prefix. */
    hf_new_name adapter; /* The adapter's own name, such as "default", which a raw state dict has in it. */
    const lora_spelling *spelling;
} lora_name;

lora_name lora_name_of(const char *saved);
/* Without the wrappers of a training run, and with "language_model." at most once in a row. */
hf_new_name lora_unwrapped(const char *name);
/* Whether a plain name is of something that has no bearing on the model's output. */
bool lora_is_leftover(const char *plain);

#endif
