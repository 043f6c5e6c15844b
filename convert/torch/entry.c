#include "convert/torch/entry.h"

#define REBUILD "torch._utils._rebuild_"
#define UNTYPED "torch.storage.UntypedStorage"

static const hf_element *element_named(const char *global) {
    if (strcmp(global, UNTYPED) == 0) return hf_element_named("U8");
    return gguf_starts_with(global, "torch.") ? hf_element_in_torch(global + strlen("torch.")) : NULL;
}

bool torch_allows(const char *global) {
    static const char *const functions[] = { "collections.OrderedDict", REBUILD "tensor",
                                             REBUILD "tensor_v2",       REBUILD "tensor_v3",
                                             REBUILD "parameter",       REBUILD "parameter_with_state" };
    for (size_t i = 0; i < GGUF_COUNT_OF(functions); i++)
        if (strcmp(functions[i], global) == 0) return true;
    return element_named(global) != NULL;
}

static const hf_element *element_of(const pickle_value *value) {
    return value->kind == PICKLE_GLOBAL ? element_named(value->text.data) : NULL;
}

static bool parse_size(const pickle_value *value, uint64_t *size) {
    *size = (uint64_t)value->integer;
    return value->kind == PICKLE_INTEGER && *size <= HF_MAX_VALUES;
}

static bool parse_sizes(const pickle_value *list, uint32_t rank, uint64_t *sizes) {
    bool ok = list->kind == PICKLE_LIST && list->count == rank;
    for (uint32_t i = 0; ok && i < rank; i++) ok = parse_size(list->items[i], &sizes[i]);
    return ok;
}

/* ("storage", class, key, device, count), and in the older format a view of another storage, or None. */
static const hf_element *parse_storage(const pickle_value *storage, torch_entry *entry) {
    const pickle_value *id = storage->argument;
    if (storage->kind != PICKLE_PERSISTENT || id->kind != PICKLE_LIST || id->count < 5 ||
        !pickle_is(id->items[0], PICKLE_TEXT, "storage") || id->items[2]->kind != PICKLE_TEXT ||
        id->items[2]->text.size > TORCH_MAX_KEY || (id->count > 5 && id->items[5]->kind != PICKLE_OTHER))
        return NULL;
    entry->key = id->items[2]->text;
    entry->stored_count = (uint64_t)id->items[4]->integer;
    return element_of(id->items[1]);
}

static bool is_call(const pickle_value *value, const char *start, size_t least_arguments) {
    return value->kind == PICKLE_CALL && gguf_starts_with(value->text.data, start) &&
           value->argument->count >= least_arguments;
}

/* The arguments are storage, offset, shape, strides, requires_grad, hooks, then for v3 the type, and last any
 * flags for lazy negation. */
bool torch_entry_parse(const pickle_value *call, torch_entry *entry, gguf_error *err) {
    hf_tensor *tensor = &entry->tensor;
    torch_view *view = &entry->view;
    if (is_call(call, REBUILD "parameter", 1)) call = call->argument->items[0];
    if (!is_call(call, REBUILD "tensor", 4))
        return gguf_fail(
            err, GGUF_ERR_UNSUPPORTED,
            "it is no tensor, so the file is not the model's state_dict() alone; save just that");
    pickle_value *const *arguments = call->argument->items;
    size_t count = call->argument->count, flags = is_call(call, REBUILD "tensor_v3", 7) ? 7 : 6;
    entry->stored = parse_storage(arguments[0], entry);
    const hf_element *element = flags == 7 ? element_of(arguments[6]) : entry->stored;
    tensor->rank = (uint32_t)GGUF_MIN(arguments[2]->count, HF_MAX_RANK);
    if (!entry->stored || !element || !parse_size(arguments[1], &view->offset) ||
        !parse_sizes(arguments[2], tensor->rank, tensor->shape) ||
        !parse_sizes(arguments[3], tensor->rank, view->strides))
        return gguf_fail(err, GGUF_ERR_FORMAT, "its storage, shape or strides are invalid" ARCHIVE_DAMAGED);
    if (count > flags && arguments[flags]->count)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "it is a lazily negated or conjugated view; save the model as safetensors");
    hf_tensor_set_element(tensor, element);
    return hf_tensor_is_possible(tensor) ||
           gguf_fail(err, GGUF_ERR_FORMAT, "its shape is impossibly large" ARCHIVE_DAMAGED);
}
