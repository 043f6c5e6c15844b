/* Scores for a list of merges. Two neighbours that spell a token have gone through the same merges as that
 * token's text does alone. So only the last of those can ever make it, and its rank gives an exact score. */
#include "convert/hf/tokenizer/parts.h"

typedef struct {
    hf_tokenizer *tok;
    merger merge;
    token_list symbols;
} tracer;

/* Leaves in `symbols` what the merges make of a text. A character that has no token is -1. */
static bool trace(tracer *job, gguf_str text) {
    job->symbols.count = 0;
    for (size_t at = 0, end; at < text.size; at = end) {
        for (end = at + 1; end < text.size && ((uint8_t)text.data[end] & 0xC0) == 0x80;) end++;
        uint32_t id = gguf_strmap_find(&job->tok->ids, (gguf_str){ text.data + at, end - at });
        if (!token_list_append(&job->symbols, (int32_t)id, job->tok->err)) return false;
    }
    job->merge.last_rank = 0;
    return merge_tail(&job->merge, &job->symbols, 0, job->tok->err);
}

static void tracer_free(tracer *job) {
    merger_free(&job->merge);
    free(job->symbols.ids);
}

bool hf_scores_from_merges(hf_tokenizer *tok) {
    tracer job = { tok, { merge_table_find, &tok->merge_ranks } };
    hf_tally unmade = { 0 };
    bool ok = (tok->scores = gguf_alloc(tok->rows, sizeof *tok->scores, tok->err)) != NULL;
    for (uint32_t id = 0; ok && id < tok->rows; id++) {
        gguf_str text = tok->texts[id];
        tok->scores[id] = text.data ? 0 : HF_UNUSED_SCORE;
        if (!text.data || !text.size || !(ok = trace(&job, text))) continue;
        bool is_split = tok->splits_at_spaces && strstr(text.data + 1, GGUF_SPACE_MARK);
        bool is_made = job.symbols.count == 1 && !is_split;
        tok->scores[id] = is_made ? (float)-(int64_t)job.merge.last_rank : GGUF_SCORE_NEVER;
        if (!is_made && job.symbols.count <= 2 && tok->types[id] == GGUF_TOKEN_NORMAL)
            hf_tally_add(&unmade, text.data, id);
    }
    if (ok)
        hf_tally_report(
            tok, &unmade, "token",
            "no merge of tokenizer.json ever makes it, but llama.cpp merges any two tokens that spell one");
    tracer_free(&job);
    return ok;
}

/* llama.cpp cuts the text around each run of newlines, and takes a run that is a token whole. */
bool hf_gemma4_check_newlines(hf_tokenizer *tok) {
    tracer job = { tok, { merge_table_find, &tok->merge_ranks } };
    hf_tally different = { 0 };
    bool ok = true;
    for (uint32_t id = 0; ok && id < tok->rows; id++) {
        gguf_str text = tok->texts[id];
        if (tok->types[id] != GGUF_TOKEN_NORMAL || !strchr(text.data, '\n') || !(ok = trace(&job, text)))
            continue;
        if ((job.symbols.count == 1) != (strspn(text.data, "\n") == text.size))
            hf_tally_add(&different, text.data, id);
    }
    if (ok)
        hf_tally_report(tok, &different, "token",
                        "llama.cpp takes runs of newlines by themselves, so it tokenizes this differently "
                        "from the source");
    tracer_free(&job);
    return ok;
}
