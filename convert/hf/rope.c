#include "convert/hf/rope.h"

#include <math.h>

#define TAU 6.283185307179586

typedef struct {
    const hf_config *config;
    const cJSON *settings; /* rope_scaling or rope_parameters; NULL if there is neither. */
    gguf_keys *keys;
    hf_rope *rope;
} importer;

static bool import_linear(const importer *in, gguf_error *err) {
    double factor = 0;
    if (!hf_config_real(in->config, in->settings, "factor", &factor, err)) return false;
    gguf_keys_set_text(in->keys, gguf_arch_key(in->keys, "rope.scaling.type").text, "linear");
    gguf_keys_set_f32(in->keys, gguf_arch_key(in->keys, "rope.scaling.factor").text, (float)factor);
    return true;
}

static bool import_llama3(const importer *in, gguf_error *err) {
    static const char original[] = "original_max_position_embeddings";
    const hf_config *config = in->config;
    hf_rope *rope = in->rope;
    rope->needs_divisors = true;
    rope->original_context = gguf_keys_real(in->keys, gguf_arch_key(in->keys, "context_length").text, 0);
    if (!hf_config_real(config, in->settings, "factor", &rope->factor, err) ||
        !hf_config_real(config, in->settings, "low_freq_factor", &rope->low_turns, err) ||
        !hf_config_real(config, in->settings, "high_freq_factor", &rope->high_turns, err) ||
        !hf_config_real(config, in->settings, original, &rope->original_context, err) ||
        !hf_config_real(config, config->json, original, &rope->original_context,
                        err)) /* The outer one wins. */
        return false;
    if (rope->high_turns >= rope->low_turns) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "it is below low_freq_factor; correct it");
    return hf_fail_in_field(err, config, "high_freq_factor");
}

static bool import_scaling(const importer *in, gguf_error *err) {
    const cJSON *item = json_member(in->settings, "rope_type");
    if (!item) item = json_member(in->settings, "type");
    const char *kind = !item ? "default" : cJSON_IsString(item) ? item->valuestring : "not a string";
    if (strcmp(kind, "linear") == 0) return import_linear(in, err);
    if (strcmp(kind, "llama3") == 0) return import_llama3(in, err);
    if (!item && json_member(in->settings, "factor"))
        gguf_error_set(err, GGUF_ERR_FORMAT, "it has a factor but no rope_type; add the kind of scaling");
    else if (strcmp(kind, "default") != 0)
        gguf_error_set(
            err, GGUF_ERR_UNSUPPORTED,
            "its rope_type is %s, and only default, linear and llama3 can be converted; without the "
            "scaling the model would run wrong, most of all on long prompts",
            kind);
    else
        return true;
    return hf_fail_in_field(err, in->config, in->settings->string);
}

/* A setting that may stand inside the rope settings or, failing that, beside them. */
static bool read_either(const importer *in, const char *name, double *value, gguf_error *err) {
    const cJSON *object = json_member(in->settings, name) ? in->settings : in->config->json;
    return hf_config_real(in->config, object, name, value, err);
}

static bool find_settings(importer *in, gguf_error *err) {
    static const char *const names[] = { "rope_scaling", "rope_parameters" }; /* The old one wins. */
    for (size_t i = 0; i < GGUF_COUNT_OF(names) && !in->settings; i++) {
        const cJSON *item = json_member(in->config->json, names[i]);
        if (!item) continue;
        bool flat = cJSON_IsObject(item);
        for (const cJSON *member = item->child; member; member = member->next)
            flat &= !cJSON_IsObject(member);
        if (!flat) {
            gguf_error_set(err, GGUF_ERR_FORMAT,
                           "it must be one object of settings for all layers; correct it");
            return hf_fail_in_field(err, in->config, names[i]);
        }
        if (item->child) in->settings = item;
    }
    return true;
}

bool hf_rope_import(const hf_config *config, gguf_keys *keys, hf_rope *rope, gguf_error *err) {
    importer in = { .config = config, .keys = keys, .rope = rope };
    double share = 1;
    *rope = (hf_rope){ .base = hf_config_default(config, "rope_theta") };
    if (config->arch->positions == GGUF_POSITIONS_LEARNED) return true;
    if (!find_settings(&in, err) || !read_either(&in, "rope_theta", &rope->base, err) ||
        !read_either(&in, "partial_rotary_factor", &share, err))
        return false;
    if (share != 1) {
        gguf_error_set(
            err, GGUF_ERR_UNSUPPORTED,
            "it is %g, but GGUF's %s turns the whole of each head; only a checkpoint with 1 can be "
            "converted",
            share, config->arch->name);
        return hf_fail_in_field(err, config, "partial_rotary_factor");
    }
    gguf_keys_set_f32(keys, gguf_arch_key(keys, "rope.freq_base").text, (float)rope->base);
    return !in.settings || import_scaling(&in, err);
}

void hf_rope_divisors(const hf_rope *rope, size_t pairs, float *out) {
    for (size_t i = 0; i < pairs; i++) {
        /* A pair that turns often within the original context keeps its frequency, and one that turns seldom
         * is slowed by the whole factor. Between the two, the frequencies are blended. */
        double turns = rope->original_context / (TAU * pow(rope->base, (double)i / (double)pairs));
        double kept = turns >= rope->high_turns ? 1
                      : turns <= rope->low_turns
                          ? 0
                          : (turns - rope->low_turns) / (rope->high_turns - rope->low_turns);
        out[i] = (float)(1 / (kept + (1 - kept) / rope->factor));
    }
}
