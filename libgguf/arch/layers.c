/* The settings in which a model's layers may differ: their kind, sizes, window and rotary positions. */
#include <math.h>

#include "libgguf/arch/settings.h"

#define WINDOW_PATTERN "attention.sliding_window_pattern"

static uint32_t blocks_of(const gguf_hparams *hp) { return hp->layers + hp->draft_layers; }

static uint32_t read_head_size(settings *s, const gguf_hparams *hp, const char *keys, const char *values,
                               int64_t fallback) {
    uint32_t size = setting_count(s, keys, fallback ? fallback : SETTING_REQUIRED, SETTING_MAX_HEADS);
    setting_check(s, values,
                  setting_count(s, values, fallback ? fallback : SETTING_REQUIRED, SETTING_MAX_HEADS) == size,
                  GGUF_ERR_FORMAT, "it must equal the key length");
    setting_check(s, keys, !hp->arch->heads_span_width || size * hp->heads == hp->width, GGUF_ERR_FORMAT,
                  "in this architecture it must be the width over the number of heads");
    return size;
}

static void read_turning(settings *s, const gguf_hparams *hp, const char *size, uint32_t head_size,
                         const char *base, gguf_rope *rope) {
    rope->size = setting_count(s, size, head_size, SETTING_MAX_HEADS);
    rope->base = setting_real(s, base, 10000);
    bool turns_part = hp->arch->turns_part;
    setting_check(s, size,
                  rope->size % 2 == 0 && (turns_part ? rope->size <= head_size : rope->size == head_size),
                  GGUF_ERR_FORMAT,
                  turns_part ? "it must be even, and at most the key length"
                             : "it must be even, and equal the key length");
    setting_check(s, base, rope->base > 0, GGUF_ERR_FORMAT, "it must not be 0");
}

static void read_ropes(settings *s, gguf_hparams *hp, const uint32_t head_sizes[GGUF_ROPE_KINDS]) {
    gguf_rope *rope = &hp->rope[GGUF_ROPE_GLOBAL], *local = &hp->rope[GGUF_ROPE_LOCAL];
    read_turning(s, hp, "rope.dimension_count", head_sizes[GGUF_ROPE_GLOBAL], "rope.freq_base", rope);
    /* rope.scale_linear is the spelling from before rope.scaling. */
    rope->factor = setting_real(s, "rope.scaling.factor", setting_real(s, "rope.scale_linear", 1));
    rope->magnitude = setting_real(s, "rope.scaling.attn_factor", 1);
    rope->original_context = setting_count(s, "rope.scaling.original_context_length", 0, UINT32_MAX);
    if (!rope->original_context) rope->original_context = hp->context;

    const char *kind = setting_text(s, "rope.scaling.type", "linear");
    if (strcmp(kind, "none") == 0 || rope->factor == 0) rope->factor = 1;
    rope->is_yarn = strcmp(kind, "yarn") == 0;
    setting_check(s, "rope.scaling.type",
                  rope->is_yarn || strcmp(kind, "none") == 0 || strcmp(kind, "linear") == 0 ||
                      strcmp(kind, "longrope") == 0,
                  GGUF_ERR_UNSUPPORTED, "only none, linear, yarn and longrope can be run");
    if (hp->arch->has_local_rope) {
        *local = (gguf_rope){ .factor = 1, .magnitude = rope->magnitude };
        read_turning(s, hp, "rope.dimension_count_swa", head_sizes[GGUF_ROPE_LOCAL], "rope.freq_base_swa",
                     local);
    }
    if (rope->is_yarn && rope->factor > 1) rope->magnitude *= 1 + 0.1f * logf(rope->factor);
}

static bool has_window(settings *s, const gguf_hparams *hp, uint32_t layer) {
    if (!hp->arch->lists_layers) {
        uint32_t period = setting_count(s, WINDOW_PATTERN, hp->arch->window_period, UINT32_MAX);
        return period && (layer + 1) % period != 0;
    }
    const gguf_value *list = setting_find(s, WINDOW_PATTERN);
    setting_check(s, WINDOW_PATTERN, list && list->kind == GGUF_KIND_BOOL && list->count == hp->layers,
                  GGUF_ERR_FORMAT, "it must have a bool for each layer");
    return list && !s->failed && ((const uint8_t *)list->items)[layer];
}

static uint32_t read_dense_width(settings *s, const gguf_hparams *hp, uint32_t layer) {
    if (gguf_arch_has(hp->arch, GGUF_ROLE_FFN_UP_SHARED))
        return setting_count(s, "expert_shared_feed_forward_length", SETTING_REQUIRED, SETTING_MAX_SIZE);
    if (hp->experts && !gguf_arch_has(hp->arch, GGUF_ROLE_EXPERTS_NORM)) return 0;
    return setting_of_layer(s, "feed_forward_length", layer, blocks_of(hp), SETTING_REQUIRED,
                            SETTING_MAX_SIZE);
}

/* The last layers read the keys and values of the last one before them that has a window if they do. */
static void share_caches(settings *s, gguf_hparams *hp) {
    static const char name[] = "attention.shared_kv_layers";
    uint32_t owners = hp->layers - setting_count(s, name, 0, hp->layers - 1);
    for (uint32_t i = owners; !s->failed && i < hp->layers; i++) {
        uint32_t end = owners;
        while (end && hp->layer[end - 1].window != hp->layer[i].window) end--;
        setting_check(
            s, name, end && hp->layer[end - 1].kv_heads == hp->layer[i].kv_heads, GGUF_ERR_FORMAT,
            "it must leave a layer of each kind, with as many KV heads, to make the keys and values");
        if (s->failed) return;
        hp->layer[i].cache_layer = (uint16_t)(end - 1);
        hp->layer[end - 1].borrowers++;
    }
}

void settings_read_layers(settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    uint32_t sizes[GGUF_ROPE_KINDS];
    sizes[GGUF_ROPE_GLOBAL] = sizes[GGUF_ROPE_LOCAL] =
        read_head_size(s, hp, "attention.key_length", "attention.value_length", hp->width / hp->heads);
    if (arch->lists_layers)
        sizes[GGUF_ROPE_LOCAL] =
            read_head_size(s, hp, "attention.key_length_swa", "attention.value_length_swa", 0);
    bool turns = arch->positions != GGUF_POSITIONS_LEARNED;
    if (arch->has_multipliers) turns = setting_flag(s, "rope.scaling.finetuned", true);
    if (turns) read_ropes(s, hp, sizes);
    uint32_t window = arch->window_period
                          ? setting_count(s, "attention.sliding_window", arch->usual_window, UINT32_MAX)
                          : 0;
    uint32_t interval = hp->delta.taps ? setting_count(s, "full_attention_interval", 4, UINT32_MAX) : 1;

    for (uint32_t i = 0; !s->failed && i < blocks_of(hp); i++) {
        gguf_layer *l = &hp->layer[i];
        l->is_delta = i < hp->layers && (i + 1) % interval != 0;
        l->window = window && has_window(s, hp, i) ? window : 0;
        l->rope = l->window && arch->has_local_rope ? GGUF_ROPE_LOCAL : GGUF_ROPE_GLOBAL;
        l->head_size = sizes[l->rope];
        if (!turns || l->is_delta || (arch->no_rope_period && (i + 1) % arch->no_rope_period == 0))
            l->rope = GGUF_ROPE_NONE;
        l->kv_heads =
            setting_of_layer(s, "attention.head_count_kv", i, blocks_of(hp), hp->heads, SETTING_MAX_HEADS);
        setting_check(s, "attention.head_count_kv", l->kv_heads && hp->heads % l->kv_heads == 0,
                      GGUF_ERR_FORMAT, "it must divide the number of heads");
        l->ffn_width = read_dense_width(s, hp, i);
        l->cache_layer = (uint16_t)i;
        hp->kv_heads = GGUF_MAX(hp->kv_heads, l->kv_heads);
        hp->head_size = GGUF_MAX(hp->head_size, l->head_size);
        hp->ffn_width = GGUF_MAX(hp->ffn_width, l->ffn_width);
    }
    if (arch->lists_layers && !s->failed) share_caches(s, hp);
}
