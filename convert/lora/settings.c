#include "convert/lora/settings.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <float.h>
#include <math.h>
#include <pcre2.h>
#include <strings.h>

#include "convert/lora/names.h"

enum { USUAL_RANK = 8, USUAL_ALPHA = 8 };

static bool refuse(const lora_adapter *self, const char *name, const cJSON *item, const char *problem,
                   gguf_error *err) {
    gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "it is %s, but %s", json_show(item).text, problem);
    gguf_error_set_key(err, name);
    return gguf_fail_in_file(err, self->config_path);
}

bool lora_targets_parameter(const lora_adapter *adapter, const char *name) {
    const cJSON *list = json_member(adapter->config, "target_parameters");
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next)
        if (strcmp(name, item->valuestring) == 0 ||
            gguf_ends_with(name, hf_renamed(".", "", item->valuestring).text))
            return true;
    return false;
}

static bool check_parameters(const lora_adapter *adapter, gguf_error *err) {
    static const char name[] = "target_parameters";
    const cJSON *list = json_member(adapter->config, name);
    bool ok = !list || (cJSON_IsArray(list) &&
                        !(list->child && cJSON_IsTrue(json_member(adapter->config, "use_dora"))));
    for (const cJSON *item = list ? list->child : NULL; ok && item; item = item->next)
        ok = cJSON_IsString(item) &&
             (gguf_ends_with(item->valuestring, "gate_up_proj") ||
              gguf_ends_with(item->valuestring, "down_proj") || gguf_ends_with(item->valuestring, "weight"));
    return ok ||
           refuse(adapter, name, list,
                  "only plain LoRA on weights and on experts' matrices can be read; " LORA_MERGE_ELSEWHERE,
                  err);
}

/* Whether the inputs of A are the stored rows of a stack of experts. Versions of PEFT disagree. */
static bool is_stack_transposed(const lora_adapter *adapter, bool is_stored_transposed) {
    const char *version = json_text(adapter->config, "peft_version", "0.17");
    if (strcmp(version, "0.19.0") == 0) return !is_stored_transposed;
    return is_stored_transposed || (gguf_starts_with(version, "0.") && strtol(version + 2, NULL, 10) < 19);
}

bool lora_check_settings(const lora_adapter *adapter, gguf_error *err) {
    static const char *const variants[] = { "layer_replication", "alora_invocation_tokens",
                                            "use_qalora",        "use_bdlora",
                                            "arrow_config",      "kasa_config" };
    static const char *const changing_starts[] = { "pissa", "olora", "corda", "astra", "loftq", "lora_ga" };
    static const char *const flags[] = { "use_rslora", "use_dora", "ensure_weight_tying" };
    static const char start[] = "init_lora_weights";
    const cJSON *config = adapter->config;
    if (strcasecmp(json_text(config, "peft_type", "LORA"), "LORA") != 0)
        return refuse(adapter, "peft_type", json_member(config, "peft_type"),
                      "only LORA can be read; " LORA_MERGE_ELSEWHERE, err);
    for (size_t i = 0; i < GGUF_COUNT_OF(flags); i++) {
        const cJSON *item = json_member(config, flags[i]);
        if (item && !cJSON_IsBool(item))
            return refuse(adapter, flags[i], item, "must be true or false; correct it", err);
    }
    for (size_t i = 0; i < GGUF_COUNT_OF(variants); i++) {
        const cJSON *item = json_member(config, variants[i]);
        if (item && !cJSON_IsFalse(item) && (!cJSON_IsArray(item) || item->child))
            return refuse(adapter, variants[i], item,
                          "only plain LoRA and DoRA can be read; " LORA_MERGE_ELSEWHERE, err);
    }
    for (size_t i = 0; i < GGUF_COUNT_OF(changing_starts); i++)
        if (strncasecmp(json_text(config, start, ""), changing_starts[i], strlen(changing_starts[i])) == 0)
            return refuse(
                adapter, start, json_member(config, start),
                "that changes the base model too, in a way that was not saved; " LORA_MERGE_ELSEWHERE, err);
    return check_parameters(adapter, err);
}

/* `*value` keeps what it has if there is no item. */
static bool read_number(const lora_adapter *self, const char *name, const cJSON *item, bool is_rank,
                        double *value, gguf_error *err) {
    int64_t rank;
    if (!item) return true;
    *value = cJSON_GetNumberValue(item);
    if (!is_rank)
        return fabs(*value) <= FLT_MAX ||
               refuse(self, name, item, "must be a finite number; correct it", err);
    return (json_integer(item, &rank) && rank > 0) ||
           refuse(self, name, item, "must be a whole number above 0; correct it", err);
}

static double *number_of(lora_change *change, bool is_rank) {
    return is_rank ? &change->rank : &change->alpha;
}

/* A pattern must match the whole name of a module, or its end after a dot. */
static bool apply_pattern(lora_adapter *self, const char *name, const cJSON *item, bool is_rank,
                          gguf_error *err) {
    double value;
    /* Some initializations list every module, by the name that it had in training. */
    hf_new_name plain = lora_unwrapped(item->string);
    const char *text = strlen(item->string) < sizeof plain.text ? plain.text : item->string;
    char *pattern = read_number(self, name, item, is_rank, &value, err)
                        ? gguf_format(err, "^(?:.*\\.)?(?:%s)$", text)
                        : NULL;
    if (!pattern) return false;
    int status;
    PCRE2_SIZE place;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &status, &place, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create(1, NULL) : NULL;
    bool ok = match != NULL;
    for (lora_change *change = self->changes; ok && change < self->changes + self->count; change++) {
        if (!isnan(*number_of(change, is_rank))) continue;
        status = pcre2_match(code, (PCRE2_SPTR)change->module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
        if (status >= 0) *number_of(change, is_rank) = value;
        ok = status >= PCRE2_ERROR_NOMATCH;
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    free(pattern);
    if (ok) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "\"%.200s\" is no usable regular expression; correct it",
                   item->string);
    gguf_error_set_key(err, name);
    return gguf_fail_in_file(err, self->config_path);
}

/* The first pattern that matches wins, and `usual` is for the rest. */
static bool assign(lora_adapter *self, const char *name, bool is_rank, double usual, gguf_error *err) {
    const cJSON *patterns = json_member(self->config, name);
    if (patterns && !cJSON_IsObject(patterns))
        return refuse(self, name, patterns, "must be an object; correct it", err);
    for (size_t i = 0; i < self->count; i++) *number_of(&self->changes[i], is_rank) = NAN;
    for (const cJSON *item = patterns ? patterns->child : NULL; item; item = item->next)
        if (!apply_pattern(self, name, item, is_rank, err)) return false;
    for (size_t i = 0; i < self->count; i++)
        if (isnan(*number_of(&self->changes[i], is_rank))) *number_of(&self->changes[i], is_rank) = usual;
    return true;
}

/* One list, or one for each module by the end of its name. A head has the list of the embedding tied to it.
 */
static bool find_tokens(const lora_adapter *self, lora_change *change, gguf_error *err) {
    static const char name[] = "trainable_token_indices";
    const cJSON *all = json_member(self->config, name), *list = all;
    if (cJSON_IsObject(all)) {
        for (list = all->child; list && !gguf_ends_with(change->module, list->string);) list = list->next;
        if (!list && cJSON_GetArraySize(all) == 1) list = all->child;
    }
    change->tokens = list;
    return cJSON_IsArray(list) ||
           refuse(self, name, all, "must list the tokens whose rows were saved; correct it", err);
}

bool lora_apply_settings(lora_adapter *adapter, gguf_error *err) {
    const cJSON *config = adapter->config;
    double rank = USUAL_RANK;
    adapter->alpha = USUAL_ALPHA;
    adapter->ties_head = cJSON_IsTrue(json_member(config, "ensure_weight_tying"));
    if (!read_number(adapter, "r", json_member(config, "r"), true, &rank, err) ||
        !read_number(adapter, "lora_alpha", json_member(config, "lora_alpha"), false, &adapter->alpha, err) ||
        !assign(adapter, "rank_pattern", true, rank, err) ||
        !assign(adapter, "alpha_pattern", false, adapter->alpha, err))
        return false;
    bool is_stabilized = cJSON_IsTrue(json_member(config, "use_rslora"));
    for (lora_change *change = adapter->changes; change < adapter->changes + adapter->count; change++) {
        change->scale = (float)(change->alpha / (is_stabilized ? sqrt(change->rank) : change->rank));
        if (change->is_stacked) change->is_transposed = is_stack_transposed(adapter, change->is_transposed);
        if (change->parts[LORA_TOKEN_ROWS] && !find_tokens(adapter, change, err)) return false;
    }
    return true;
}
