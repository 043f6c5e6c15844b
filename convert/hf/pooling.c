#include "convert/hf/pooling.h"

#include "convert/folder.h"
#include "libgguf/support/text.h"

#define SENTENCE_SETTINGS "sentence_bert_config.json"

static cJSON *read_modules(const char *path, gguf_env *env, gguf_error *err) {
    gguf_buffer text = { 0 };
    if (!gguf_settings_read(path, &text, env, err)) return NULL;
    cJSON *list = json_parse_any((gguf_str){ text.data, text.size }, path, err);
    gguf_buffer_free(&text);
    return list;
}

static bool choose_mode(const cJSON *settings, gguf_pooling *pooling, gguf_error *err) {
    static const struct {
        const char *name, *flag;
    } modes[] = { [GGUF_POOL_MEAN] = { "mean", "pooling_mode_mean_tokens" },
                  [GGUF_POOL_FIRST] = { "cls", "pooling_mode_cls_token" },
                  [GGUF_POOL_LAST] = { "lasttoken", "pooling_mode_lasttoken" } };
    const char *name = json_text(settings, "pooling_mode", NULL);
    size_t flags = 0;
    for (const cJSON *item = settings->child; item; item = item->next)
        flags += gguf_starts_with(item->string, "pooling_mode_") && cJSON_IsTrue(item);
    for (*pooling = GGUF_POOL_MEAN; *pooling <= GGUF_POOL_LAST; ++*pooling)
        if (name ? strcmp(name, modes[*pooling].name) == 0
                 : flags == 1 && cJSON_IsTrue(json_member(settings, modes[*pooling].flag)))
            return true;
    return gguf_fail(
        err, GGUF_ERR_UNSUPPORTED,
        "GGUF can pool only by one of the mean, the first token and the last; remove modules.json to "
        "convert the model without pooling");
}

static bool import_pooling(const char *folder, const char *module, gguf_keys *keys, gguf_env *env,
                           gguf_error *err) {
    if (*module && !hf_stays_inside(module))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the path of its Pooling module leaves the folder; correct it");
    char *path = gguf_format(err, "%s/%s/config.json", folder, module);
    cJSON *settings = path ? json_read(path, env, err) : NULL;
    gguf_pooling pooling;
    bool ok = settings && (choose_mode(settings, &pooling, err) || gguf_fail_in_file(err, path));
    if (ok) gguf_keys_set_u32(keys, gguf_arch_key(keys, "pooling_type").text, pooling);
    cJSON_Delete(settings);
    free(path);
    return ok;
}

static bool import_modules(const char *folder, gguf_keys *keys, gguf_env *env, gguf_error *err) {
    char *path = gguf_format(err, "%s/modules.json", folder);
    cJSON *list = path ? read_modules(path, env, err) : NULL;
    bool ok = list && (cJSON_IsArray(list) ||
                       gguf_fail(err, GGUF_ERR_FORMAT, "it is not a list of modules; correct it"));
    gguf_keys_set_bool(keys, GGUF_KEY_NORMALIZES, false);
    for (const cJSON *module = ok ? list->child : NULL; ok && module; module = module->next) {
        const char *type = json_text(module, "type", "with no type");
        if (gguf_ends_with(type, "Pooling"))
            ok = import_pooling(folder, json_text(module, "path", ""), keys, env, err);
        else if (gguf_ends_with(type, "Normalize"))
            gguf_keys_set_bool(keys, GGUF_KEY_NORMALIZES, true);
        else if (!gguf_ends_with(type, "Transformer"))
            gguf_note(env, "%s: the module %s is left out, so the embeddings are those from before it", path,
                      type);
    }
    if (!ok && path) gguf_error_set_file(err, path);
    cJSON_Delete(list);
    free(path);
    return ok;
}

/* Newer versions of sentence-transformers keep the limit with the tokenizer, where a huge number is none. */
static bool import_longest_text(const char *folder, gguf_keys *keys, gguf_env *env, gguf_error *err) {
    static const char *const places[][2] = { { SENTENCE_SETTINGS, "max_seq_length" },
                                             { "tokenizer_config.json", "model_max_length" } };
    for (size_t i = 0; i < GGUF_COUNT_OF(places) && !gguf_keys_find(keys, GGUF_KEY_LONGEST_TEXT); i++) {
        cJSON *json = NULL;
        int64_t longest;
        if (!json_read_optional(folder, places[i][0], &json, env, err)) return false;
        const cJSON *item = json_member(json, places[i][1]);
        if (json_integer(item, &longest) && longest > 0 && longest <= UINT32_MAX)
            gguf_keys_set_u32(keys, GGUF_KEY_LONGEST_TEXT, (uint32_t)longest);
        else if (item && !(cJSON_GetNumberValue(item) > UINT32_MAX))
            gguf_note(env, "%s in %s is %s, which is no length, so it is ignored", places[i][1], places[i][0],
                      json_show(item).text);
        cJSON_Delete(json);
    }
    return true;
}

/* sentence-transformers does this itself, before the tokenizer. */
static bool note_lowercasing(const char *folder, gguf_env *env, gguf_error *err) {
    cJSON *json;
    if (!json_read_optional(folder, SENTENCE_SETTINGS, &json, env, err)) return false;
    if (cJSON_IsTrue(json_member(json, "do_lower_case")))
        gguf_note(env, "GGUF cannot hold the do_lower_case of " SENTENCE_SETTINGS
                       "; unless the tokenizer lowercases texts, do so before embedding them");
    cJSON_Delete(json);
    return true;
}

bool hf_pooling_import(const hf_config *config, const char *folder, gguf_keys *keys, gguf_env *env,
                       gguf_error *err) {
    if (config->arch->is_encoder) {
        uint32_t types;
        if (!hf_config_count(config, config->json, "type_vocab_size", &types, err)) return false;
        gguf_keys_set_bool(keys, gguf_arch_key(keys, "attention.causal").text, false);
        gguf_keys_set_u32(keys, "tokenizer.ggml.token_type_count", types);
    }
    return !hf_folder_has(folder, "modules.json") ||
           (import_modules(folder, keys, env, err) && import_longest_text(folder, keys, env, err) &&
            note_lowercasing(folder, env, err));
}
