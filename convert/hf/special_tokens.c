/* Which tokens start, end and pad a text, which of them are added to it, and which stop generation. */
#include <stdio.h>

#include "convert/hf/tokenizer_parts.h"

typedef struct {
    uint32_t id;      /* May be HF_NO_TOKEN, or past the last row. */
    const char *file; /* The one that names it. */
} named_token;

static const named_token none = { HF_NO_TOKEN };

/* What the post-processor puts on one side of a text. */
typedef struct {
    size_t count;
    uint32_t id;
} affix;

typedef struct {
    hf_tokenizer *tok;
    const cJSON *map; /* special_tokens_map.json, or NULL. */
    affix before, after;
} special_reader;

static uint32_t id_of(const cJSON *item) {
    int64_t number; /* Null and negative numbers mean that there is no such token. */
    return json_integer(item, &number) && number >= 0 ? (uint32_t)GGUF_MIN(number, INT32_MAX) : HF_NO_TOKEN;
}

static bool extend(const hf_tokenizer *tok, affix *side, const cJSON *id) {
    *side = (affix){ side->count + 1, id_of(id) };
    if (side->id != HF_NO_TOKEN) return true;
    return hf_tokenizer_damaged(tok, "%s adds a token that has no id", "post_processor");
}

static bool read_template(special_reader *reader, const cJSON *processor) {
    affix *side = &reader->before;
    for (const cJSON *piece = hf_first_item(json_member(processor, "single")); piece; piece = piece->next) {
        if (json_member(piece, "Sequence")) {
            side = &reader->after;
            continue;
        }
        const char *name = json_text(json_member(piece, "SpecialToken"), "id", "");
        const cJSON *ids = json_member(json_member(json_member(processor, "special_tokens"), name), "ids");
        if (!ids) return hf_tokenizer_damaged(reader->tok, "post_processor does not define \"%.60s\"", name);
        for (const cJSON *id = hf_first_item(ids); id; id = id->next)
            if (!extend(reader->tok, side, id)) return false;
    }
    return true;
}

static bool read_post_processor(special_reader *reader, const cJSON *processor) {
    if (!cJSON_IsObject(processor)) return true;
    const char *type = json_text(processor, "type", "");
    if (strcmp(type, "Sequence") == 0) {
        for (const cJSON *part = hf_first_item(json_member(processor, "processors")); part; part = part->next)
            if (!read_post_processor(reader, part)) return false;
        return true;
    }
    if (strcmp(type, "TemplateProcessing") == 0) return read_template(reader, processor);
    if (strcmp(type, "RobertaProcessing") == 0 || strcmp(type, "BertProcessing") == 0)
        return extend(reader->tok, &reader->before, cJSON_GetArrayItem(json_member(processor, "cls"), 1)) &&
               extend(reader->tok, &reader->after, cJSON_GetArrayItem(json_member(processor, "sep"), 1));
    return strcmp(type, "ByteLevel") == 0 || /* It only trims offsets. */
           hf_tokenizer_damaged(reader->tok, "the post_processor \"%.40s\" is not known", type);
}

/* Writes add_ROLE_token, and returns the token that is added. */
static named_token settle_affix(const hf_tokenizer *tok, const affix *side, const char *role) {
    char setting[16], key[48];
    snprintf(setting, sizeof setting, "add_%s_token", role);
    snprintf(key, sizeof key, "tokenizer.ggml.%s", setting);
    bool adds = side->count == 1;
    const cJSON *stated = json_member(tok->settings, setting);
    if (side->count > 1)
        gguf_note(
            tok->env,
            "the post_processor of tokenizer.json adds %zu tokens where GGUF can add one, so %s is false; "
            "spell them out in the prompt",
            side->count, key);
    else if (cJSON_IsBool(stated) && (bool)cJSON_IsTrue(stated) != adds)
        gguf_note(tok->env,
                  "%s in tokenizer_config.json contradicts the post_processor of tokenizer.json, which is "
                  "followed; for the opposite, give --set %s=%s",
                  setting, key, adds ? "false" : "true");
    gguf_keys_set_bool(tok->keys, key, adds);
    return adds ? (named_token){ side->id, "tokenizer.json" } : none;
}

static named_token spelled_in(const hf_tokenizer *tok, const cJSON *object, const char *file,
                              const char *role) {
    char setting[16];
    snprintf(setting, sizeof setting, "%s_token", role);
    const char *text = json_text(object, setting, json_text(json_member(object, setting), "content", ""));
    if (!*text) return none;
    uint32_t id = gguf_strmap_find(&tok->ids, gguf_str_of(text));
    if (id == HF_NO_TOKEN)
        gguf_note(tok->env, "%s in %s is \"%.60s\", which is not in the vocabulary, so it is ignored",
                  setting, file, text);
    return (named_token){ id, file };
}

/* As in transformers, special_tokens_map.json wins unless tokenizer_config.json is of the newer kind. */
static named_token named_by_tokenizer(const special_reader *reader, const char *role) {
    const hf_tokenizer *tok = reader->tok;
    bool map_first = !json_member(tok->settings, "added_tokens_decoder");
    named_token token = none;
    for (int turn = 0; turn < 2 && token.id == HF_NO_TOKEN; turn++)
        token = (turn == 0) == map_first ? spelled_in(tok, reader->map, "special_tokens_map.json", role)
                                         : spelled_in(tok, tok->settings, "tokenizer_config.json", role);
    return token;
}

/* The first of the ids that the configurations give for a role; a list's others follow it. NULL if none. */
static const cJSON *configured(const hf_tokenizer *tok, const char *role, const char **file, bool *is_list) {
    char setting[16];
    snprintf(setting, sizeof setting, "%s_token_id", role);
    const cJSON *config = tok->request->config, *value = json_member(tok->request->generation, setting);
    *file = value ? "generation_config.json" : "config.json";
    if (!value) value = json_member(config, setting);
    if (!value) value = json_member(json_member(config, "text_config"), setting);
    *is_list = cJSON_IsArray(value);
    return *is_list ? hf_first_item(value) : value;
}

static bool require_row(const hf_tokenizer *tok, named_token token, const char *use) {
    return token.id < tok->rows ||
           hf_tokenizer_fail(tok, token.file, GGUF_ERR_FORMAT,
                             "the %s token has the id %u, but the embedding has only %u rows; resize the "
                             "embedding, or name another token",
                             use, token.id, tok->rows);
}

/* For a role that the model can do without. */
static void write_optional(const special_reader *reader, const char *role, const char *key) {
    const hf_tokenizer *tok = reader->tok;
    named_token token = named_by_tokenizer(reader, role);
    bool is_list;
    if (token.id == HF_NO_TOKEN) token.id = id_of(configured(tok, role, &token.file, &is_list));
    if (token.id < tok->rows)
        gguf_keys_set_u32(tok->keys, key, token.id);
    else if (token.id != HF_NO_TOKEN)
        gguf_note(tok->env,
                  "the %s token of %s has the id %u, past the embedding's last row, so it is left out", role,
                  token.file, token.id);
}

static bool write_bos(const special_reader *reader) {
    static const char key[] = "tokenizer.ggml.bos_token_id";
    named_token added = settle_affix(reader->tok, &reader->before, "bos");
    if (added.id == HF_NO_TOKEN) {
        write_optional(reader, "bos", key);
        return true;
    }
    gguf_keys_set_u32(reader->tok->keys, key, added.id);
    return require_row(reader->tok, added, "start (BOS)");
}

static const char *const stop_keys[] = { "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                         "tokenizer.ggml.eom_token_id" };

typedef struct {
    uint32_t spelled[GGUF_MAX_SPELLED_STOPS]; /* Those that need no key. */
    uint32_t keyed[GGUF_COUNT_OF(stop_keys)];
    size_t spelled_count, keyed_count;
    gguf_buffer lost; /* The ids that are neither, as text. */
} stop_list;

static bool contains(const uint32_t *ids, size_t count, uint32_t id) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id) return true;
    return false;
}

/* The first is EOS for good. The other keys go first to the tokens that would not stop without one. */
static bool add_stop(const hf_tokenizer *tok, stop_list *stops, named_token token) {
    if (token.id == HF_NO_TOKEN || contains(stops->keyed, stops->keyed_count, token.id)) return true;
    if (!require_row(tok, token, "stop (EOS)")) return false;
    if (stops->keyed_count < GGUF_COUNT_OF(stop_keys)) {
        stops->keyed[stops->keyed_count++] = token.id;
        return true;
    }
    if (contains(stops->spelled, stops->spelled_count, token.id)) return true;
    for (size_t i = stops->keyed_count - 1; i > 0; i--) {
        if (!contains(stops->spelled, stops->spelled_count, stops->keyed[i])) continue;
        stops->keyed[i] = token.id;
        return true;
    }
    gguf_buffer_printf(&stops->lost, "%s%u", stops->lost.size ? ", " : "", token.id);
    return true;
}

static bool collect_stops(const special_reader *reader, stop_list *stops) {
    const hf_tokenizer *tok = reader->tok;
    if (!add_stop(tok, stops, settle_affix(tok, &reader->after, "eos")) ||
        !add_stop(tok, stops, named_by_tokenizer(reader, "eos")))
        return false;
    const char *file;
    bool is_list;
    for (const cJSON *id = configured(tok, "eos", &file, &is_list); id; id = is_list ? id->next : NULL)
        if (!add_stop(tok, stops, (named_token){ id_of(id), file })) return false;
    return add_stop(tok, stops, named_by_tokenizer(reader, "eot")) &&
           add_stop(tok, stops, named_by_tokenizer(reader, "eom")) &&
           gguf_buffer_finish(&stops->lost, tok->err);
}

/* Without the key, llama.cpp would stop at token 11, which is usually the comma. */
static void stand_in_for_eos(const hf_tokenizer *tok, stop_list *stops) {
    for (size_t i = 0; i < stops->spelled_count; i++) {
        uint32_t id = stops->spelled[i];
        if (id >= tok->rows) continue;
        gguf_note(tok->env,
                  "no file names an EOS token, so %u (\"%s\") is taken; for another, give --set %s=ID", id,
                  tok->texts[id].data, stop_keys[0]);
        stops->keyed[stops->keyed_count++] = id;
        return;
    }
    gguf_note(
        tok->env,
        "no file names an EOS token, and llama.cpp will stop at token 11 in its place; to name one, give "
        "--set %s=u32:ID",
        stop_keys[0]);
}

static void note_ordinary_stops(const hf_tokenizer *tok, const stop_list *stops) {
    for (size_t i = 0; i < stops->spelled_count; i++) {
        uint32_t id = stops->spelled[i];
        if (id < tok->rows && tok->types[id] == GGUF_TOKEN_NORMAL &&
            !contains(stops->keyed, stops->keyed_count, id))
            gguf_note(tok->env,
                      "token %u (\"%s\") is an ordinary one, but llama.cpp takes it for a stop token", id,
                      tok->texts[id].data);
    }
}

static bool write_stops(const special_reader *reader) {
    const hf_tokenizer *tok = reader->tok;
    stop_list stops = { 0 };
    stops.spelled_count = gguf_spelled_stops(&tok->ids, stops.spelled);
    bool ok = collect_stops(reader, &stops);
    if (ok && stops.lost.size)
        gguf_note(tok->env,
                  "GGUF has keys for three stop tokens, so generation will not stop at these ids: %s",
                  stops.lost.data);
    gguf_buffer_free(&stops.lost);
    if (!ok) return false;
    if (!stops.keyed_count) stand_in_for_eos(tok, &stops);
    note_ordinary_stops(tok, &stops);
    for (size_t i = 0; i < GGUF_COUNT_OF(stop_keys); i++)
        if (i < stops.keyed_count) gguf_keys_set_u32(tok->keys, stop_keys[i], stops.keyed[i]);
    return true;
}

bool hf_special_tokens_import(hf_tokenizer *tok, const cJSON *post_processor) {
    static const char *const optional[][2] = {
        { "unk", "tokenizer.ggml.unknown_token_id" },
        { "sep", "tokenizer.ggml.seperator_token_id" }, /* Misspelled in the format. */
        { "pad", "tokenizer.ggml.padding_token_id" },
        { "mask", "tokenizer.ggml.mask_token_id" },
    };
    special_reader reader = { tok };
    if (!read_post_processor(&reader, post_processor)) {
        hf_tokenizer_blame(tok, "tokenizer.json");
        return false;
    }
    cJSON *map;
    if (!json_read_optional(tok->request->folder, "special_tokens_map.json", &map, tok->env, tok->err))
        return false;
    reader.map = map;
    bool ok = write_bos(&reader) && write_stops(&reader);
    for (size_t i = 0; ok && i < GGUF_COUNT_OF(optional); i++)
        write_optional(&reader, optional[i][0], optional[i][1]);
    cJSON_Delete(map);
    return ok;
}
