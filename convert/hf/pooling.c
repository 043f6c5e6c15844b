#include "convert/hf/pooling.h"

#include "convert/folder.h"
#include "libgguf/support/text.h"

static cJSON *read_modules(const char *path, gguf_env *env, gguf_error *err) {
    gguf_buffer text = { 0 };
    if (!gguf_settings_read(path, &text, env, err)) return NULL;
    cJSON *list = json_parse_any((gguf_str){ text.data, text.size }, path, err);
    gguf_buffer_free(&text);
    return list;
}

/* GGUF_POOL_NONE for another mode, or several. */
static gguf_pooling mode_of(const cJSON *settings) {
    static const struct {
        const char *name, *flag;
    } modes[] = { [GGUF_POOL_MEAN] = { "mean", "pooling_mode_mean_tokens" },
                  [GGUF_POOL_FIRST] = { "cls", "pooling_mode_cls_token" },
                  [GGUF_POOL_LAST] = { "lasttoken", "pooling_mode_lasttoken" } };
    const cJSON *named = json_member(settings, "pooling_mode");
    if (cJSON_IsArray(named) && cJSON_GetArraySize(named) == 1) named = named->child;
    const char *name = cJSON_GetStringValue(named);
    size_t flags = 0;
    for (const cJSON *item = settings->child; item; item = item->next)
        flags += gguf_starts_with(item->string, "pooling_mode_") && cJSON_IsTrue(item);
    for (gguf_pooling mode = GGUF_POOL_MEAN; mode <= GGUF_POOL_LAST; mode++)
        if (named ? name && strcmp(name, modes[mode].name) == 0
                  : flags == 1 && cJSON_IsTrue(json_member(settings, modes[mode].flag)))
            return mode;
    return GGUF_POOL_NONE;
}

static bool import_pooling(const char *folder, const char *module, hf_modules *out, gguf_keys *keys,
                           gguf_env *env, gguf_error *err) {
    if (*module && !hf_stays_inside(module))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the path of its Pooling module leaves the folder; correct it");
    char *path = gguf_format(err, "%s/%s/config.json", folder, module);
    cJSON *settings = path ? json_read(path, env, err) : NULL;
    free(path);
    if (!settings) return false;
    gguf_pooling mode = mode_of(settings);
    out->pools_prompt = mode == GGUF_POOL_LAST || !cJSON_IsFalse(json_member(settings, "include_prompt"));
    cJSON_Delete(settings);
    if (mode) gguf_keys_set_u32(keys, gguf_arch_key(keys, "pooling_type").text, mode);
    return mode ||
           gguf_inexact(env, GGUF_EVERYWHERE, err,
                        "GGUF can pool only by one of the mean, the first token and the last, so the module "
                        "in %.100s is left out",
                        module);
}

/* The library has moved its classes between packages. A repository's own class may have any name. */
static bool is_standard(const char *type, const char *class) {
    return gguf_starts_with(type, "sentence_transformers.") && strcmp(strrchr(type, '.') + 1, class) == 0;
}

static bool import_module(const char *folder, const cJSON *module, hf_modules *out, gguf_keys *keys,
                          gguf_env *env, gguf_error *err) {
    const char *type = json_text(module, "type", "with no type");
    if (is_standard(type, "Pooling"))
        return import_pooling(folder, json_text(module, "path", ""), out, keys, env, err);
    if (is_standard(type, "Normalize"))
        gguf_keys_set_bool(keys, GGUF_KEY_NORMALIZES, true);
    else if (is_standard(type, "LogitScore"))
        out->ranks = true;
    else if (!is_standard(type, "Transformer") && !is_standard(type, "Dropout"))
        return gguf_inexact(
            env, GGUF_EVERYWHERE, err,
            "GGUF has no place for the module %.200s, and without it the embeddings are not the "
            "model's",
            type);
    return true;
}

bool hf_modules_import(const char *folder, hf_modules *out, gguf_keys *keys, gguf_env *env, gguf_error *err) {
    char *path = gguf_format(err, "%s/modules.json", folder);
    cJSON *list = path ? read_modules(path, env, err) : NULL;
    bool ok = list && (cJSON_IsArray(list) ||
                       gguf_fail(err, GGUF_ERR_FORMAT, "it is not a list of modules; correct it"));
    *out = (hf_modules){ .pools_prompt = true };
    gguf_keys_set_bool(keys, GGUF_KEY_NORMALIZES, false);
    for (const cJSON *module = ok ? list->child : NULL; ok && module; module = module->next)
        ok = import_module(folder, module, out, keys, env, err);
    if (!ok && path) gguf_error_set_file(err, path);
    cJSON_Delete(list);
    free(path);
    return ok;
}
