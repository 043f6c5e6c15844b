#include "convert/torch/view.h"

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
static const hf_element *parse_storage(const pickle_value *storage, gguf_str *key) {
    const pickle_value *id = storage->argument;
    if (storage->kind != PICKLE_PERSISTENT || id->kind != PICKLE_LIST || id->count < 5 ||
        !pickle_is(id->items[0], PICKLE_TEXT, "storage") || id->items[2]->kind != PICKLE_TEXT ||
        id->items[2]->text.size > TORCH_LONGEST_KEY || (id->count > 5 && id->items[5]->kind != PICKLE_OTHER))
        return NULL;
    *key = id->items[2]->text;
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
    entry->stored = parse_storage(arguments[0], &entry->key);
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

bool torch_view_check(const torch_view *view, const hf_tensor *tensor, gguf_error *err) {
    uint64_t room = view->storage->size / hf_tensor_bytes(tensor, 1), last = view->offset;
    if (!hf_tensor_values(tensor)) return true;
    bool fits = last < room;
    for (uint32_t i = 0; fits && i < tensor->rank; i++) {
        fits = !view->strides[i] || tensor->shape[i] - 1 <= (room - 1 - last) / view->strides[i];
        last += (tensor->shape[i] - 1) * view->strides[i];
    }
    return fits || gguf_fail(err, GGUF_ERR_FORMAT, "it reaches past the end of its storage" ARCHIVE_DAMAGED);
}

/* Where value number `index` lies in the storage. */
static uint64_t place_of(const torch_view *view, const hf_tensor *tensor, uint64_t index) {
    uint64_t place = view->offset;
    for (uint32_t i = tensor->rank; i-- > 0; index /= tensor->shape[i])
        place += index % tensor->shape[i] * view->strides[i];
    return place;
}

/* How many values lie side by side, in order, wherever the view is cut at a multiple of that. */
static uint64_t run_length(const torch_view *view, const hf_tensor *tensor) {
    uint64_t run = 1;
    for (uint32_t i = tensor->rank; i-- > 0 && (view->strides[i] == run || tensor->shape[i] == 1);)
        run *= tensor->shape[i];
    return run;
}

/* Copies `count` values that are `stride` apart in the storage to places `out_stride` apart. */
static bool gather(const torch_view *view, size_t size, uint64_t place, uint64_t stride, size_t count,
                   char *out, size_t out_stride, gguf_error *err) {
    char span[1 << 13];
    size_t step = stride ? (size_t)((sizeof span / size - 1) / stride) + 1 : count;
    for (size_t done = 0; done < count; done += step) {
        size_t values = GGUF_MIN(step, count - done);
        if (!archive_read(view->archive, view->storage, (place + done * stride) * size, span,
                          (size_t)((values - 1) * stride + 1) * size, err))
            return false;
        for (size_t i = 0; i < values; i++)
            memcpy(out + (done + i) * out_stride * size, span + i * stride * size, size);
    }
    return true;
}

bool torch_view_read(const torch_view *view, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                     gguf_error *err) {
    size_t size = (size_t)hf_tensor_bytes(tensor, 1);
    uint32_t rank = tensor->rank;
    uint64_t run = run_length(view, tensor), columns = hf_tensor_columns(tensor);
    uint64_t height = rank > 1 ? tensor->shape[rank - 2] : 1;
    uint64_t across = rank ? view->strides[rank - 1] : 1, down = rank > 1 ? view->strides[rank - 2] : 0;
    bool ok = true;
    for (uint64_t at = first, end = first + count, done; ok && at < end; at += done) {
        uint64_t place = place_of(view, tensor, at);
        uint64_t rows = at % columns ? 0 : GGUF_MIN((end - at) / columns, height - at / columns % height);
        char *target = (char *)out + (at - first) * size;
        if (run >= columns) {
            done = GGUF_MIN(run - at % run, end - at);
            ok = archive_read(view->archive, view->storage, place * size, target, (size_t)done * size, err);
        } else if (rows > 1 && down < across) { /* Stored by column, so read by column. */
            done = rows * columns;
            for (size_t i = 0; ok && i < columns; i++)
                ok = gather(view, size, place + i * across, down, (size_t)rows, target + i * size,
                            (size_t)columns, err);
        } else {
            done = GGUF_MIN(columns - at % columns, end - at);
            ok = gather(view, size, place, across, (size_t)done, target, 1, err);
        }
    }
    return ok;
}
