#include "convert/zeros.h"

#include "libgguf/arch/role.h"
#include "quant/kernels/values.h"

/* It nearly always stops at the first block. */
static void look_for_weight(atomic_bool *found, gguf_dtype dtype, const char *data, size_t count) {
    enum { STEP = 256 }; /* Whole blocks of any type. */
    float values[STEP];
    for (size_t at = 0; at < count && !*found; at += STEP) {
        size_t step = GGUF_MIN(STEP, count - at);
        bool has_weight = false;
        quant_decode(dtype, data + gguf_dtype_bytes(dtype, at), values, step);
        for (size_t i = 0; i < step; i++) has_weight |= values[i] != 0;
        if (has_weight) *found = true;
    }
}

void zeros_see_read(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count) {
    if (!watch->is_seen) watch->is_seen = true;
    look_for_weight(&watch->has_read_weight, dtype, data, count);
}

void zeros_see_written(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count) {
    if (watch->has_read_weight) look_for_weight(&watch->has_written_weight, dtype, data, count);
}

void zeros_note(const zero_watch *watches, const gguf_plan *plan, const gguf_source *source,
                const gguf_env *env) {
    const char *first_empty = NULL;
    size_t empty = 0;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const gguf_tensor *to = &plan->tensors[i];
        if (!watches[i].is_seen || watches[i].has_written_weight) continue;
        if (watches[i].has_read_weight)
            gguf_note(env, "the values of %s are too small for %s, and all became zero; bf16 would hold them",
                      to->name, gguf_dtype_name(to->dtype));
        else if (gguf_tensor_is_quantizable(to) && !empty++)
            first_empty = to->name;
    }
    if (empty)
        gguf_note(
            env, "%s holds only zeros, as do %zu more matrices; check that %s was copied or downloaded whole",
            first_empty, empty - 1, source->path);
}
