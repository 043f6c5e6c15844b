/* An overlay is a store on top of another, as for dequantizing or merging an adapter. Some of its tensors are
 * computed from those below, as they are read; the rest pass through. */
#ifndef CONVERT_STORE_OVERLAY_H
#define CONVERT_STORE_OVERLAY_H

#include "convert/store/store.h"

/* How a tensor is computed. An implementation has this as its first member. */
typedef struct hf_formula hf_formula;
struct hf_formula {
    /* Whole rows: blocks if the tensor is made of them, and otherwise floats, which the overlay rounds to the
     * tensor's type. Thread-safe. */
    bool (*compute)(const hf_formula *self, uint64_t first_row, size_t rows, void *out, gguf_error *err);
};

/* An implementation has this as its first member, and keeps its formulas in the store's arena. */
typedef struct hf_overlay hf_overlay;
struct hf_overlay {
    hf_store store;
    hf_store *below;
    size_t *taken;               /* For each tensor below: if it is hidden, 1 + the formula that reads it. */
    const hf_formula **formulas; /* For the first tensors of the store. */
    size_t formula_capacity;
    void (*release)(hf_overlay *self); /* Optional. Must accept a half-built overlay. */
};

/* `size` zeroed bytes that begin with an overlay. It owns `below` from now on, even if this fails. If `below`
 * is NULL, it has only computed tensors, and needs no hf_overlay_finish(). */
void *hf_overlay_create(size_t size, hf_store *below, void (*release)(hf_overlay *), gguf_error *err);
/* Hides a tensor of the store below, which the next one added is to read, and returns it. Accepts NULL. */
const hf_tensor *hf_overlay_take(hf_overlay *overlay, const hf_tensor *tensor);
/* Adds a tensor with the name, path and shape of `like`. */
bool hf_overlay_add(hf_overlay *overlay, hf_tensor like, gguf_dtype dtype, const hf_formula *formula,
                    gguf_error *err);
/* Adds a tensor of the store below, under any name. No computed one may follow. */
bool hf_overlay_pass(hf_overlay *overlay, const hf_tensor *tensor, const char *name, gguf_error *err);
/* Adds the tensors that were not taken. Call it last. */
bool hf_overlay_finish(hf_overlay *overlay, gguf_error *err);

#endif
