#include "run/text/tokenizer/merge_table.h"

bool merge_table_init(merge_table *table, size_t count, gguf_error *err) {
    table->results = gguf_alloc(count + 1, sizeof *table->results, err);
    return table->results && pair_map_init(&table->ranks, count, err);
}

void merge_table_free(merge_table *table) {
    free(table->ranks.slots);
    free(table->results);
}

void merge_table_set(merge_table *table, uint32_t index, uint32_t left, uint32_t right, uint32_t result) {
    pair_map_set(&table->ranks, left, right, index + 1);
    table->results[index + 1] = (int32_t)result;
}

merge_rule merge_table_find(const void *rules, const int32_t *ids, uint32_t left, uint32_t right,
                            uint32_t end) {
    (void)end;
    const merge_table *table = rules;
    uint32_t rank = pair_map_get(&table->ranks, (uint32_t)ids[left], (uint32_t)ids[right]);
    return (merge_rule){ rank, table->results[rank] };
}

static bool add_merge(merge_table *table, const gguf_strmap *ids, uint32_t index, gguf_str merge,
                      gguf_buffer *joined, gguf_error *err) {
    const char *space = merge.size ? memchr(merge.data + 1, ' ', merge.size - 1) : NULL;
    if (!space)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "merge %u, \"%.60s\", is not two tokens and a space; convert the checkpoint again",
                         index, merge.data);
    gguf_str left = { merge.data, (size_t)(space - merge.data) };
    gguf_str right = { space + 1, merge.size - left.size - 1 };
    uint32_t left_id = gguf_strmap_find(ids, left), right_id = gguf_strmap_find(ids, right);
    if (left_id == GGUF_STRMAP_NONE || right_id == GGUF_STRMAP_NONE) return true; /* It can never apply. */
    joined->size = 0;
    gguf_buffer_append(joined, left.data, left.size);
    gguf_buffer_append(joined, right.data, right.size);
    if (!gguf_buffer_finish(joined, err)) return false;
    uint32_t result = gguf_strmap_find(ids, (gguf_str){ joined->data, joined->size });
    if (result == GGUF_STRMAP_NONE)
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "merge %u, \"%.60s\", makes a token that is not listed; convert the checkpoint again", index,
            merge.data);
    merge_table_set(table, index, left_id, right_id, result);
    return true;
}

bool merge_table_read(merge_table *table, const gguf_keys *keys, const token_table *tokens, gguf_error *err) {
    static const char key[] = "tokenizer.ggml.merges";
    const gguf_value *merges = tokenizer_key_strings(keys, key, err);
    if (!merges) return false;
    gguf_buffer joined = { 0 };
    bool ok = merge_table_init(table, merges->count, err);
    for (uint32_t i = 0; ok && i < merges->count; i++)
        ok = add_merge(table, &tokens->ids, i, ((const gguf_str *)merges->items)[i], &joined, err);
    gguf_buffer_free(&joined);
    return ok || gguf_fail_in_key(err, key);
}
