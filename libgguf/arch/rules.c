#include "libgguf/arch/rules.h"

#include "libgguf/arch/arch.h"

enum { FIRST, SECOND, LAST }; /* Of a period. */

/* Architectures that alternate between a sliding window and the whole context. Others ignore the window,
 * unless they have an array that says which layers use it. */
static const struct window_rule {
    const char *arch;
    uint32_t period, place;
    uint32_t window; /* Where no key gives one. */
} window_rules[] = {
    { "afmoe", 4, LAST },           { "cohere2", 4, LAST },      { "cohere2moe", 4, FIRST },
    { "exaone-moe", 4, LAST, 128 }, { "exaone4", 4, LAST },      { "gemma-embedding", 6, LAST },
    { "gemma2", 2, LAST, 4096 },    { "gemma3", 6, LAST },       { "gemma3n", 5, LAST },
    { "gpt-oss", 2, LAST },         { "laguna", 4, FIRST },      { "llama4", 4, LAST, 8192 },
    { "mellum", 4, LAST },          { "modern-bert", 3, FIRST }, { "muse-glimmer", 4, LAST },
    { "olmo2", 4, LAST },           { "plamo3", 8, LAST },       { "smallthinker", 4, FIRST },
};

static const struct {
    const char *archs[5]; /* None for any that has the key. */
    const char *key;      /* Holds the period; NULL if that is fixed. */
    uint32_t period, place;
    const char *difference;
} other_rules[] = {
    { { "smollm3", "llama4", "afmoe" }, NULL, 4, LAST, "has no RoPE" },
    { { "qwen3next", "qwen35", "qwen35moe", "minimax-01" },
      "full_attention_interval",
      4,
      LAST,
      "is not recurrent" },
    { { NULL }, "interleave_moe_layer_step", 0, LAST, "has experts" },
    { { NULL }, "moe_every_n_layers", 0, SECOND, "has experts" },
    { { NULL }, "rescale_every_n_layers", 0, LAST, "halves the stream" },
    { { NULL }, "attn_res.block_size", 0, FIRST, "starts a residual block" },
};

uint32_t gguf_layer_setting(const gguf_keys *keys, const char *suffix, uint32_t layer, uint32_t fallback) {
    const gguf_value *value = gguf_keys_find(keys, gguf_arch_key(keys, suffix).text);
    size_t index = value && value->is_array ? layer : 0;
    int64_t number;
    if (!value || index >= value->count) return fallback;
    if (value->kind == GGUF_KIND_BOOL) return ((const uint8_t *)value->items)[index] != 0;
    return gguf_value_int(value, index, &number) && number >= 0 && number <= UINT32_MAX ? (uint32_t)number
                                                                                        : fallback;
}

static bool is_arch(const gguf_keys *keys, const char *name) {
    return strcmp(gguf_keys_text(keys, "general.architecture", ""), name) == 0;
}

static const struct window_rule *window_rule_of(const gguf_keys *keys) {
    for (size_t i = 0; i < GGUF_COUNT_OF(window_rules); i++)
        if (is_arch(keys, window_rules[i].arch)) return &window_rules[i];
    return NULL;
}

static uint32_t window_of(const gguf_keys *keys) {
    const struct window_rule *rule = window_rule_of(keys);
    return gguf_layer_setting(keys, "attention.sliding_window", 0, rule ? rule->window : 0);
}

/* False if there is no period, or one that marks every layer alike. */
static bool make_rhythm(const gguf_keys *keys, const char *suffix, uint32_t usual, uint32_t place,
                        gguf_rhythm *out) {
    int64_t period = suffix ? gguf_keys_int(keys, gguf_arch_key(keys, suffix).text, usual) : usual;
    out->period = period < 0 || period > UINT32_MAX ? 0 : (uint32_t)period;
    out->phase = place == LAST ? out->period - 1 : place;
    return out->period > 1;
}

static bool window_rhythm(const gguf_keys *keys, gguf_rhythm *out) {
    const struct window_rule *rule = window_rule_of(keys);
    *out = (gguf_rhythm){ "attends to the whole context" };
    return window_of(keys) && make_rhythm(keys, "attention.sliding_window_pattern", rule ? rule->period : 0,
                                          rule ? rule->place : LAST, out);
}

size_t gguf_layer_rhythms(const gguf_keys *keys, gguf_rhythm out[GGUF_MAX_RHYTHMS]) {
    _Static_assert(1 + GGUF_COUNT_OF(other_rules) <= GGUF_MAX_RHYTHMS, "every rule must have room");
    size_t count = window_rhythm(keys, out);
    for (size_t i = 0; i < GGUF_COUNT_OF(other_rules); i++) {
        bool applies = !other_rules[i].archs[0];
        for (const char *const *arch = other_rules[i].archs; *arch; arch++) applies |= is_arch(keys, *arch);
        out[count].difference = other_rules[i].difference;
        count += applies && make_rhythm(keys, other_rules[i].key, other_rules[i].period, other_rules[i].place,
                                        &out[count]);
    }
    return count;
}

uint32_t gguf_layer_window(const gguf_keys *keys, uint32_t layer) {
    gguf_rhythm rhythm;
    const char *suffix = "attention.sliding_window_pattern";
    const gguf_value *pattern = gguf_keys_find(keys, gguf_arch_key(keys, suffix).text);
    bool slides = window_rhythm(keys, &rhythm)   ? !gguf_rhythm_marks(&rhythm, layer)
                  : pattern && pattern->is_array ? gguf_layer_setting(keys, suffix, layer, 0) != 0
                                                 : pattern && rhythm.period == 0;
    return slides ? window_of(keys) : 0;
}
