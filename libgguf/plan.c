#include "libgguf/plan.h"

#include <stdlib.h>

bool gguf_plan_init(gguf_plan *plan, const gguf_source *source, gguf_error *err) {
    *plan = (gguf_plan){ .tensor_count = source->tensor_count };
    plan->tensors = gguf_alloc(source->tensor_count, sizeof *plan->tensors, err);
    if (!plan->tensors) return false;
    for (size_t i = 0; i < source->tensor_count; i++) plan->tensors[i] = source->tensors[i];
    gguf_keys_borrow(&plan->keys, &source->keys);
    gguf_keys_remove_prefixed(&plan->keys, "general.alignment"); /* llama-quantize mishandles any other. */
    return gguf_keys_finish(&plan->keys, err);
}

void gguf_plan_free(gguf_plan *plan) {
    gguf_keys_free(&plan->keys);
    free(plan->tensors);
    *plan = (gguf_plan){ 0 };
}
