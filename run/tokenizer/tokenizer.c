#include "run/tokenizer/tokenizer.h"

#include <stdio.h>

#include "run/tokenizer/added.h"
#include "run/tokenizer/algorithm.h"

static const tokenizer_algorithm *const algorithms[] = { &tokenizer_byte_level_bpe };

static const char *const stop_keys[] = { "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                         "tokenizer.ggml.eom_token_id" };

struct tokenizer {
    const tokenizer_algorithm *algorithm;
    void *state;
    token_table table;
    added_finder *added;
    int32_t bos, eos; /* -1 for none. */
    bool adds_bos, adds_eos;
    uint32_t stops[GGUF_MAX_SPELLED_STOPS + GGUF_COUNT_OF(stop_keys)];
    size_t stop_count;
};

bool token_list_append(token_list *list, int32_t id, gguf_error *err) {
    if (list->count == list->capacity) {
        int32_t *ids = gguf_grow(list->ids, &list->capacity, list->count + 1, sizeof id, err);
        if (!ids) return false;
        list->ids = ids;
    }
    list->ids[list->count++] = id;
    return true;
}

static const char *explain_model(const char *model) {
    if (strcmp(model, "llama") == 0) return " (SentencePiece)";
    if (strcmp(model, "bert") == 0) return " (WordPiece)";
    return strcmp(model, "t5") == 0 ? " (Unigram)" : "";
}

static bool choose_algorithm(tokenizer *tok, const gguf_keys *keys, gguf_error *err) {
    static const char key[] = "tokenizer.ggml.model";
    const char *model = gguf_keys_text(keys, key, NULL);
    if (!model) return tokenizer_key_fail(keys, key, "the name of an algorithm, such as \"gpt2\"", err);
    for (size_t i = 0; i < GGUF_COUNT_OF(algorithms); i++)
        if (strcmp(model, algorithms[i]->model) == 0) tok->algorithm = algorithms[i];
    if (tok->algorithm) return true;
    gguf_error_set(
        err, GGUF_ERR_UNSUPPORTED,
        "the tokenizer \"%.60s\"%s is not supported, only byte-level BPE (\"gpt2\"); use llama.cpp "
        "to run this model",
        model, explain_model(model));
    return gguf_fail_in_key(err, key);
}

/* Leaves `*flag` as it is if the key is absent. */
static bool read_flag(const gguf_keys *keys, const char *key, bool *flag, gguf_error *err) {
    const gguf_value *value = gguf_keys_find(keys, key);
    if (value && (value->is_array || value->kind != GGUF_KIND_BOOL))
        return tokenizer_key_fail(keys, key, "a bool", err);
    *flag = gguf_keys_bool(keys, key, *flag);
    return true;
}

/* An absent key gives -1, not llama.cpp's default of 11, which is an ordinary token in most vocabularies. */
static bool read_id(const tokenizer *tok, const gguf_keys *keys, const char *key, bool needed, int32_t *id,
                    gguf_error *err) {
    int64_t number = gguf_keys_int(keys, key, -1);
    *id = number >= 0 && number < tok->table.count ? (int32_t)number : -1;
    if (*id >= 0 || (!needed && !gguf_keys_find(keys, key))) return true;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a token id below %u", tok->table.count);
    return tokenizer_key_fail(keys, key, wanted, err);
}

static bool read_special_tokens(tokenizer *tok, const gguf_keys *keys, gguf_error *err) {
    if (!read_flag(keys, "tokenizer.ggml.add_bos_token", &tok->adds_bos, err) ||
        !read_flag(keys, "tokenizer.ggml.add_eos_token", &tok->adds_eos, err) ||
        !read_id(tok, keys, "tokenizer.ggml.bos_token_id", tok->adds_bos, &tok->bos, err) ||
        !read_id(tok, keys, "tokenizer.ggml.eos_token_id", tok->adds_eos, &tok->eos, err))
        return false;
    tok->stop_count = gguf_spelled_stops(&tok->table.ids, tok->stops);
    for (size_t i = 0; i < GGUF_COUNT_OF(stop_keys); i++) {
        int32_t id;
        if (!read_id(tok, keys, stop_keys[i], false, &id, err)) return false;
        if (id >= 0) tok->stops[tok->stop_count++] = (uint32_t)id;
    }
    return true;
}

tokenizer *tokenizer_open(const gguf_source *source, gguf_error *err) {
    const gguf_keys *keys = &source->keys;
    tokenizer *tok = gguf_alloc(1, sizeof *tok, err);
    if (!tok || !choose_algorithm(tok, keys, err) || !token_table_read(&tok->table, keys, err)) goto fail;
    if (!(tok->state = tok->algorithm->open(keys, &tok->table, &tok->adds_bos, err))) goto fail;
    if (!(tok->added = added_finder_create(&tok->table, err))) goto fail;
    if (read_special_tokens(tok, keys, err)) return tok;
fail:
    gguf_error_set_file(err, source->path);
    tokenizer_close(tok);
    return NULL;
}

void tokenizer_close(tokenizer *tok) {
    if (!tok) return;
    if (tok->algorithm) tok->algorithm->close(tok->state);
    added_finder_free(tok->added);
    token_table_free(&tok->table);
    free(tok);
}

static bool encode_span(const tokenizer *tok, gguf_str text, size_t start, size_t end, token_list *out,
                        gguf_error *err) {
    return start == end ||
           tok->algorithm->encode(tok->state, (gguf_str){ text.data + start, end - start }, out, err);
}

/* As in the tokenizers library, the leftmost and longest added token wins, and a control token that is not
 * to be parsed still hides those that start inside it. */
static bool encode_text(const tokenizer *tok, gguf_str text, bool parse_special, token_list *out,
                        gguf_error *err) {
    token_list found = { 0 }; /* Offset and id by turns, from the end of the text. */
    bool ok = true;
    for (added_cursor at = { .offset = text.size }; ok && added_finder_previous(tok->added, text, &at);)
        ok = token_list_append(&found, (int32_t)at.offset, err) &&
             token_list_append(&found, (int32_t)at.id, err);
    size_t encoded = 0, matched = 0;
    for (size_t i = found.count; ok && i >= 2; i -= 2) {
        size_t offset = (size_t)found.ids[i - 2];
        int32_t id = found.ids[i - 1];
        if (offset < matched) continue;
        matched = offset + tok->table.texts[id].size;
        if (!parse_special && tok->table.types[id] != GGUF_TOKEN_USER_DEFINED) continue;
        ok = encode_span(tok, text, encoded, offset, out, err) && token_list_append(out, id, err);
        encoded = matched;
    }
    free(found.ids);
    return ok && encode_span(tok, text, encoded, text.size, out, err);
}

bool tokenizer_encode(const tokenizer *tok, gguf_str text, unsigned flags, token_list *out, gguf_error *err) {
    if (text.size > INT32_MAX)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "the text has 2 GiB or more; use a part of it");
    size_t valid = text.size ? gguf_utf8_valid_prefix(text.data, text.size) : 0;
    if (valid < text.size)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the text is not UTF-8 at byte offset %zu; convert it to UTF-8", valid);
    if (flags & TOKENIZER_ADD_BOS && tok->adds_bos && !token_list_append(out, tok->bos, err)) return false;
    if (!encode_text(tok, text, flags & TOKENIZER_PARSE_SPECIAL, out, err)) return false;
    return !(flags & TOKENIZER_ADD_EOS && tok->adds_eos) || token_list_append(out, tok->eos, err);
}

void tokenizer_decode(const tokenizer *tok, int32_t id, gguf_buffer *out) {
    if ((uint32_t)id >= tok->table.count) return; /* An embedding may have more rows than there are tokens. */
    gguf_str text = tok->table.texts[id];
    switch (tok->table.types[id]) {
    case GGUF_TOKEN_USER_DEFINED: gguf_buffer_append(out, text.data, text.size); break;
    case GGUF_TOKEN_NORMAL:
    case GGUF_TOKEN_BYTE: tok->algorithm->decode(text, out); break;
    default: break;
    }
}

int32_t tokenizer_added_bos(const tokenizer *tok) { return tok->adds_bos ? tok->bos : -1; }

int32_t tokenizer_bos(const tokenizer *tok) { return tok->bos; }

bool tokenizer_is_stop(const tokenizer *tok, int32_t id) {
    for (size_t i = 0; i < tok->stop_count; i++)
        if (tok->stops[i] == (uint32_t)id) return true;
    return false;
}

gguf_str tokenizer_find_marker(const tokenizer *tok, gguf_str text) {
    gguf_str first = { 0 };
    for (added_cursor at = { .offset = text.size }; added_finder_previous(tok->added, text, &at);)
        if (tok->table.types[at.id] != GGUF_TOKEN_USER_DEFINED) first = tok->table.texts[at.id];
    return first;
}
