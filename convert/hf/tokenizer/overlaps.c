/* Added tokens that can overlap in a text. The source takes the leftmost, and llama.cpp the longest. */
#include "convert/hf/tokenizer/parts.h"

enum { LONGEST_COMPARED = 128 }; /* The work for a token grows with the square of its length. */

static gguf_str compared_text(const hf_tokenizer *tok, uint32_t id) {
    bool compares = hf_token_is_added(tok, id) && tok->texts[id].size <= LONGEST_COMPARED;
    return compares ? tok->texts[id] : (gguf_str){ 0 };
}

/* Maps each start of an added token, short of the whole, to the longest token that has it. */
static bool index_starts(const hf_tokenizer *tok, gguf_strmap *starts) {
    for (uint32_t id = 0, other; id < tok->rows; id++) {
        gguf_str text = compared_text(tok, id);
        for (gguf_str start = { text.data, 1 }; start.size < text.size; start.size++) {
            if (!gguf_strmap_add(starts, start, id, &other, tok->err)) return false;
            if (other != HF_NO_TOKEN && tok->texts[other].size < text.size)
                gguf_strmap_renumber(starts, start, id);
        }
    }
    return true;
}

/* Whether the end of a token starts another that llama.cpp may take first. One that starts with the whole
 * token, as in runs of spaces, wins in the source too. */
static bool may_lose(const hf_tokenizer *tok, const gguf_strmap *starts, uint32_t id) {
    gguf_str text = compared_text(tok, id);
    for (size_t at = 1; at < text.size; at++) {
        uint32_t other = gguf_strmap_find(starts, (gguf_str){ text.data + at, text.size - at });
        if (other != HF_NO_TOKEN && tok->texts[other].size >= text.size &&
            !gguf_starts_with(tok->texts[other].data, text.data))
            return true;
    }
    return false;
}

bool hf_overlaps_note(const hf_tokenizer *tok) {
    gguf_strmap starts = { 0 };
    hf_tally losers = { 0 };
    bool ok = index_starts(tok, &starts);
    for (uint32_t id = 0; ok && id < tok->rows; id++)
        if (may_lose(tok, &starts, id)) hf_tally_add(&losers, tok->texts[id].data, id);
    hf_tally_report(tok, &losers, "added token",
                    "its end starts another, and where a text has both, llama.cpp takes the longer and the "
                    "source the first");
    gguf_strmap_free(&starts);
    return ok;
}
