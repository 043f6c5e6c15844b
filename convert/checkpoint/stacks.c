#include "convert/checkpoint/stacks.h"

#include <stdio.h>

#include "convert/store/overlay.h"

#define FIRST_GATE "0.gate_proj.weight"

typedef struct {
    hf_formula formula;
    const hf_store *store;
    const hf_tensor **parts; /* All of one shape, in the order of their rows. */
    bool gives_blocks;
} stack;

static bool read_rows(const hf_formula *formula, uint64_t first_row, size_t rows, void *out,
                      gguf_error *err) {
    const stack *s = (const stack *)formula;
    uint64_t height = s->parts[0]->shape[0], columns = s->parts[0]->shape[1], end = first_row + rows;
    char *next = out;
    for (uint64_t row = first_row, count; row < end; row += count) {
        const hf_tensor *part = s->parts[row / height];
        count = GGUF_MIN(end - row, height - row % height);
        uint64_t first = row % height * columns;
        size_t values = (size_t)(count * columns);
        if (s->gives_blocks ? !s->store->ops->read(s->store, part, first, values, next, err)
                            : !hf_store_read_floats(s->store, part, first, values, (void *)next, err))
            return false;
        next += s->gives_blocks ? hf_tensor_bytes(part, values) : values * sizeof(float);
    }
    return true;
}

static hf_new_name part_name(const hf_tensor *first_gate, size_t expert, const char *matrix) {
    char ending[64];
    snprintf(ending, sizeof ending, "%zu.%s.weight", expert, matrix);
    return hf_renamed(first_gate->name, FIRST_GATE, ending);
}

static bool check_part(const hf_tensor *part, const hf_tensor *first, const char *name, gguf_error *err) {
    if (!part)
        gguf_error_set(err, GGUF_ERR_FORMAT, "it is missing from the experts; download the weights again");
    else if (!part->is_readable)
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "its type is %s; " HF_USE_THE_ORIGINAL, part->type_name);
    else if (part->rank != 2 || !hf_tensor_values(part) || !hf_tensor_same_shape(part, first))
        gguf_error_set(
            err, GGUF_ERR_FORMAT,
            "its shape is %s, but the experts must be matrices of one shape; download the weights again",
            hf_tensor_shape(part).text);
    else
        return true;
    return gguf_fail_in_tensor(err, name);
}

/* `matrices` are those of one expert that the stack `name` holds; the second may be NULL. */
static bool add_stack(hf_overlay *overlay, const hf_tensor *first_gate, size_t experts, const char *name,
                      const char *const matrices[2], gguf_error *err) {
    size_t each = matrices[1] ? 2 : 1;
    stack *s = gguf_arena_alloc(&overlay->store.arena, 1, sizeof *s, err);
    const hf_tensor **parts =
        s ? gguf_arena_alloc(&overlay->store.arena, experts * each, sizeof(void *), err) : NULL;
    if (!parts) return false;
    gguf_dtype dtype = GGUF_F32;
    for (size_t i = 0; i < experts * each; i++) {
        hf_new_name part = part_name(first_gate, i / each, matrices[i % each]);
        parts[i] = hf_overlay_take(overlay, hf_store_find(overlay->below, part.text));
        if (!check_part(parts[i], parts[0], part.text, err)) return false;
        dtype = !i || parts[i]->dtype == dtype ? parts[i]->dtype : GGUF_F32;
    }
    *s = (stack){ { read_rows }, overlay->below, parts, gguf_dtype_is_quantized(dtype) };
    hf_new_name whole = hf_renamed(first_gate->name, FIRST_GATE, name);
    hf_tensor like = { .name = whole.text,
                       .path = first_gate->path,
                       .rank = 3,
                       .shape = { experts, each * parts[0]->shape[0], parts[0]->shape[1] } };
    return hf_overlay_add(overlay, like, dtype, &s->formula, err);
}

static bool add_stacks(hf_overlay *overlay, const hf_tensor *first_gate, gguf_error *err) {
    size_t experts = 1;
    while (hf_store_find(overlay->below, part_name(first_gate, experts, "gate_proj").text)) experts++;
    return add_stack(overlay, first_gate, experts, "gate_up_proj", (const char *[]){ "gate_proj", "up_proj" },
                     err) &&
           add_stack(overlay, first_gate, experts, "down_proj", (const char *[]){ "down_proj", NULL }, err);
}

hf_store *hf_stack_experts(hf_store *apart, gguf_error *err) {
    hf_overlay *overlay = hf_overlay_create(sizeof *overlay, apart, NULL, err);
    if (!overlay) return NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < apart->count; i++)
        if (gguf_ends_with(apart->tensors[i].name, ".experts." FIRST_GATE))
            ok = add_stacks(overlay, &apart->tensors[i], err);
    if (ok && hf_overlay_finish(overlay, err)) return &overlay->store;
    hf_store_close(&overlay->store);
    return NULL;
}
