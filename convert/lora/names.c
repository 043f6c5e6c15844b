#include "convert/lora/names.h"

/* The first that fits counts. Any other tensor replaces the one of its own name. */
static const lora_spelling spellings[] = {
    { ".lora_A.weight", ".weight", LORA_A },
    { ".lora_B.weight", ".weight", LORA_B },
    { ".lora_B.bias", ".bias", LORA_BIAS },
    { ".lora_embedding_A", ".weight", LORA_A, .is_embedding = true },
    { ".lora_embedding_B", ".weight", LORA_B, .is_embedding = true },
    { ".lora_magnitude_vector", ".weight", LORA_MAGNITUDE },
    { ".lora_magnitude_vector.weight", ".weight", LORA_MAGNITUDE },
    { ".token_adapter.trainable_tokens_delta", ".weight", LORA_TOKEN_ROWS },
    { ".token_adapter.base_layer.weight", ".weight", LORA_REPLACEMENT, .is_copy = true },
    { ".base_layer.weight", ".weight", LORA_REPLACEMENT, .is_copy = true },
    { ".base_layer.bias", ".bias", LORA_REPLACEMENT },
    { ".modules_to_save.weight", ".weight", LORA_REPLACEMENT },
    { ".lora_a", ".weight", LORA_A }, /* MLX's. */
    { ".lora_b", ".weight", LORA_B },
    { ".m", ".weight", LORA_MAGNITUDE },
    { "", "", LORA_REPLACEMENT },
};

static void cut(char *start, size_t length) { memmove(start, start + length, strlen(start + length) + 1); }

hf_new_name lora_unwrapped(const char *name) {
    static const char value_model[] = "pretrained_model."; /* TRL's wrapper, beside a value head. */
    hf_new_name plain = hf_unwrapped_name(name);
    if (gguf_starts_with(plain.text, value_model))
        plain = hf_unwrapped_name(plain.text + strlen(value_model));
    for (char *at; (at = strstr(plain.text, "language_model.language_model."));)
        cut(at, strlen("language_model."));
    return plain;
}

/* In memory, PEFT keeps each of these in a dictionary by the adapter's name. */
static void take_adapter_name(lora_name *name) {
    static const char *const holders[] = { ".lora_A.",
                                           ".lora_B.",
                                           ".lora_embedding_A.",
                                           ".lora_embedding_B.",
                                           ".modules_to_save.",
                                           ".lora_magnitude_vector.",
                                           ".trainable_tokens_delta." };
    for (size_t i = 0; i < GGUF_COUNT_OF(holders); i++) {
        char *part = strstr(name->plain.text, holders[i]);
        if (!part) continue;
        part += strlen(holders[i]);
        if (strcmp(part, "weight") == 0 || strcmp(part, "bias") == 0) return;
        size_t length = strcspn(part, ".");
        memcpy(name->adapter.text, part, length);
        cut(part - 1, length + 1);
        return;
    }
}

lora_name lora_name_of(const char *saved) {
    lora_name name = { lora_unwrapped(saved), .spelling = spellings };
    take_adapter_name(&name);
    while (!gguf_ends_with(name.plain.text, name.spelling->ending)) name.spelling++;
    return name;
}

bool lora_is_leftover(const char *plain) {
    static const char *const parts[] = {
        ".original_module.", /* The base's own, beside the trained copy. */
        ".lora_velora_embed",
        ".lora_monteclora_sampler.", /* Only training uses these. */
        "rotary_emb.inv_freq",
    };
    for (size_t i = 0; i < GGUF_COUNT_OF(parts); i++)
        if (strstr(plain, parts[i])) return true;
    return gguf_starts_with(plain, "v_head."); /* TRL's value head. */
}
