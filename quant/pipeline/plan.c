#include <stdio.h>

#include "libgguf/arch/hparams.h"
#include "quant/pipeline/recipe.h"

static int in_file_order(const void *left, const void *right) {
    const gguf_tensor *a = left, *b = right;
    if (a->shard != b->shard) return a->shard < b->shard ? -1 : 1;
    int layers_apart = gguf_slot_of(a->name).layer - gguf_slot_of(b->name).layer;
    return layers_apart ? layers_apart : strcmp(a->name, b->name);
}

/* Sets numbers[layer] to what the layer becomes, or to GGUF_NO_LAYER, and `*layers` to how many are left. */
static bool renumber(const char *list, int *layers, int numbers[GGUF_MAX_LAYERS], gguf_error *err) {
    for (const char *at = list; *(at += strspn(at, ", "));) {
        char *end;
        long layer = strtol(at, &end, 10);
        if (end == at || layer < 0 || layer >= *layers)
            return gguf_fail(err, GGUF_ERR_ARGUMENT,
                             "--prune-layers takes layers from 0 to %d, such as 1,2,3, not \"%s\"",
                             *layers - 1, list);
        numbers[layer] = GGUF_NO_LAYER;
        at = end;
    }
    int kept = 0;
    for (int layer = 0; layer < *layers; layer++)
        if (numbers[layer] != GGUF_NO_LAYER) numbers[layer] = kept++;
    *layers = kept;
    return kept || gguf_fail(err, GGUF_ERR_ARGUMENT, "--prune-layers would leave no layer");
}

/* Some architectures have a setting for each layer. */
static bool prune_arrays(gguf_keys *keys, int layers, const int *numbers, gguf_error *err) {
    for (gguf_key *key = keys->items; key < keys->items + keys->count; key++) {
        if (!key->value.is_array || key->value.count != (size_t)layers ||
            !gguf_starts_with(key->name.data, gguf_arch_key(keys, "").text) ||
            gguf_ends_with(key->name.data, "dimension_sections"))
            continue;
        size_t size = gguf_kind_size(key->value.kind), kept = 0;
        char *items = gguf_arena_alloc(&keys->arena, key->value.count, size, err);
        if (!items) return false;
        for (size_t i = 0; i < key->value.count; i++)
            if (numbers[i] != GGUF_NO_LAYER)
                memcpy(items + kept++ * size, (const char *)key->value.items + i * size, size);
        key->value = (gguf_value){ key->value.kind, true, kept, items };
    }
    return true;
}

static bool prune(quant_plan *plan, const char *list, gguf_error *err) {
    gguf_plan *file = &plan->file;
    gguf_key_text key = gguf_arch_key(&file->keys, "block_count");
    int64_t before = gguf_keys_int(&file->keys, key.text, 0);
    if (before < 1 || before > GGUF_MAX_LAYERS)
        return gguf_fail(err, GGUF_ERR_FORMAT, "--prune-layers needs a sound %s", key.text);
    int numbers[GGUF_MAX_LAYERS] = { 0 }, layers = (int)before;
    if (!renumber(list, &layers, numbers, err) || !prune_arrays(&file->keys, (int)before, numbers, err))
        return false;
    gguf_keys_set_u32(&file->keys, key.text, (uint32_t)layers);

    size_t kept = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_tensor tensor = file->tensors[i];
        int layer = gguf_slot_of(tensor.name).layer;
        if (layer != GGUF_NO_LAYER && layer < before) {
            if (numbers[layer] == GGUF_NO_LAYER) continue;
            size_t size = strlen(tensor.name) + 1; /* The number cannot grow. */
            char *name = gguf_arena_alloc(&file->keys.arena, size, 1, err);
            if (!name) return false;
            snprintf(name, size, "blk.%d%s", numbers[layer], strchr(tensor.name + strlen("blk."), '.'));
            tensor.name = name;
        }
        plan->items[kept] = plan->items[i];
        file->tensors[kept++] = tensor;
    }
    file->tensor_count = kept;
    return true;
}

bool quant_plan_init(quant_plan *plan, const gguf_source *source, const char *pruned, bool keep_shards,
                     gguf_error *err) {
    *plan = (quant_plan){ .items = gguf_alloc(source->tensor_count, sizeof *plan->items, err),
                          .is_open = gguf_alloc(source->tensor_count, sizeof(bool), err) };
    gguf_plan *file = &plan->file;
    if (!plan->items || !plan->is_open || !gguf_plan_init(file, source, err)) return false;
    file->keep_shards = keep_shards;
    for (size_t i = 0; !keep_shards && i < file->tensor_count; i++) file->tensors[i].shard = 0;
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, in_file_order);
    for (size_t i = 0; i < file->tensor_count; i++)
        plan->items[i].from = gguf_source_tensor(source, file->tensors[i].name);
    return !pruned || prune(plan, pruned, err);
}

void quant_plan_free(quant_plan *plan) {
    gguf_plan_free(&plan->file);
    free(plan->items);
    free(plan->is_open);
}
