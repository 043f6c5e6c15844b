/* The tokens that are found in a text as they are spelled, from all the files that add them. */
#include <stdio.h>

#include "convert/hf/tokenizer/parts.h"

enum { LISTED = 0x80 }; /* A bit beside GGUF_MATCH_*: some file has stated the token's flags. */

typedef struct {
    hf_tokenizer *tok;
    uint32_t next_id;   /* What the tokenizers library gives the next new token. */
    gguf_strmap no_row; /* The added tokens past the last row. */
    hf_tally dropped, renumbered, contradicted;
} token_reader;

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

static uint8_t flags_of(const cJSON *entry, bool special) {
    const cJSON *normalized = json_member(entry, "normalized");
    return (uint8_t)((cJSON_IsTrue(json_member(entry, "lstrip")) ? GGUF_MATCH_LSTRIP : 0) |
                     (cJSON_IsTrue(json_member(entry, "rstrip")) ? GGUF_MATCH_RSTRIP : 0) |
                     (cJSON_IsTrue(json_member(entry, "single_word")) ? GGUF_MATCH_SINGLE_WORD : 0) |
                     ((normalized ? cJSON_IsTrue(normalized) : !special) ? GGUF_MATCH_NORMALIZED : 0));
}

/* Makes the token, which has been placed, an added one. The first entry that describes it gives its flags. */
static bool mark_added(token_reader *reader, const cJSON *entry, const char *text, uint32_t id,
                       bool special) {
    hf_tokenizer *tok = reader->tok;
    if (id >= tok->rows) {
        uint32_t earlier;
        if (!gguf_strmap_add(&reader->no_row, gguf_str_of(text), id, &earlier, tok->err)) return false;
        if (earlier == HF_NO_TOKEN) hf_tally_add(&reader->dropped, text, id);
        return true;
    }
    special |= cJSON_IsTrue(json_member(entry, "special")) != 0;
    if (!(tok->flags[id] & LISTED))
        tok->flags[id] = (uint8_t)((tok->flags[id] & GGUF_MATCH_PIECE) | flags_of(entry, special) |
                                   (cJSON_IsObject(entry) ? LISTED : 0));
    if (tok->types[id] != GGUF_TOKEN_CONTROL && tok->types[id] != GGUF_TOKEN_UNKNOWN)
        tok->types[id] = special || looks_like_control(text) ? GGUF_TOKEN_CONTROL : GGUF_TOKEN_USER_DEFINED;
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
        if (!text || !hf_token_id_read(json_member(entry, "id"), &stated))
            return hf_tokenizer_damaged(tok, "an entry of %s lacks its content or id", "added_tokens");
        if (!*text) continue; /* It matches nothing and takes no id. */
        uint32_t id = hf_token_named(tok, text);
        if (id == HF_NO_TOKEN) {
            id = hf_row_is_taken(tok, reader->next_id) ? stated : reader->next_id;
            reader->next_id++;
            if (!hf_token_place(tok, gguf_str_of(text), id, GGUF_TOKEN_NORMAL)) return false;
        }
        if (id != stated) hf_tally_add(&reader->renumbered, text, id);
        if (!mark_added(reader, entry, text, id, false)) return false;
    }
    return true;
}

static bool add_at(token_reader *reader, const cJSON *entry, const char *text, uint32_t stated) {
    hf_tokenizer *tok = reader->tok;
    uint32_t id = hf_token_named(tok, text);
    if (id == HF_NO_TOKEN && !hf_row_is_taken(tok, stated)) {
        id = stated;
        if (!hf_token_place(tok, gguf_str_of(text), id, GGUF_TOKEN_NORMAL)) return false;
    }
    if (id == stated) return mark_added(reader, entry, text, id, false);
    hf_tally_add(&reader->contradicted, text, stated);
    return true;
}

uint32_t hf_decoder_entry_id(const cJSON *entry) {
    const char *number = entry->string ? entry->string : "";
    size_t digits = strspn(number, "0123456789");
    return digits && digits <= 9 && !number[digits] ? (uint32_t)strtoul(number, NULL, 10) : HF_NO_TOKEN;
}

/* transformers adds these on top of the vocabulary's file. */
static bool read_decoder(token_reader *reader, const cJSON *entries) {
    if (entries && !cJSON_IsObject(entries) && !cJSON_IsArray(entries))
        return hf_tokenizer_fail(reader->tok, "tokenizer_config.json", GGUF_ERR_FORMAT,
                                 "added_tokens_decoder must map ids to tokens; mend or remove it");
    for (const cJSON *entry = hf_first_item(entries); entry; entry = entry->next) {
        const char *text = json_text(entry, "content", NULL);
        uint32_t id = hf_decoder_entry_id(entry);
        if (!text || id == HF_NO_TOKEN)
            return hf_tokenizer_fail(reader->tok, "tokenizer_config.json", GGUF_ERR_FORMAT,
                                     "added_tokens_decoder must map ids to tokens; mend its entry \"%.20s\"",
                                     entry->string ? entry->string : "");
        if (*text && !add_at(reader, entry, text, id)) return false;
    }
    return true;
}

static bool read_added_tokens_json(token_reader *reader, const cJSON *ids) {
    for (const cJSON *item = hf_first_item(ids); item; item = item->next) {
        uint32_t id;
        if (!hf_token_id_read(item, &id))
            return hf_tokenizer_fail(reader->tok, "added_tokens.json", GGUF_ERR_FORMAT,
                                     "it must map tokens to ids; mend its entry \"%.60s\"", item->string);
        if (*item->string && !add_at(reader, NULL, item->string, id)) return false;
    }
    return true;
}

/* `entry` is a text, or an object with its content. */
static bool mark_special(token_reader *reader, const cJSON *entry) {
    const char *text = cJSON_IsString(entry) ? entry->valuestring : json_text(entry, "content", "");
    uint32_t id = *text ? hf_token_named(reader->tok, text) : HF_NO_TOKEN;
    return id == HF_NO_TOKEN || mark_added(reader, entry, text, id, true);
}

/* Without tokenizer.json, a token is special if it has a role, such as BOS or padding. */
static bool read_roles(token_reader *reader) {
    static const char *const roles[] = { "bos", "eos", "unk", "sep", "pad", "cls", "mask" };
    static const char *const lists[] = { "additional_special_tokens", "extra_special_tokens" };
    const hf_tokenizer *tok = reader->tok;
    for (size_t i = 0; i < GGUF_COUNT_OF(roles); i++)
        if (!mark_special(reader, hf_role_find(tok, roles[i], false).entry)) return false;
    for (size_t i = 0; i < 2 * GGUF_COUNT_OF(lists); i++)
        for (const cJSON *entry = hf_first_item(json_member(i % 2 ? tok->map : tok->settings, lists[i / 2]));
             entry; entry = entry->next)
            if (!mark_special(reader, entry)) return false;
    /* The tokenizer's class may imply a mask token that has flags. */
    return mark_special(reader, json_member(tok->implied, "mask_token"));
}

static bool check_rows(const token_reader *reader) {
    const hf_tokenizer *tok = reader->tok;
    for (size_t i = 0; i < tok->rowless_count; i++)
        if (gguf_strmap_find(&reader->no_row, tok->rowless[i]) == HF_NO_TOKEN)
            return gguf_fail(
                tok->err, GGUF_ERR_FORMAT,
                "the vocabulary has the token %u (\"%.60s\"), but the embedding has only %u rows; "
                "check that the tokenizer belongs to these weights",
                gguf_strmap_find(&tok->ids, tok->rowless[i]), tok->rowless[i].data, tok->rows);
    return true;
}

static void report(const token_reader *reader) {
    const hf_tokenizer *tok = reader->tok;
    char fate[160];
    snprintf(fate, sizeof fate,
             "added_tokens_decoder in tokenizer_config.json%s contradicts %s, which is followed",
             tok->is_complete ? "" : " or added_tokens.json", tok->file);
    hf_tally_report(tok, &reader->dropped, "added token", "dropped, because the embedding has no such row");
    hf_tally_report(
        tok, &reader->renumbered, "added token",
        "tokenizer.json states another id, but this is the one that the tokenizers library gives");
    hf_tally_report(tok, &reader->contradicted, "added token", fate);
}

bool hf_added_tokens_read(hf_tokenizer *tok, const cJSON *list) {
    token_reader reader = { tok, (uint32_t)tok->ids.count };
    cJSON *older = NULL;
    bool ok = read_added_tokens(&reader, list) &&
              read_decoder(&reader, json_member(tok->settings, "added_tokens_decoder")) &&
              (tok->is_complete ||
               (json_read_optional(tok->request->folder, "added_tokens.json", &older, tok->env, tok->err) &&
                read_added_tokens_json(&reader, older) && read_roles(&reader))) &&
              check_rows(&reader);
    if (ok) report(&reader);
    for (uint32_t id = 0; id < tok->rows; id++) tok->flags[id] &= (uint8_t)~LISTED;
    gguf_strmap_free(&reader.no_row);
    cJSON_Delete(older);
    return ok;
}
