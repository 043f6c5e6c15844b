#include "libgguf/arch/prune.h"
#include "libgguf/arch/role.h"
#include "quant/pipeline/plan/recipe.h"

static int in_file_order(const void *left, const void *right) {
    const gguf_tensor *a = left, *b = right;
    if (a->part != b->part) return a->part < b->part ? -1 : 1;
    int layers_apart = gguf_slot_of(a->name).layer - gguf_slot_of(b->name).layer;
    return layers_apart ? layers_apart : strcmp(a->name, b->name);
}

bool quant_plan_init(quant_plan *plan, const gguf_source *source, const char *pruned, bool keep_parts,
                     gguf_error *err) {
    *plan = (quant_plan){ .items = gguf_alloc(source->tensor_count, sizeof *plan->items, err),
                          .layers = gguf_alloc(source->tensor_count, sizeof(int), err),
                          .is_open = gguf_alloc(source->tensor_count, sizeof(bool), err) };
    gguf_plan *file = &plan->file;
    if (!plan->items || !plan->layers || !plan->is_open || !gguf_plan_init(file, source, err)) return false;
    file->keep_parts = keep_parts;
    for (size_t i = 0; !keep_parts && i < file->tensor_count; i++) file->tensors[i].part = 0;
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, in_file_order);
    const gguf_tensor **origins = gguf_alloc(file->tensor_count, sizeof(gguf_tensor *), err);
    if (!origins) return false;
    for (size_t i = 0; i < file->tensor_count; i++)
        origins[i] = gguf_source_tensor(source, file->tensors[i].name);
    bool ok = !pruned || gguf_plan_prune(file, pruned, origins, err);
    for (size_t i = 0; ok && i < file->tensor_count; i++) {
        plan->items[i].from = origins[i];
        plan->layers[i] = gguf_slot_of(file->tensors[i].name).layer;
    }
    free(origins);
    return ok || gguf_fail_in_file(err, source->path);
}

void quant_plan_free(quant_plan *plan) {
    gguf_plan_free(&plan->file);
    free(plan->items);
    free(plan->layers);
    free(plan->is_open);
}

uint64_t quant_plan_values(const quant_plan *plan) {
    uint64_t values = 0;
    for (size_t i = 0; i < plan->file.tensor_count; i++) values += gguf_tensor_values(&plan->file.tensors[i]);
    return values;
}
