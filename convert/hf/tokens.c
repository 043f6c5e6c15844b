/* The list of tokens: one for each row of the embedding, each with a type and a text of its own. */
#include <stdio.h>

#include "convert/hf/tokenizer_parts.h"

static const char *const match_flags[] = { "lstrip", "rstrip", "single_word" };

/* Tokens that deserve the same note, which is given once. */
typedef struct {
    size_t count;
    const char *first;
    uint32_t first_id;
} tally;

static void count_in(tally *group, const char *text, uint32_t id) {
    if (!group->count++) *group = (tally){ 1, text, id };
}

static void report(const hf_tokenizer *tok, const tally *group, const char *kind, const char *fate) {
    if (!group->count) return;
    char others[48] = "";
    if (group->count > 1) snprintf(others, sizeof others, " and %zu more", group->count - 1);
    gguf_note(tok->env, "%s %u (\"%.60s\")%s: %s", kind, group->first_id, group->first, others, fate);
}

typedef struct {
    hf_tokenizer *tok;
    uint32_t next_id;   /* What the tokenizers library gives the next new token. */
    gguf_strmap no_row; /* The added tokens past the last row. */
    tally dropped, renumbered, contradicted, flagged[GGUF_COUNT_OF(match_flags)];
} token_reader;

static bool read_id(const cJSON *item, uint32_t *id) {
    int64_t number;
    if (!json_integer(item, &number) || number < 0 || number >= INT32_MAX) return false;
    *id = (uint32_t)number;
    return true;
}

static bool is_taken(const hf_tokenizer *tok, uint32_t id) { return id < tok->rows && tok->texts[id].data; }

/* `text` is new. */
static bool place(hf_tokenizer *tok, const char *text, uint32_t id, gguf_token_type type) {
    if (is_taken(tok, id))
        return hf_tokenizer_damaged(tok, "the tokens \"%.60s\" and \"%.60s\" share the id %u",
                                    tok->texts[id].data, text, id);
    gguf_str copy = { gguf_arena_copy(&tok->arena, text, strlen(text), tok->err), strlen(text) };
    if (!copy.data || !gguf_strmap_add(&tok->ids, copy, id, NULL, tok->err)) return false;
    if (id < tok->rows) {
        tok->texts[id] = copy;
        tok->types[id] = (int32_t)type;
    }
    return true;
}

static bool read_vocab(token_reader *reader, const cJSON *vocab) {
    hf_tokenizer *tok = reader->tok;
    if (!cJSON_IsObject(vocab)) return hf_tokenizer_damaged(tok, "%s is not an object", "model.vocab");
    for (const cJSON *item = hf_first_item(vocab); item; item = item->next, reader->next_id++) {
        uint32_t id;
        if (!read_id(item, &id))
            return hf_tokenizer_damaged(tok, "the token \"%.60s\" has no valid id", item->string);
        if (!place(tok, item->string, id, GGUF_TOKEN_NORMAL)) return false;
    }
    return true;
}

/* Publishers often forget to mark these as special. llama.cpp's converter knows the same shapes. */
static bool looks_like_control(const char *text) {
    static const char *const shapes[][2] = { { "<|", "|>" }, { "<\uff5c", "\uff5c>" }, { "<unused", ">" } };
    static const char *const names[] = { "<pad>", "<mask>", "<2mass>", "[@BOS@]" };
    for (size_t i = 0; i < GGUF_COUNT_OF(shapes); i++)
        if (gguf_starts_with(text, shapes[i][0]) && gguf_ends_with(text, shapes[i][1])) return true;
    for (size_t i = 0; i < GGUF_COUNT_OF(names); i++)
        if (strcmp(text, names[i]) == 0) return true;
    return false;
}

/* Makes the token, which has been placed, an added one. */
static bool mark_added(token_reader *reader, const cJSON *entry, const char *text, uint32_t id) {
    hf_tokenizer *tok = reader->tok;
    if (id >= tok->rows) {
        uint32_t earlier;
        if (!gguf_strmap_add(&reader->no_row, gguf_str_of(text), id, &earlier, tok->err)) return false;
        if (earlier == HF_NO_TOKEN) count_in(&reader->dropped, text, id);
        return true;
    }
    for (size_t i = 0; i < GGUF_COUNT_OF(match_flags) && tok->types[id] == GGUF_TOKEN_NORMAL; i++)
        if (cJSON_IsTrue(json_member(entry, match_flags[i]))) count_in(&reader->flagged[i], text, id);
    bool control = tok->types[id] == GGUF_TOKEN_CONTROL || cJSON_IsTrue(json_member(entry, "special")) ||
                   looks_like_control(text);
    tok->types[id] = control ? GGUF_TOKEN_CONTROL : GGUF_TOKEN_USER_DEFINED;
    return true;
}

/* The tokenizers library does not heed the ids in this list: a text that is known keeps its id, and a new one
 * gets the next. The stated id counts only where gaps in the vocabulary would make two tokens share one. */
static bool read_added_tokens(token_reader *reader, const cJSON *list) {
    hf_tokenizer *tok = reader->tok;
    if (list && !cJSON_IsArray(list)) return hf_tokenizer_damaged(tok, "%s is not a list", "added_tokens");
    for (const cJSON *entry = hf_first_item(list); entry; entry = entry->next) {
        const char *text = json_text(entry, "content", NULL);
        uint32_t stated;
        if (!text || !read_id(json_member(entry, "id"), &stated))
            return hf_tokenizer_damaged(tok, "an entry of %s lacks its content or id", "added_tokens");
        if (!*text) continue; /* It matches nothing and takes no id. */
        uint32_t id = gguf_strmap_find(&tok->ids, gguf_str_of(text));
        if (id == HF_NO_TOKEN) {
            id = is_taken(tok, reader->next_id) ? stated : reader->next_id;
            reader->next_id++;
            if (!place(tok, text, id, GGUF_TOKEN_NORMAL)) return false;
        }
        if (id != stated) count_in(&reader->renumbered, text, id);
        if (!mark_added(reader, entry, text, id)) return false;
    }
    return true;
}

/* transformers adds these on top of tokenizer.json. */
static bool read_added_tokens_decoder(token_reader *reader, const cJSON *entries) {
    hf_tokenizer *tok = reader->tok;
    for (const cJSON *entry = hf_first_item(entries); entry; entry = entry->next) {
        const char *text = json_text(entry, "content", NULL), *number = entry->string ? entry->string : "";
        size_t digits = strspn(number, "0123456789");
        if (!text || !digits || digits > 9 || number[digits])
            return hf_tokenizer_fail(tok, "tokenizer_config.json", GGUF_ERR_FORMAT,
                                     "added_tokens_decoder must map ids to tokens; mend its entry \"%.20s\"",
                                     number);
        if (!*text) continue;
        uint32_t stated = (uint32_t)strtoul(number, NULL, 10);
        uint32_t id = gguf_strmap_find(&tok->ids, gguf_str_of(text));
        if (id == HF_NO_TOKEN && !is_taken(tok, stated)) {
            id = stated;
            if (!place(tok, text, id, GGUF_TOKEN_NORMAL)) return false;
        }
        if (id != stated)
            count_in(&reader->contradicted, text, stated);
        else if (!mark_added(reader, entry, text, id))
            return false;
    }
    return true;
}

static bool check_rows(const token_reader *reader, const cJSON *vocab) {
    const hf_tokenizer *tok = reader->tok;
    for (const cJSON *item = hf_first_item(vocab); item; item = item->next) {
        uint32_t id = (uint32_t)item->valuedouble;
        if (id >= tok->rows && gguf_strmap_find(&reader->no_row, gguf_str_of(item->string)) == HF_NO_TOKEN)
            return gguf_fail(
                tok->err, GGUF_ERR_FORMAT,
                "the vocabulary has the token %u (\"%.60s\"), but the embedding has only %u rows; "
                "check that the tokenizer belongs to these weights",
                id, item->string, tok->rows);
    }
    return true;
}

static void note_missing_bytes(const hf_tokenizer *tok, const cJSON *model) {
    const char *setting = cJSON_IsTrue(json_member(model, "byte_fallback")) ? "byte_fallback"
                          : json_member(model, "unk_token")                 ? "unk_token"
                                                                            : NULL;
    unsigned missing = 0;
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[4];
        gguf_str text = { spelling, gguf_byte_level_spell((uint8_t)byte, spelling) };
        missing += gguf_strmap_find(&tok->ids, text) == HF_NO_TOKEN;
    }
    if (setting && missing)
        gguf_note(tok->env,
                  "GGUF cannot hold the %s of tokenizer.json: the bytes that have no token (%u of 256) are "
                  "dropped from a text, here and in llama.cpp",
                  setting, missing);
}

static void report_added_tokens(const token_reader *reader) {
    const hf_tokenizer *tok = reader->tok;
    report(tok, &reader->dropped, "added token", "dropped, because the embedding has no such row");
    report(tok, &reader->renumbered, "added token",
           "tokenizer.json states another id, but this is the one that the tokenizers library gives");
    report(tok, &reader->contradicted, "added token",
           "added_tokens_decoder in tokenizer_config.json contradicts tokenizer.json, which is followed");
    for (size_t i = 0; i < GGUF_COUNT_OF(match_flags); i++) {
        char fate[128];
        snprintf(fate, sizeof fate, "GGUF cannot hold %s, so the text next to it may get other tokens",
                 match_flags[i]);
        report(tok, &reader->flagged[i], "added token", fate);
    }
}

bool hf_tokens_read(hf_tokenizer *tok, const cJSON *root) {
    const cJSON *model = json_member(root, "model"), *vocab = json_member(model, "vocab");
    tok->texts = gguf_alloc(tok->rows, sizeof *tok->texts, tok->err);
    tok->types = gguf_alloc(tok->rows, sizeof *tok->types, tok->err);
    token_reader reader = { tok };
    bool ok = tok->texts && tok->types && read_vocab(&reader, vocab) &&
              read_added_tokens(&reader, json_member(root, "added_tokens")) &&
              read_added_tokens_decoder(&reader, json_member(tok->settings, "added_tokens_decoder")) &&
              check_rows(&reader, vocab);
    gguf_strmap_free(&reader.no_row);
    if (!ok) return false;
    report_added_tokens(&reader);
    note_missing_bytes(tok, model);
    return true;
}

static bool place_filler(hf_tokenizer *tok, uint32_t id) {
    char name[32];
    snprintf(name, sizeof name, "[PAD%u]", id);
    for (uint32_t retry = 1; gguf_strmap_find(&tok->ids, gguf_str_of(name)) != HF_NO_TOKEN; retry++)
        snprintf(name, sizeof name, "[PAD%u.%u]", id, retry);
    return place(tok, name, id, GGUF_TOKEN_UNUSED);
}

/* llama.cpp reads a token only as far as its first NUL, and aborts if two then look alike. Such a token
 * gives up its row; any other gets its true bytes. */
static bool restore_nuls(hf_tokenizer *tok, uint32_t id, const char *nul, tally *kept, tally *lost) {
    gguf_str *text = &tok->texts[id], seen = { text->data, (size_t)(nul - text->data) };
    uint32_t earlier = HF_NO_TOKEN;
    if (seen.size && !gguf_strmap_add(&tok->ids, seen, id, &earlier, tok->err)) return false;
    char *bytes = gguf_arena_alloc(&tok->arena, text->size, 1, tok->err);
    if (!bytes) return false;
    size_t size = 0;
    for (const char *at = text->data; *at; at++, size++) {
        if (gguf_starts_with(at, JSON_NUL))
            at++;
        else
            bytes[size] = *at;
    }
    count_in(earlier == HF_NO_TOKEN ? kept : lost, bytes, id);
    *text = earlier == HF_NO_TOKEN ? (gguf_str){ bytes, size } : (gguf_str){ 0 };
    return true;
}

bool hf_tokens_write(hf_tokenizer *tok) {
    tally kept = { 0 }, lost = { 0 };
    for (uint32_t id = 0; id < tok->rows; id++) {
        const char *nul = is_taken(tok, id) ? strstr(tok->texts[id].data, JSON_NUL) : NULL;
        if (nul && !restore_nuls(tok, id, nul, &kept, &lost)) return false;
        if (!is_taken(tok, id) && !place_filler(tok, id)) return false;
    }
    report(tok, &kept, "token", "it goes on with a NUL, and llama.cpp reads it only that far");
    report(
        tok, &lost, "token",
        "it goes on with a NUL, so llama.cpp would take it for a duplicate; an unused token has its place");
    gguf_keys_set_array(tok->keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING, tok->texts, tok->rows);
    gguf_keys_set_array(tok->keys, "tokenizer.ggml.token_type", GGUF_KIND_I32, tok->types, tok->rows);
    return true;
}
