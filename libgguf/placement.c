#include "libgguf/placement.h"

#include <inttypes.h>

#include "libgguf/header.h"
#include "libgguf/split.h"

/* Refuses what our reader accepts, but llama.cpp does not. */
static bool check_plan(const gguf_plan *plan, gguf_error *err) {
    for (size_t i = 0; i < plan->keys.count; i++) {
        const gguf_key *key = &plan->keys.items[i];
        if (key->name.size && key->value.kind != GGUF_KIND_ARRAY) continue;
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "llama.cpp cannot load a file that has %s; convert the original checkpoint",
                       key->name.size ? "an array of arrays" : "a key with no name");
        return gguf_fail_in_key(err, key->name.data);
    }
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const gguf_tensor *tensor = &plan->tensors[i];
        if (!gguf_tensor_validate(tensor, err)) return false;
        if (strlen(tensor->name) <= GGUF_MAX_TENSOR_NAME && gguf_tensor_rows(tensor)) continue;
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "llama.cpp cannot load a tensor that has %s; convert the original checkpoint",
                       gguf_tensor_rows(tensor) ? "a name of more than 63 bytes" : "no rows");
        return gguf_fail_in_tensor(err, tensor->name);
    }
    return true;
}

/* The header of one file, holding tensors `first` to `end`. Only the first file has the model's keys. */
static bool encode_header(const gguf_placement *layout, size_t file, size_t first, size_t end,
                          gguf_buffer *out, gguf_error *err) {
    const gguf_job_part *part = &layout->plan->part;
    bool is_part_of_split = part->shard.count && layout->plan->keep_parts;
    gguf_keys keys = { 0 };
    if ((is_part_of_split ? part->shard.number : file) == 0)
        gguf_keys_borrow(&keys, &layout->plan->keys);
    else if (layout->alignment != GGUF_USUAL_ALIGNMENT)
        gguf_keys_set_u32(&keys, "general.alignment", layout->alignment);
    if (!layout->plan->edited_version) gguf_keys_remove_prefixed(&keys, "split.");
    if (layout->is_split) gguf_split_set_keys(&keys, file, layout->file_count, layout->plan->tensor_count, 0);
    if (is_part_of_split)
        gguf_split_set_keys(&keys, part->shard.number, part->shard.count, layout->plan->tensor_count,
                            part->job);
    if (part->shard.count) gguf_part_set_keys(&keys, part);
    gguf_header_encode(&keys, layout->plan->tensors + first, end - first, layout->alignment, out);
    bool ok = gguf_keys_finish(&keys, err) && gguf_buffer_finish(out, err);
    if (ok && layout->plan->edited_version)
        memcpy(out->data + strlen("GGUF"), &layout->plan->edited_version, sizeof(uint32_t));
    gguf_keys_free(&keys);
    return ok;
}

static bool measure_keys(const gguf_placement *layout, size_t file, uint64_t *bytes, gguf_error *err) {
    gguf_buffer header = { 0 };
    bool ok = encode_header(layout, file, 0, 0, &header, err);
    *bytes = header.size;
    gguf_buffer_free(&header);
    return ok;
}

/* Fills each file in turn. */
static bool divide_by_size(gguf_placement *layout, gguf_error *err) {
    uint64_t header, later_header, data = 0;
    if (!measure_keys(layout, 0, &header, err) || !measure_keys(layout, 1, &later_header, err)) return false;
    uint64_t limit = layout->plan->split_max_size, least = gguf_round_up(header, layout->alignment);
    for (size_t i = 0; i < layout->plan->tensor_count; i++) {
        uint64_t entry = gguf_header_entry_bytes(&layout->plan->tensors[i]);
        uint64_t bytes = gguf_round_up(gguf_tensor_bytes(&layout->plan->tensors[i]), layout->alignment);
        least = GGUF_MAX(least, gguf_round_up(later_header + entry, layout->alignment) + bytes);
        if (gguf_round_up(header + entry, layout->alignment) + data + bytes > limit) {
            layout->file_count++;
            header = later_header;
            data = 0;
        }
        header += entry;
        data += bytes;
        layout->places[i].file = (uint32_t)layout->file_count - 1;
    }
    return least <= limit ||
           gguf_fail(
               err, GGUF_ERR_ARGUMENT,
               "neither a tensor nor the keys can span files, so --split-max-size must be at least %" PRIu64
               " bytes",
               least);
}

static bool measure_as_one_file(const gguf_placement *layout, uint64_t *bytes, gguf_error *err) {
    uint64_t header, data = 0;
    if (!measure_keys(layout, 0, &header, err)) return false;
    for (size_t i = 0; i < layout->plan->tensor_count; i++) {
        header += gguf_header_entry_bytes(&layout->plan->tensors[i]);
        data += gguf_round_up(gguf_tensor_bytes(&layout->plan->tensors[i]), layout->alignment);
    }
    *bytes = gguf_round_up(header, layout->alignment) + data;
    return true;
}

static bool divide(gguf_placement *layout, gguf_error *err) {
    const gguf_plan *plan = layout->plan;
    layout->file_count = 1;
    if (plan->part.shard.count) return true;
    uint64_t whole = 0;
    if (plan->split_max_size && !measure_as_one_file(layout, &whole, err)) return false;
    layout->is_split = plan->split_max_size ? whole > plan->split_max_size : plan->keep_parts;
    if (!layout->is_split) return true;
    if (plan->split_max_size && !divide_by_size(layout, err)) return false;
    for (size_t i = 0; !plan->split_max_size && i < plan->tensor_count; i++) {
        layout->file_count += plan->tensors[i].part != (i ? plan->tensors[i - 1].part : 0);
        layout->places[i].file = (uint32_t)layout->file_count - 1;
    }
    return layout->file_count <= UINT16_MAX ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "a model cannot have %zu parts; raise --split-max-size",
                     layout->file_count);
}

void gguf_placement_free(gguf_placement *layout) {
    for (size_t i = 0; layout->files && i < layout->file_count; i++)
        gguf_buffer_free(&layout->files[i].header);
    free(layout->files);
    free(layout->places);
}

bool gguf_placement_init(gguf_placement *layout, const gguf_plan *plan, gguf_error *err) {
    *layout = (gguf_placement){ .plan = plan };
    if (!gguf_keys_finish(&plan->keys, err) || (!plan->edited_version && !check_plan(plan, err)) ||
        !gguf_header_alignment(&plan->keys, &layout->alignment, err))
        return false;
    if (!(layout->places = gguf_alloc(plan->tensor_count, sizeof *layout->places, err)) ||
        !divide(layout, err))
        return false;
    if (!(layout->files = gguf_alloc(layout->file_count, sizeof *layout->files, err))) return false;
    size_t end = 0;
    while (end < plan->tensor_count && !gguf_plan_writes(plan, end)) end++;
    for (size_t number = 0, first = end; number < layout->file_count; number++, first = end) {
        gguf_placed_file *file = &layout->files[number];
        while (end < plan->tensor_count && layout->places[end].file == number && gguf_plan_writes(plan, end))
            end++;
        if (!encode_header(layout, number, first, end, &file->header, err)) return false;
        file->keys_end = file->header.size;
        file->size = gguf_round_up(file->header.size, layout->alignment);
        for (size_t i = first; i < end; i++) {
            layout->places[i].offset = file->size;
            file->keys_end -= gguf_header_entry_bytes(&plan->tensors[i]);
            file->size += gguf_round_up(gguf_tensor_bytes(&plan->tensors[i]), layout->alignment);
        }
    }
    return true;
}
