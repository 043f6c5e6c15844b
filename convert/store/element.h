/* The types of the numbers in a checkpoint, and what each kind of file calls them. */
#ifndef CONVERT_STORE_ELEMENT_H
#define CONVERT_STORE_ELEMENT_H

#include <stddef.h>

#include "libgguf/dtype.h"

typedef enum {
    HF_F32,
    HF_F16,
    HF_BF16,
    HF_F8_E4M3,
    HF_F8_E5M2,
    HF_F8_E8M0,
    HF_I8,
    HF_U8,
    HF_I32,
    HF_I64,
    HF_OTHER, /* Only its size is known. */
} hf_number;

typedef struct {
    const char *name; /* As safetensors spells it. */
    unsigned bits;
    hf_number number;
    const char *torch_dtype, *torch_storage; /* Names in the module torch, or NULL. */
} hf_element;

/* These give NULL if no type has that name. */
const hf_element *hf_element_named(const char *name);
const hf_element *hf_element_in_torch(const char *dtype_or_storage);

/* Whether a GGUF tensor can have the same type and hold weights: F32, F16 and BF16. */
bool hf_element_is_float(const hf_element *element, gguf_dtype *dtype);
/* `number` is not HF_OTHER. `in` needs no alignment. */
void hf_element_decode(hf_number number, const void *in, float *out, size_t count);

#endif
