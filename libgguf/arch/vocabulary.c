#include "libgguf/arch/vocabulary.h"

#include <stdio.h>

/* A byte that is visible in Latin-1 is spelled as itself. The others take the characters from U+0100 on. */
static const struct {
    uint32_t first_byte, count, first_character;
} invisible[] = { { 0x00, 33, 0x100 }, { 0x7F, 34, 0x121 }, { 0xAD, 1, 0x143 } };

size_t gguf_byte_level_spell(uint8_t byte, char out[4]) {
    for (size_t i = 0; i < GGUF_COUNT_OF(invisible); i++) {
        uint32_t offset = byte - invisible[i].first_byte;
        if (offset < invisible[i].count) return gguf_utf8_encode(invisible[i].first_character + offset, out);
    }
    return gguf_utf8_encode(byte, out);
}

int gguf_byte_level_byte(uint32_t code_point) {
    for (size_t i = 0; i < GGUF_COUNT_OF(invisible); i++) {
        uint32_t offset = code_point - invisible[i].first_character;
        if (offset < invisible[i].count) return (int)(invisible[i].first_byte + offset);
        if (code_point - invisible[i].first_byte < invisible[i].count) return -1;
    }
    return code_point < 0x100 ? (int)code_point : -1;
}

gguf_byte_token_text gguf_byte_token(uint8_t byte) {
    gguf_byte_token_text token;
    snprintf(token.text, sizeof token.text, "<0x%02X>", byte);
    return token;
}

int gguf_byte_of_token(gguf_str token) {
    if (token.size != 6 || memcmp(token.data, "<0x", 3) != 0) return -1;
    uint8_t byte = (uint8_t)strtoul((char[]){ token.data[3], token.data[4], 0 }, NULL, 16);
    return gguf_str_equal(token, gguf_str_of(gguf_byte_token(byte).text)) ? byte : -1;
}

static const char *const stop_spellings[] = {
    "<|endoftext|>", "<|end_of_text|>",
    "</s>",          "<eos>",
    "[EOS]",         "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "<|im_end|>",    "<|eot_id|>",
    "<|eom_id|>",    "<|end|>",
    "<|return|>",    "<|call|>",
    "<|calls|>",     "<|flush|>",
    "<end_of_turn>", "<end_of_utterance>",
    "<turn|>",       "<|tool_response>",
    "<EOT>",         "_<EOT>",
    "[EOT]",         "[e~[",
};
_Static_assert(GGUF_COUNT_OF(stop_spellings) <= GGUF_MAX_SPELLED_STOPS, "every spelling needs a place");

static bool has(const gguf_strmap *ids, const char *token) {
    return gguf_strmap_find(ids, gguf_str_of(token)) != GGUF_STRMAP_NONE;
}

/* In Gemma 4 the one is HTML, and in gpt-oss's format the other ends only a part of a reply. */
bool gguf_never_stops(const gguf_strmap *ids, const char *token) {
    if (strcmp(token, "</s>") == 0) return has(ids, "<|tool_response>");
    return strcmp(token, "<|end|>") == 0 && (has(ids, "<|return|>") || has(ids, "<|flush|>")) &&
           (has(ids, "<|call|>") || has(ids, "<|calls|>"));
}

size_t gguf_spelled_stops(const gguf_strmap *ids, uint32_t out[GGUF_MAX_SPELLED_STOPS]) {
    size_t count = 0;
    for (size_t i = 0; i < GGUF_COUNT_OF(stop_spellings); i++) {
        uint32_t id = gguf_strmap_find(ids, gguf_str_of(stop_spellings[i]));
        if (id != GGUF_STRMAP_NONE && !gguf_never_stops(ids, stop_spellings[i])) out[count++] = id;
    }
    return count;
}

bool gguf_is_visible_marker(const char *token) {
    static const char *const markers[] = { "<|channel>",   "<channel|>",       "<|tool_call>",
                                           "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                           "<|\"|>" };
    for (size_t i = 0; i < GGUF_COUNT_OF(markers); i++)
        if (strcmp(token, markers[i]) == 0) return true;
    return false;
}
