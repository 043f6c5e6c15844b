/* Added tokens that can overlap in a text. The source takes the leftmost, and llama.cpp the longest. */
#include <ctype.h>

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

typedef enum { OVERLAP_NONE, OVERLAP_RARE, OVERLAP_LIKELY, OVERLAP_KIND_COUNT } overlap;

/* Whether the end of a token starts another that llama.cpp may take first. One that starts with the whole
 * token, as in runs of spaces, wins in the source too. Ordinary text does not run two words into each other,
 * nor a marker into anything. */
static overlap overlap_of(const hf_tokenizer *tok, const gguf_strmap *starts, uint32_t id) {
    gguf_str text = compared_text(tok, id);
    overlap found = OVERLAP_NONE;
    for (size_t at = 1; at < text.size; at++) {
        uint32_t other = gguf_strmap_find(starts, (gguf_str){ text.data + at, text.size - at });
        if (other == HF_NO_TOKEN || tok->texts[other].size < text.size ||
            gguf_starts_with(tok->texts[other].data, text.data))
            continue;
        bool in_word = isalnum((uint8_t)text.data[at - 1]) && isalnum((uint8_t)text.data[at]);
        if (!in_word && !hf_token_is_marker(tok, id) && !hf_token_is_marker(tok, other))
            return OVERLAP_LIKELY;
        found = OVERLAP_RARE;
    }
    return found;
}

bool hf_overlaps_check(const hf_tokenizer *tok) {
    static const char fate[] = "its end starts another, and where a text has both, llama.cpp takes the "
                               "longer and the source the first";
    gguf_strmap starts = { 0 };
    hf_tally tokens[OVERLAP_KIND_COUNT] = { 0 };
    bool ok = index_starts(tok, &starts);
    for (uint32_t id = 0; ok && id < tok->rows; id++)
        hf_tally_add(&tokens[overlap_of(tok, &starts, id)], tok->texts[id].data, id);
    gguf_strmap_free(&starts);
    hf_tally_report(tok, &tokens[OVERLAP_RARE], "added token", fate);
    return ok && hf_tally_refuse(tok, &tokens[OVERLAP_LIKELY], "added token", fate);
}
