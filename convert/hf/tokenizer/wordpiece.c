/* WordPiece, from tokenizer.json or from vocab.txt. */
#include "convert/hf/tokenizer/parts.h"
#include "convert/lines.h"

#define CONTINUATION "##"

enum { LONGEST_EVERYDAY_WORD = 40 };

static bool imply_bert(hf_tokenizer *tok) {
    static const char settings[] =
        "{\"unk_token\":\"[UNK]\",\"sep_token\":\"[SEP]\",\"pad_token\":\"[PAD]\",\"cls_token\":\"[CLS]\","
        "\"mask_token\":\"[MASK]\",\"add_bos_token\":true,\"add_eos_token\":true}";
    return (tok->implied = json_parse(gguf_str_of(settings), tok->file, tok->err)) != NULL;
}

static bool require_unknown(const hf_tokenizer *tok) {
    return tok->unknown < tok->rows ||
           hf_tokenizer_damaged(tok, "WordPiece needs %s, which the vocabulary lacks", "its unk_token");
}

static bool read_steps(const hf_tokenizer *tok, const cJSON *step, bool *is_bert) {
    for (const cJSON *part = hf_first_item(json_member(step, "pretokenizers")); part; part = part->next)
        if (!read_steps(tok, part, is_bert)) return false;
    *is_bert |= hf_is_text(step, "type", "BertPreTokenizer");
    return !step || hf_is_text(step, "type", "BertPreTokenizer") || hf_is_text(step, "type", "Sequence") ||
           hf_tokenizer_leave_out(tok, "pre-tokenizer", json_text(step, "type", "with no type"));
}

bool hf_wordpiece_read(hf_tokenizer *tok, const cJSON *root) {
    const cJSON *model = json_member(root, "model"), *limit = json_member(model, "max_input_chars_per_word");
    const char *prefix = json_text(model, "continuing_subword_prefix", CONTINUATION);
    if (strcmp(prefix, CONTINUATION) != 0)
        return gguf_fail(tok->err, GGUF_ERR_UNSUPPORTED,
                         "WordPiece with the continuing_subword_prefix \"%.20s\" is not supported, only with "
                         "\"" CONTINUATION "\"; use the model through transformers",
                         prefix);
    uint32_t longest = GGUF_USUAL_LONGEST_WORD;
    if (limit && !hf_token_id_read(limit, &longest))
        return hf_tokenizer_damaged(tok, "%s is not a count", "max_input_chars_per_word");
    if (longest != GGUF_USUAL_LONGEST_WORD) gguf_keys_set_u32(tok->keys, GGUF_KEY_LONGEST_WORD, longest);
    if (longest < LONGEST_EVERYDAY_WORD &&
        !hf_tokenizer_inexact(tok, tok->file, GGUF_IN_LLAMA_CPP,
                              "by max_input_chars_per_word, a word of more than %u characters is unknown, "
                              "but llama.cpp has no such limit",
                              longest))
        return false;
    tok->unknown = hf_token_named(tok, json_text(model, "unk_token", "[UNK]"));
    bool is_bert = false;
    return read_steps(tok, json_member(root, "pre_tokenizer"), &is_bert) &&
           (is_bert || hf_tokenizer_leave_out(tok, "absence of", "BertPreTokenizer")) &&
           require_unknown(tok) && imply_bert(tok);
}

/* A token's id is the number of its line. */
static bool read_lines(hf_tokenizer *tok, gguf_str text) {
    uint32_t id = 0;
    for (gguf_str line; gguf_next_line(&text, &line); id++)
        if (line.size && !hf_vocabulary_add(tok, line, id, GGUF_TOKEN_NORMAL)) return false;
    return true;
}

bool hf_tokenizer_from_vocab_txt(hf_tokenizer *tok, const char *path) {
    const char *class = json_text(tok->settings, "tokenizer_class", "BertTokenizer");
    const cJSON *strip = json_member(tok->settings, "strip_accents");
    bool lowercase = !cJSON_IsFalse(json_member(tok->settings, "do_lower_case"));
    tok->algorithm = HF_WORDPIECE;
    gguf_normalizer_add_bert(&tok->normalizer, true,
                             !cJSON_IsFalse(json_member(tok->settings, "tokenize_chinese_chars")),
                             strip ? cJSON_IsTrue(strip) : lowercase, lowercase);
    if (!strstr(class, "BertTokenizer") && !gguf_starts_with(class, "ElectraTokenizer") &&
        !hf_tokenizer_leave_out(tok, "rules of the class", class))
        return false;
    if (!cJSON_IsBool(json_member(tok->settings, "do_lower_case")))
        gguf_note(tok->env,
                  "tokenizer_config.json has no do_lower_case, so text is lowercased, as in transformers; "
                  "for a cased model, set it to false there");
    gguf_buffer text = { 0 };
    bool ok = imply_bert(tok) && hf_lines_read(path, "a list of tokens", &text, tok->env, tok->err) &&
              read_lines(tok, (gguf_str){ text.data, text.size }) && hf_added_tokens_read(tok, NULL);
    gguf_buffer_free(&text);
    if (ok) tok->unknown = hf_role_find(tok, "unk", false).id;
    return ok && require_unknown(tok);
}

/* Where two would be spelled alike, the earlier kind keeps its row. */
typedef enum { KIND_ADDED, KIND_START, KIND_CONTINUATION, KIND_COUNT } token_kind;

static token_kind kind_of(const hf_tokenizer *tok, uint32_t id, gguf_str text) {
    if (tok->types[id] != GGUF_TOKEN_NORMAL) return KIND_ADDED;
    return text.size > strlen(CONTINUATION) && gguf_starts_with(text.data, CONTINUATION) ? KIND_CONTINUATION
                                                                                         : KIND_START;
}

/* GGUF marks the start of a word, not the rest: "play" and "##ing" become "▁play" and "ing". */
static bool respell(hf_tokenizer *tok, const gguf_str *old) {
    hf_tally lost = { 0 };
    gguf_buffer text = { 0 };
    bool ok = true;
    for (token_kind kind = 0; kind < KIND_COUNT; kind++) {
        for (uint32_t id = 0; ok && id < tok->rows; id++) {
            if (!old[id].size || kind_of(tok, id, old[id]) != kind) continue;
            text.size = 0;
            gguf_buffer_printf(&text, "%s%s", kind == KIND_START ? GGUF_SPACE_MARK : "",
                               old[id].data + (kind == KIND_CONTINUATION ? strlen(CONTINUATION) : 0));
            if (!(ok = gguf_buffer_finish(&text, tok->err))) break;
            bool looks_like_start = kind == KIND_CONTINUATION && text.size > GGUF_SPACE_MARK_SIZE &&
                                    gguf_starts_with(text.data, GGUF_SPACE_MARK);
            if (looks_like_start || hf_token_named(tok, text.data) != HF_NO_TOKEN)
                hf_tally_add(&lost, old[id].data, id);
            else
                ok = hf_token_place(tok, gguf_str_of(text.data), id, (gguf_token_type)tok->types[id]);
        }
    }
    if (ok)
        hf_tally_report(tok, &lost, "token",
                        "GGUF's spelling would confuse it with another, so an unused token has its place");
    gguf_buffer_free(&text);
    return ok;
}

/* By its first byte, from U+4000 to U+9FFF. */
static bool knows_chinese(const hf_tokenizer *tok) {
    for (uint32_t id = 0; id < tok->rows; id++)
        if (hf_row_is_taken(tok, id) && strpbrk(tok->texts[id].data, "\xe4\xe5\xe6\xe7\xe8\xe9")) return true;
    return false;
}

static bool check_normalizer(const hf_tokenizer *tok, bool strips) {
    const gguf_normalizer *steps = &tok->normalizer;
    bool pads = gguf_normalizer_has(steps, GGUF_STEP_PAD_HAN);
    if (!pads && knows_chinese(tok) &&
        !hf_tokenizer_inexact(
            tok, tok->file, GGUF_IN_LLAMA_CPP,
            "unlike this tokenizer's normalizer, llama.cpp takes each Chinese character for a word"))
        return false;
    if (strips != (gguf_normalizer_has(steps, GGUF_STEP_NFD) || gguf_normalizer_has(steps, GGUF_STEP_NFKD)) &&
        !hf_tokenizer_inexact(
            tok, tok->file, GGUF_IN_LLAMA_CPP,
            "this tokenizer's normalizer has only one of NFD and StripAccents, and llama.cpp does both "
            "or neither, so there letters with accents get other tokens"))
        return false;
    gguf_note(
        tok->env,
        "llama.cpp's WordPiece differs from the source's on %s%scombining marks, Hangul and very long words",
        gguf_normalizer_has(steps, GGUF_STEP_CLEAN) ? "" : "control characters, ", pads ? "" : "Chinese, ");
    return true;
}

static bool write_normalizer(const hf_tokenizer *tok) {
    const gguf_normalizer *steps = &tok->normalizer;
    bool lowercase = gguf_normalizer_has(steps, GGUF_STEP_LOWERCASE);
    bool strips = gguf_normalizer_has(steps, GGUF_STEP_DROP_NONSPACING) ||
                  gguf_normalizer_has(steps, GGUF_STEP_DROP_MARKS);
    gguf_keys_set_bool(tok->keys, GGUF_KEY_LOWERCASE, lowercase);
    gguf_keys_set_bool(tok->keys, GGUF_KEY_STRIP_ACCENTS, strips);
    if (!lowercase || !strips)
        gguf_note(
            tok->env,
            "this WordPiece tokenizer %s, but llama.cpp build 9222 always lowercases text and strips its "
            "accents, which gives wrong tokens; use a build that reads " GGUF_KEY_LOWERCASE ", such as 10572",
            lowercase ? "keeps accents" : "is cased");
    return check_normalizer(tok, strips);
}

bool hf_wordpiece_finish(hf_tokenizer *tok) {
    if (!write_normalizer(tok)) return false;
    gguf_str *old = tok->texts;
    gguf_strmap_free(&tok->ids);
    bool ok = (tok->texts = gguf_alloc(tok->rows, sizeof *tok->texts, tok->err)) && respell(tok, old);
    free(old);
    return ok;
}
