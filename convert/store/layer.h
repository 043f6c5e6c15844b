/* A store that lies on another. Some of its tensors are computed from those below, as they are read; the rest
 * show through. */
#ifndef CONVERT_STORE_LAYER_H
#define CONVERT_STORE_LAYER_H

#include "convert/store/store.h"

/* How a tensor is computed. An implementation has this as its first member. */
typedef struct hf_formula hf_formula;
struct hf_formula {
    /* Whole rows: blocks if the tensor is made of them, and otherwise floats, which the layer rounds to the
     * tensor's type. Thread-safe. */
    bool (*compute)(const hf_formula *self, uint64_t first_row, size_t rows, void *out, gguf_error *err);
};

/* An implementation has this as its first member, and keeps its formulas in the store's arena. */
typedef struct hf_layer hf_layer;
struct hf_layer {
    hf_store store;
    hf_store *below;
    bool *taken;                 /* For each tensor below: it does not show through. */
    const hf_formula **formulas; /* For the first tensors of the store. */
    size_t formula_capacity;
    void (*release)(hf_layer *self); /* Optional. Must accept a half-built layer. */
};

/* `size` zeroed bytes that begin with a layer. It owns `below` from now on, even if this fails. With
 * nothing below, it has only computed tensors, and needs no finish. */
void *hf_layer_create(size_t size, hf_store *below, void (*release)(hf_layer *), gguf_error *err);
/* Hides a tensor of the store below, and returns it. Accepts NULL. */
const hf_tensor *hf_layer_take(hf_layer *layer, const hf_tensor *tensor);
/* Adds a tensor with the name, path and shape of `like`. */
bool hf_layer_add(hf_layer *layer, hf_tensor like, gguf_dtype dtype, const hf_formula *formula,
                  gguf_error *err);
/* Adds the tensors that were not taken. Call it last. */
bool hf_layer_finish(hf_layer *layer, gguf_error *err);

#endif
