/* How added tokens are found in a text. llama.cpp has no keys for that, only a rule for Phi-3. */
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

static void note_flag(const hf_tokenizer *tok, uint8_t flag, const char *name, bool by_phi3_rule) {
    hf_tally ignored = { 0 }, imposed = { 0 };
    for (uint32_t id = 0; id < tok->rows; id++) {
        if (!hf_row_is_taken(tok, id) || !hf_token_is_added(tok, id)) continue;
        bool in_llama = by_phi3_rule && gguf_phi3_strips_after(tok->texts[id].data);
        if (in_llama != ((tok->flags[id] & flag) != 0))
            hf_tally_add(in_llama ? &imposed : &ignored, tok->texts[id].data, id);
    }
    char fate[128];
    snprintf(fate, sizeof fate,
             "llama.cpp ignores its flag %s, so there the text around it may get other tokens", name);
    hf_tally_report(tok, &ignored, "added token", fate);
    hf_tally_report(tok, &imposed, "added token",
                    "it has no rstrip, but llama.cpp drops the white space after it, as for Phi-3");
}

/* With no normalizer, the flag only decides which of two tokens that overlap goes first. */
static void drop_idle_flags(hf_tokenizer *tok) {
    bool matters = tok->normalizer.count;
    for (uint32_t id = 0; !matters && id < tok->rows; id++)
        matters = hf_token_is_added(tok, id) && !(tok->flags[id] & GGUF_MATCH_NORMALIZED);
    for (uint32_t id = 0; !matters && id < tok->rows; id++) tok->flags[id] &= (uint8_t)~GGUF_MATCH_NORMALIZED;
}

bool hf_match_flags_write(hf_tokenizer *tok) {
    bool phi3 = suits_phi3_rule(tok);
    *tok->request->suits_phi3_rule = phi3;
    drop_idle_flags(tok);
    note_flag(tok, GGUF_MATCH_LSTRIP, "lstrip", false);
    note_flag(tok, GGUF_MATCH_RSTRIP, "rstrip", phi3);
    note_flag(tok, GGUF_MATCH_SINGLE_WORD, "single_word", false);
    if (gguf_normalizer_has(&tok->normalizer, GGUF_STEP_PREFIX) ||
        gguf_normalizer_has(&tok->normalizer, GGUF_STEP_LOWERCASE))
        note_flag(tok, GGUF_MATCH_NORMALIZED, "normalized", false);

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
