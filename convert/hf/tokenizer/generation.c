/* The settings of generate() that ban tokens or end a reply. GGUF can ban a token for good, and stop at one.
 */
#include "convert/hf/tokenizer/parts.h"

typedef struct {
    hf_tokenizer *tok;
    const cJSON *settings;
    const char *file;
    bool *banned; /* By id. */
} generation_rules;

static bool leave_out(const generation_rules *rules, const char *setting, const cJSON *value) {
    return hf_tokenizer_inexact(rules->tok, rules->file, GGUF_EVERYWHERE,
                                "%s has %s, which GGUF cannot hold, so replies will not follow it", setting,
                                json_show(value).text);
}

static bool refuse_shape(const generation_rules *rules, const char *setting, const char *shape) {
    return hf_tokenizer_fail(rules->tok, rules->file, GGUF_ERR_FORMAT,
                             "%s must be a list of %s; mend or remove it", setting, shape);
}

/* An id without a row can never be generated. */
static bool ban(const generation_rules *rules, const cJSON *item) {
    int64_t id;
    if (!json_integer(item, &id)) return false;
    if ((uint64_t)id < rules->tok->rows) rules->banned[id] = true;
    return true;
}

static bool read_suppressed(const generation_rules *rules) {
    static const char setting[] = "suppress_tokens";
    const cJSON *list = json_member(rules->settings, setting);
    bool ok = !list || cJSON_IsArray(list);
    for (const cJSON *id = hf_first_item(list); ok && id; id = id->next) ok = ban(rules, id);
    return ok || refuse_shape(rules, setting, "token ids");
}

/* As in transformers, a stop token is no bad word. */
static bool read_bad_words(const generation_rules *rules) {
    static const char setting[] = "bad_words_ids", shape[] = "lists of token ids";
    const cJSON *list = json_member(rules->settings, setting), *phrase = NULL;
    if (list && !cJSON_IsArray(list)) return refuse_shape(rules, setting, shape);
    for (const cJSON *word = hf_first_item(list); word; word = word->next) {
        if (!cJSON_IsArray(word) || !word->child) return refuse_shape(rules, setting, shape);
        if (word->child->next && !phrase) phrase = word;
        if (!word->child->next && !ban(rules, word->child)) return refuse_shape(rules, setting, shape);
    }
    const token_list *stops = &rules->tok->stops;
    for (size_t i = 0; i < stops->count; i++) rules->banned[stops->ids[i]] = false;
    return !phrase || leave_out(rules, setting, phrase);
}

static bool check_first_token(const generation_rules *rules) {
    static const char setting[] = "begin_suppress_tokens";
    for (const cJSON *item = hf_first_item(json_member(rules->settings, setting)); item; item = item->next) {
        uint32_t id = hf_optional_id(item);
        if (id < rules->tok->rows && !rules->banned[id]) return leave_out(rules, setting, item);
    }
    return true;
}

static bool check_forced_tokens(const generation_rules *rules) {
    static const char *const settings[] = { "sequence_bias", "force_words_ids", "forced_decoder_ids",
                                            "forced_bos_token_id" };
    for (size_t i = 0; i < GGUF_COUNT_OF(settings); i++) {
        const cJSON *value = json_member(rules->settings, settings[i]);
        if ((hf_first_item(value) || cJSON_IsNumber(value)) && !leave_out(rules, settings[i], value))
            return false;
    }
    return true;
}

/* A model spells a marker with that one token, but other text in many ways. */
static bool read_stop_strings(const generation_rules *rules) {
    static const char setting[] = "stop_strings";
    hf_tokenizer *tok = rules->tok;
    const cJSON *value = json_member(rules->settings, setting), *other = NULL;
    bool is_list = cJSON_IsArray(value);
    for (const cJSON *item = is_list ? value->child : value; item; item = is_list ? item->next : NULL) {
        if (!cJSON_IsString(item)) return refuse_shape(rules, setting, "strings");
        uint32_t id = hf_token_named(tok, item->valuestring);
        bool is_token = id < tok->rows && hf_token_is_added(tok, id) && hf_token_is_marker(tok, id);
        if (!is_token && !other) other = item;
        if (is_token && !token_list_append(&tok->stops, (int32_t)id, tok->err)) return false;
    }
    return !other || leave_out(rules, setting, other);
}

static bool write_banned(const generation_rules *rules) {
    const hf_tokenizer *tok = rules->tok;
    token_list list = { 0 };
    bool ok = true;
    for (uint32_t id = 0; ok && id < tok->rows; id++)
        ok = !rules->banned[id] || token_list_append(&list, (int32_t)id, tok->err);
    if (list.count)
        gguf_keys_set_array(tok->keys, GGUF_KEY_SUPPRESS_TOKENS, GGUF_KIND_I32, list.ids, list.count);
    free(list.ids);
    return ok;
}

bool hf_generation_rules_import(hf_tokenizer *tok) {
    if (!hf_tokenizer_generates(tok)) return true;
    generation_rules rules = { tok, tok->request->generation, "generation_config.json" };
    /* Older checkpoints have these settings in config.json. */
    if (!rules.settings) rules = (generation_rules){ tok, tok->request->config, "config.json" };
    bool ok = (rules.banned = gguf_alloc(tok->rows, sizeof *rules.banned, tok->err)) &&
              read_bad_words(&rules) && read_suppressed(&rules) && check_first_token(&rules) &&
              check_forced_tokens(&rules) && read_stop_strings(&rules) && write_banned(&rules);
    free(rules.banned);
    return ok;
}
