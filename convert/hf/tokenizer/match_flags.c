/* How added tokens are found in a text. llama.cpp has no keys for that, only a rule for Phi-3. */
#include <ctype.h>
#include <stdio.h>

#include "convert/hf/tokenizer/parts.h"

/* Whether that rule is right for more tokens than it is wrong for. */
static bool suits_phi3_rule(const hf_tokenizer *tok) {
    ptrdiff_t balance = 0;
    for (uint32_t id = 0; id < tok->rows; id++)
        if (hf_row_is_taken(tok, id) && hf_token_is_added(tok, id) &&
            gguf_phi3_strips_after(tok->texts[id].data))
            balance += tok->flags[id] & GGUF_MATCH_RSTRIP ? 1 : -1;
    return balance > 0 && !gguf_phi3_missing_token(&tok->ids, tok->rows);
}

static bool acts_between(uint8_t flag, uint8_t before, uint8_t after) {
    switch (flag) {
    case GGUF_MATCH_LSTRIP: return isspace(before);
    case GGUF_MATCH_RSTRIP: return isspace(after);
    case GGUF_MATCH_SINGLE_WORD: return isalnum(before) || isalnum(after);
    default:
        return true; /* The space that the normalizer puts before the token must be there, and is taken. */
    }
}

/* Whether the flag changes the tokens of ordinary text, or of every chat. */
static bool flag_matters(const hf_tokenizer *tok, uint32_t id, uint8_t flag) {
    if (!hf_token_is_marker(tok, id)) return true;
    /* A template spells a marker exactly, so normalizing it matters only if that adds a space. Llama 2's
     * first releases have the flag on <s> and </s>, which are in the vocabulary itself. */
    if (flag == GGUF_MATCH_NORMALIZED &&
        (!gguf_normalizer_has(&tok->normalizer, GGUF_STEP_PREFIX) || id < tok->ordinary_count))
        return false;
    const char *turns = tok->chat.turns, *text = tok->texts[id].data;
    for (const char *at = turns; *at && (at = strstr(at + 1, text));)
        if (acts_between(flag, (uint8_t)at[-1], (uint8_t)at[strlen(text)])) return true;
    return false;
}

static bool check_flag(const hf_tokenizer *tok, uint8_t flag, const char *name, bool by_phi3_rule) {
    hf_tally tokens[2][2] = { 0 }; /* By whether llama.cpp has the flag, and by whether that matters. */
    for (uint32_t id = 0; id < tok->rows; id++) {
        if (!hf_token_is_added(tok, id)) continue;
        bool in_llama = by_phi3_rule && gguf_phi3_strips_after(tok->texts[id].data);
        if (in_llama != ((tok->flags[id] & flag) != 0))
            hf_tally_add(&tokens[in_llama][flag_matters(tok, id, flag)], tok->texts[id].data, id);
    }
    char ignored[128];
    snprintf(ignored, sizeof ignored,
             "llama.cpp ignores its flag %s, so there the text around it gets other tokens", name);
    const char *fates[] = { ignored,
                            "it has no rstrip, but llama.cpp drops the white space after it, as for Phi-3" };
    for (size_t i = 0; i < GGUF_COUNT_OF(fates); i++) {
        if (!hf_tally_refuse(tok, &tokens[i][true], "added token", fates[i])) return false;
        hf_tally_report(tok, &tokens[i][false], "added token", fates[i]);
    }
    return true;
}

bool hf_match_flags_check(const hf_tokenizer *tok) {
    bool respells = gguf_normalizer_has(&tok->normalizer, GGUF_STEP_PREFIX) ||
                    gguf_normalizer_has(&tok->normalizer, GGUF_STEP_LOWERCASE);
    return check_flag(tok, GGUF_MATCH_LSTRIP, "lstrip", false) &&
           check_flag(tok, GGUF_MATCH_RSTRIP, "rstrip", *tok->request->suits_phi3_rule) &&
           check_flag(tok, GGUF_MATCH_SINGLE_WORD, "single_word", false) &&
           (!respells || check_flag(tok, GGUF_MATCH_NORMALIZED, "normalized", false));
}

/* With no normalizer, the flag only decides which of two tokens that overlap goes first. */
static void drop_idle_flags(hf_tokenizer *tok) {
    bool matters = tok->normalizer.count;
    for (uint32_t id = 0; !matters && id < tok->rows; id++)
        matters = hf_token_is_added(tok, id) && !(tok->flags[id] & GGUF_MATCH_NORMALIZED);
    for (uint32_t id = 0; !matters && id < tok->rows; id++) tok->flags[id] &= (uint8_t)~GGUF_MATCH_NORMALIZED;
}

bool hf_match_flags_write(hf_tokenizer *tok) {
    *tok->request->suits_phi3_rule = suits_phi3_rule(tok);
    drop_idle_flags(tok);
    uint32_t *ids = gguf_alloc(tok->rows, sizeof *ids, tok->err);
    for (unsigned bit = 0; ids && bit < GGUF_MATCH_FLAG_COUNT; bit++) {
        size_t count = 0;
        for (uint32_t id = 0; id < tok->rows; id++)
            if (tok->flags[id] >> bit & 1) ids[count++] = id;
        if (count) gguf_keys_set_array(tok->keys, gguf_match_keys[bit], GGUF_KIND_U32, ids, count);
    }
    bool ok = ids != NULL;
    free(ids);
    return ok;
}
