#include "run/text/tokenizer/token_table.h"

#include <stdio.h>

void tokenizer_key_error(const gguf_keys *keys, const char *key, const char *wanted, gguf_error *err) {
    gguf_error_set(err, GGUF_ERR_FORMAT, "%s %s; convert the checkpoint again, or fix the key with gguf-edit",
                   gguf_keys_find(keys, key) ? "it must be" : "it is missing, and the tokenizer needs",
                   wanted);
    gguf_error_set_key(err, key);
}

const gguf_value *tokenizer_key_strings(const gguf_keys *keys, const char *key, gguf_error *err) {
    const gguf_value *value = gguf_keys_array(keys, key, GGUF_KIND_STRING);
    if (value && value->count <= INT32_MAX) return value;
    tokenizer_key_error(keys, key, "an array of strings", err);
    return NULL;
}

bool tokenizer_key_flag(const gguf_keys *keys, const char *key, bool *flag, gguf_error *err) {
    const gguf_value *value = gguf_keys_find(keys, key);
    if (value && (value->is_array || value->kind != GGUF_KIND_BOOL))
        return tokenizer_key_fail(keys, key, "a bool", err);
    *flag = gguf_keys_bool(keys, key, *flag);
    return true;
}

bool tokenizer_key_id(const gguf_keys *keys, const char *key, const token_table *table, bool needed,
                      int32_t *id, gguf_error *err) {
    bool is_set = gguf_keys_find(keys, key) != NULL;
    int64_t number = is_set ? gguf_keys_int(keys, key, -1) : *id;
    *id = number >= 0 && number < table->count ? (int32_t)number : -1;
    if (*id >= 0 || (!needed && !is_set)) return true;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a token id below %u", table->count);
    return tokenizer_key_fail(keys, key, wanted, err);
}

static bool read_types(token_table *table, const gguf_keys *keys, gguf_error *err) {
    static const char key[] = "tokenizer.ggml.token_type";
    const gguf_value *value = gguf_keys_find(keys, key);
    if (value && (!value->is_array || value->count != table->count))
        return tokenizer_key_fail(keys, key, "an array with one type for each token", err);
    if (!(table->types = gguf_alloc(table->count, 1, err))) return false;
    for (uint32_t id = 0; id < table->count; id++) {
        int64_t type = GGUF_TOKEN_NORMAL;
        if (value && (!gguf_value_int(value, id, &type) || type < 0 || type > GGUF_TOKEN_BYTE))
            return tokenizer_key_fail(keys, key, "an array of token types, which are integers up to 6", err);
        table->types[id] = type ? (uint8_t)type : GGUF_TOKEN_UNUSED; /* 0 is "undefined" in llama.cpp. */
    }
    return true;
}

static bool index_texts(token_table *table, gguf_error *err) {
    for (uint32_t id = 0, earlier; id < table->count; id++) {
        if (!table->texts[id].size) continue;
        if (!gguf_strmap_add(&table->ids, table->texts[id], id, &earlier, err)) return false;
        if (earlier != GGUF_STRMAP_NONE)
            return gguf_fail(err, GGUF_ERR_FORMAT,
                             "tokens %u and %u are duplicates, both \"%.60s\"; convert the checkpoint again",
                             earlier, id, table->texts[id].data);
    }
    return true;
}

bool token_table_read(token_table *table, const gguf_keys *keys, gguf_error *err) {
    static const char key[] = "tokenizer.ggml.tokens";
    const gguf_value *tokens = tokenizer_key_strings(keys, key, err);
    if (!tokens) return false;
    table->texts = tokens->items;
    table->count = (uint32_t)tokens->count;
    return read_types(table, keys, err) && (index_texts(table, err) || gguf_fail_in_key(err, key));
}

void token_table_free(token_table *table) {
    free(table->types);
    gguf_strmap_free(&table->ids);
}
