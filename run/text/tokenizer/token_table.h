/* The list of tokens, which every algorithm shares. */
#ifndef RUN_TEXT_TOKENIZER_TOKEN_TABLE_H
#define RUN_TEXT_TOKENIZER_TOKEN_TABLE_H

#include "libgguf/arch/vocabulary.h"

typedef struct {
    const gguf_str *texts; /* Borrowed from the keys. */
    uint8_t *types;        /* Each a gguf_token_type. */
    uint32_t count;        /* At most INT32_MAX. */
    gguf_strmap ids;       /* By text. */
} token_table;

/* Fills a zeroed table, which must be freed also after a failure. */
bool token_table_read(token_table *table, const gguf_keys *keys, gguf_error *err);
void token_table_free(token_table *table);

static inline bool token_is_added(const token_table *table, uint32_t id) {
    return gguf_token_type_is_added(table->types[id]);
}

/* The array of strings under `key`, which must be there. */
const gguf_value *tokenizer_key_strings(const gguf_keys *keys, const char *key, gguf_error *err);
/* These leave the result as it is if the key is absent. An id that has no token then becomes -1, which is a
 * failure if it is `needed`. */
bool tokenizer_key_flag(const gguf_keys *keys, const char *key, bool *flag, gguf_error *err);
bool tokenizer_key_id(const gguf_keys *keys, const char *key, const token_table *table, bool needed,
                      int32_t *id, gguf_error *err);
/* Fills `err` for a key that is absent or is not `wanted` ("a string"). */
void tokenizer_key_error(const gguf_keys *keys, const char *key, const char *wanted, gguf_error *err);
#define tokenizer_key_fail(...) (tokenizer_key_error(__VA_ARGS__), false)

#endif
