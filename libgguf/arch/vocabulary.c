#include "libgguf/arch/vocabulary.h"

#include <stdio.h>

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

const char gguf_gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SIGNS "|\\s+(?!\\S)|\\s+";
static const char llama3[] = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SIGNS "[\\r\\n]*|" SPACES;
static const char qwen2[] = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SIGNS "[\\r\\n]*|" SPACES;
static const char qwen35[] =
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES;
static const char o200k[] = LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION
                                       "?|\\p{N}{1,3}|" SIGNS "[\\r\\n/]*|" SPACES;
static const char tekken[] =
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SIGNS "[\\r\\n/]*|" SPACES;
static const char deepseek3[] = "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|"
                                "[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
                                " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES;
static const char han_and_kana[] = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+";
static const char eastern_scripts[] = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+";

#define BLOOM_STOPS ".,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c"

/* clang-format off */
#define SPLIT(text) { GGUF_SPLIT_PATTERN, text }
#define SPLIT_ALL(text) { GGUF_SPLIT_PATTERN, text, .leaves_no_gaps = true }
/* clang-format on */

static const char ascii_case[] = "outside ASCII, where it knows no letter case and takes marks for signs";

const gguf_pre_tokenizer gguf_pre_tokenizers[] = {
    { { "gpt-2", "phi-2", "olmo", "mpt", "granite-docling" }, { SPLIT_ALL(gguf_gpt2_pattern) } },
    { { "smollm", "starcoder", "refact", "command-r", "exaone" },
      { { GGUF_SPLIT_EACH_DIGIT }, SPLIT_ALL(gguf_gpt2_pattern) } },
    { { "llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2", "pixtral" },
      { SPLIT_ALL(llama3) },
      .ignore_merges = true,
      .adds_bos = true },
    { { "dbrx", "smaug-bpe", "glm4" }, { SPLIT_ALL(llama3) } },
    { { "qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan" }, { SPLIT_ALL(qwen2) } },
    { { "qwen35" }, { SPLIT_ALL(qwen35) } },
    { { "gpt-4o", "llama4", "minimax-m2" }, { SPLIT_ALL(o200k) }, .llama_caveat = ascii_case },
    { { "tekken" },
      { SPLIT_ALL(tekken) },
      .ignore_merges = true,
      .adds_bos = true,
      .llama_caveat = ascii_case },
    { { "deepseek-v3", "hunyuan-dense" }, { SPLIT("\\p{N}{1,3}"), SPLIT(han_and_kana), SPLIT(deepseek3) } },
    { { "deepseek-coder" },
      { SPLIT("[\\r\\n]"),
        SPLIT("\\s?\\p{L}+"),
        SPLIT("\\s?\\p{P}+"),
        SPLIT(eastern_scripts),
        { GGUF_SPLIT_EACH_DIGIT } },
      .llama_caveat = "around the ideographic space, U+3000" },
    { { "bloom", "poro-chat", "gpt3-finnish" },
      { { GGUF_SPLIT_PATTERN, " ?[^(\\s|[" BLOOM_STOPS "])]+", .pcre = " ?[^(\\s|" BLOOM_STOPS ")]+" } } },
    { { "falcon" },
      { { GGUF_SPLIT_PUNCTUATION_RUNS },
        SPLIT_ALL(gguf_gpt2_pattern),
        { GGUF_SPLIT_DIGIT_RUNS, .on_bytes = true },
        { GGUF_SPLIT_PATTERN, "[0-9][0-9][0-9]", .on_bytes = true } },
      .llama_caveat = "around digits" },
    { { NULL } },
};

const gguf_pre_tokenizer *gguf_pre_tokenizer_named(const char *name) {
    for (const gguf_pre_tokenizer *pre = gguf_pre_tokenizers; pre->names[0]; pre++)
        for (size_t i = 0; i < GGUF_MAX_PRE_TOKENIZER_NAMES && pre->names[i]; i++)
            if (strcmp(pre->names[i], name) == 0) return pre;
    return NULL;
}

gguf_pre_tokenizer_list gguf_pre_tokenizer_names(void) {
    gguf_pre_tokenizer_list list = { "" };
    for (const gguf_pre_tokenizer *pre = gguf_pre_tokenizers; pre->names[0]; pre++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", pre->names[0]);
    }
    return list;
}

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

static const struct {
    const char *text;
    const char *unless; /* In a vocabulary that has this token too, it means something else. */
} stop_spellings[] = {
    { "<|endoftext|>" },
    { "<|end_of_text|>" },
    { "</s>", "<|tool_response>" },
    { "<eos>" },
    { "[EOS]" },
    { "<\uff5cend\u2581of\u2581sentence\uff5c>" },
    { "<|im_end|>" },
    { "<|eot_id|>" },
    { "<|eom_id|>" },
    { "<|end|>", "<|return|>" },
    { "<|return|>" },
    { "<|call|>" },
    { "<|calls|>" },
    { "<|flush|>" },
    { "<end_of_turn>" },
    { "<end_of_utterance>" },
    { "<turn|>" },
    { "<|tool_response>" },
    { "<EOT>" },
    { "_<EOT>" },
    { "[EOT]" },
};
_Static_assert(GGUF_COUNT_OF(stop_spellings) <= GGUF_MAX_SPELLED_STOPS, "every spelling needs a place");

size_t gguf_spelled_stops(const gguf_strmap *ids, uint32_t out[GGUF_MAX_SPELLED_STOPS]) {
    size_t count = 0;
    for (size_t i = 0; i < GGUF_COUNT_OF(stop_spellings); i++) {
        const char *unless = stop_spellings[i].unless;
        if (unless && gguf_strmap_find(ids, gguf_str_of(unless)) != GGUF_STRMAP_NONE) continue;
        uint32_t id = gguf_strmap_find(ids, gguf_str_of(stop_spellings[i].text));
        if (id != GGUF_STRMAP_NONE) out[count++] = id;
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
