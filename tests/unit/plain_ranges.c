/* Ranges in which markers stay text: they change nothing else, whatever the normalizer does around them. */
#include "libgguf/arch/text_rules.h"
#include "libgguf/arch/vocabulary.h"
#include "run/text/tokenizer/tokenizer.h"
#include "tests/unit/check.h"

/* A control token that is found in the raw text, one that is found in the normalized text, a marker that is
 * stored as user-defined, and a word that is. The pieces of ordinary text follow. */
enum { RAW, LATE, VISIBLE, WORD };
static const char *const spellings[] = { "<r>", "<l>", "<channel|>", "<w>",     GGUF_SPACE_MARK,
                                         "a",   "b",   "ab",         "\u2581a", "\u00e1" };
enum { SPELLED = GGUF_COUNT_OF(spellings), TOKENS = SPELLED + 256, TURNS = 8 };

/* Normalizers lengthen or shorten most of these, and the marks and Hangul compose across a range's edge. */
static const char *const fillers[] = { "a",      "b",      " ",      "<w>",    "\u0301",
                                       "\ufdfa", "\uff21", "\u1100", "\u1161", "\uffc2" };

static void describe(gguf_keys *keys, const char *normalizer) {
    gguf_byte_token_text bytes[256];
    gguf_str texts[TOKENS];
    int32_t types[TOKENS];
    for (size_t id = 0; id < TOKENS; id++) {
        if (id >= SPELLED) bytes[id - SPELLED] = gguf_byte_token((uint8_t)(id - SPELLED));
        texts[id] = gguf_str_of(id < SPELLED ? spellings[id] : bytes[id - SPELLED].text);
        types[id] = id < SPELLED ? GGUF_TOKEN_NORMAL : GGUF_TOKEN_BYTE;
    }
    types[RAW] = types[LATE] = GGUF_TOKEN_CONTROL;
    types[VISIBLE] = types[WORD] = GGUF_TOKEN_USER_DEFINED;
    gguf_keys_set_text(keys, "tokenizer.ggml.model", "llama");
    gguf_keys_set_array(keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING, texts, TOKENS);
    gguf_keys_set_array(keys, "tokenizer.ggml.token_type", GGUF_KIND_I32, types, TOKENS);
    gguf_keys_set_array(keys, "tokenizer.ggml.scores", GGUF_KIND_F32, (float[TOKENS]){ 0 }, TOKENS);
    gguf_keys_set_array(keys, "tokenizer.ggufkit.added.normalized", GGUF_KIND_U32, &(uint32_t){ LATE }, 1);
    gguf_keys_set_text(keys, GGUF_KEY_NORMALIZER, normalizer);
}

typedef struct {
    gguf_buffer text;
    tokenizer_range messages[TURNS];
} dialogue;

/* With `disguised`, the markers in messages have a capital: the same text, but no tokens. */
static dialogue make_dialogue(check *t, bool has_markers, bool disguised) {
    static const char *const disguises[] = { "<R>", "<L>", "<Channel|>" };
    dialogue d = { 0 };
    for (size_t part = 0; part <= 2 * (size_t)TURNS; part++) {
        bool is_message = part % 2;
        size_t start = d.text.size;
        for (size_t left = check_below(t, 5); left; left--) {
            const char *const *markers = is_message && disguised ? disguises : spellings;
            bool is_marker = (has_markers || !is_message) && !check_below(t, 3);
            gguf_buffer_printf(&d.text, "%s",
                               is_marker ? markers[check_below(t, WORD)]
                                         : fillers[check_below(t, GGUF_COUNT_OF(fillers))]);
        }
        if (is_message) d.messages[part / 2] = (tokenizer_range){ start, d.text.size };
    }
    return d;
}

/* Frees the dialogue. A capital's byte token becomes that of the small letter, which undoes a disguise. */
static token_list encode(const tokenizer *tok, dialogue d, size_t range_count) {
    gguf_error err = { 0 };
    token_list ids = { 0 };
    check_require(tokenizer_encode_ranges(tok, (gguf_str){ d.text.data, d.text.size }, d.messages,
                                          range_count, TOKENIZER_PARSE_SPECIAL, &ids, &err),
                  err.what);
    gguf_buffer_free(&d.text);
    for (size_t i = 0; i < ids.count; i++)
        if (ids.ids[i] >= SPELLED + 'A' && ids.ids[i] <= SPELLED + 'Z') ids.ids[i] += 'a' - 'A';
    return ids;
}

static void check_dialogue(check *t, const tokenizer *tok, bool has_markers) {
    uint64_t random = t->random;
    token_list got = encode(tok, make_dialogue(t, has_markers, false), TURNS);
    t->random = random;
    token_list wanted = encode(tok, make_dialogue(t, has_markers, true), 0);
    if (check_that(t, got.count == wanted.count, "%zu tokens, not %zu", got.count, wanted.count) && got.count)
        check_same(t, got.ids, wanted.ids, got.count * sizeof *got.ids, "the ids of the whole text");
    free(got.ids);
    free(wanted.ids);
}

static void check_normalizers(check *t) {
    static const char *const normalizers[] = { "", "prefix mark_spaces", "nfc", "nfkc prefix mark_spaces" };
    for (size_t i = 0; i < GGUF_COUNT_OF(normalizers); i++) {
        gguf_error err = { 0 };
        gguf_source source = { .path = "the vocabulary" };
        describe(&source.keys, normalizers[i]);
        tokenizer *tok = tokenizer_open(&source, &err);
        check_require(tok, err.what);
        for (int round = 0; round < 1000; round++) {
            check_subject(t, "the normalizer \"%s\", dialogue %d", normalizers[i], round);
            check_dialogue(t, tok, round % 2);
        }
        tokenizer_close(tok);
        gguf_keys_free(&source.keys);
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_normalizers };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
