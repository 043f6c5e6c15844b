/* The BPE merges. tokenizer.json has "left right" or [left, right]; GGUF has the former. */
#include "convert/hf/tokenizer_parts.h"

static bool read_pair(const cJSON *item, gguf_str pair[2]) {
    if (cJSON_IsString(item)) {
        const char *text = item->valuestring, *space = strchr(text, ' ');
        if (!space || strchr(space + 1, ' ')) return false;
        pair[0] = (gguf_str){ text, (size_t)(space - text) };
        pair[1] = gguf_str_of(space + 1);
        return true;
    }
    const cJSON *left = cJSON_IsArray(item) ? item->child : NULL, *right = left ? left->next : NULL;
    if (!right || right->next || !cJSON_IsString(left) || !cJSON_IsString(right)) return false;
    pair[0] = gguf_str_of(left->valuestring);
    pair[1] = gguf_str_of(right->valuestring);
    return true;
}

static bool has_row(const hf_tokenizer *tok, gguf_str text) {
    return gguf_strmap_find(&tok->ids, text) < tok->rows;
}

/* `*inert` counts merges that can never apply, as the byte-level alphabet has no raw space or NUL. */
static bool add_merge(hf_tokenizer *tok, const cJSON *item, size_t *inert) {
    size_t index = tok->merge_count + *inert;
    gguf_str pair[2];
    if (!read_pair(item, pair)) return hf_tokenizer_damaged(tok, "merge %zu is not a pair of tokens", index);
    gguf_str joined = { NULL, pair[0].size + pair[1].size };
    char *text = gguf_arena_alloc(&tok->arena, joined.size + 2, 1, tok->err);
    if (!text) return false;
    memcpy(text, pair[0].data, pair[0].size);
    memcpy(text + pair[0].size, pair[1].data, pair[1].size);
    joined.data = text;
    if (!pair[0].size || !pair[1].size || strchr(text, ' ') || strstr(text, JSON_NUL)) {
        ++*inert;
        return true;
    }
    if (!has_row(tok, pair[0]) || !has_row(tok, pair[1]) || !has_row(tok, joined))
        return hf_tokenizer_damaged(
            tok, "merge %zu, which makes \"%.60s\", needs a token that the vocabulary lacks", index, text);
    text[pair[0].size] = ' ';
    memcpy(text + pair[0].size + 1, pair[1].data, pair[1].size);
    gguf_str *merges =
        gguf_grow(tok->merges, &tok->merge_capacity, tok->merge_count + 1, sizeof *merges, tok->err);
    if (!merges) return false;
    tok->merges = merges;
    merges[tok->merge_count++] = (gguf_str){ text, joined.size + 1 };
    return true;
}

bool hf_merges_read(hf_tokenizer *tok, hf_tokenizer_file *file) {
    const cJSON *list = json_member(json_member(file->root, "model"), "merges");
    if (!cJSON_IsArray(list)) return hf_tokenizer_damaged(tok, "%s is not a list", "model.merges");
    size_t inert = 0;
    while (list) {
        for (const cJSON *item = list->child; item; item = item->next) {
            bool heading = cJSON_IsString(item) && gguf_starts_with(item->valuestring, "#version");
            if (!heading && !add_merge(tok, item, &inert)) return false;
        }
        if (!hf_tokenizer_file_merges(file, &list, tok->err)) return false;
    }
    if (inert)
        gguf_note(tok->env,
                  "merges with a raw space, a NUL or an empty side never apply, and are left out (%zu)",
                  inert);
    return true;
}

/* A repeated merge has its last rank in the tokenizers library and its first in llama.cpp. Writing only the
 * last makes them agree. */
bool hf_merges_write(hf_tokenizer *tok) {
    gguf_strmap seen = { 0 };
    size_t first = tok->merge_count;
    bool ok = true;
    for (size_t i = tok->merge_count; ok && i-- > 0;) {
        uint32_t later;
        ok = gguf_strmap_add(&seen, tok->merges[i], 0, &later, tok->err);
        if (ok && later == GGUF_STRMAP_NONE) tok->merges[--first] = tok->merges[i];
    }
    gguf_strmap_free(&seen);
    if (ok)
        gguf_keys_set_array(tok->keys, "tokenizer.ggml.merges", GGUF_KIND_STRING,
                            first ? tok->merges + first : tok->merges, tok->merge_count - first);
    return ok;
}
