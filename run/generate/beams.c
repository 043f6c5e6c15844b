/* Beam search, by the rules of transformers' generate() with its default length penalty. */
#include <math.h>

#include "libgguf/support/platform.h"
#include "run/generate/generate.h"

/* A beam with one more token. */
typedef struct {
    size_t parent;
    int32_t token;
    double score; /* The log-probability of the whole reply. */
} branch;

typedef struct {
    const run_generator *g;
    run_sequence *first; /* The prompt's, which the search does not own. */
    run_reply *reply;
    size_t width, alive, length; /* `length` counts the tokens that the branches have. */
    size_t per_beam; /* Enough candidates to fill the width, even if the stop tokens are among them. */
    run_sequence **beams, **spare;
    branch *chosen, *branches;
    run_candidate *candidates;
    run_feed *feeds;
    double *finished; /* The `width` best mean log-probabilities of whole replies, the best first. */
    token_list best;  /* The reply with the best of those. */
} search;

static bool is_stop(const search *s, int32_t token) {
    return s->g->rules.tok && tokenizer_is_stop(s->g->rules.tok, token);
}

static bool allocate(search *s, gguf_arena *arena, gguf_error *err) {
    size_t vocabulary = s->g->model->hp.vocabulary, width = s->width;
    s->per_beam = width;
    for (size_t token = 0; token < vocabulary; token++) s->per_beam += is_stop(s, (int32_t)token);
    s->per_beam = GGUF_MIN(s->per_beam, vocabulary);
    if (!(s->beams = gguf_arena_alloc(arena, width, sizeof(run_sequence *), err)) ||
        !(s->spare = gguf_arena_alloc(arena, width, sizeof(run_sequence *), err)) ||
        !(s->chosen = gguf_arena_alloc(arena, width, sizeof *s->chosen, err)) ||
        !(s->branches = gguf_arena_alloc(arena, width * s->per_beam, sizeof *s->branches, err)) ||
        !(s->candidates = gguf_arena_alloc(arena, s->per_beam, sizeof *s->candidates, err)) ||
        !(s->feeds = gguf_arena_alloc(arena, width, sizeof *s->feeds, err)) ||
        !(s->finished = gguf_arena_alloc(arena, width, sizeof *s->finished, err)))
        return false;
    for (size_t i = 0; i < width; i++) {
        s->finished[i] = -INFINITY;
        if (!(s->beams[i] = i ? run_sequence_create(s->g->runner, err) : s->first)) return false;
    }
    return true;
}

static int by_score(const void *a, const void *b) {
    const branch *left = a, *right = b;
    if (left->score != right->score) return left->score < right->score ? 1 : -1;
    return left->parent != right->parent ? (left->parent > right->parent ? 1 : -1)
                                         : left->token - right->token;
}

/* Leaves the likeliest branches of every beam in order, and returns how many there are. */
static size_t rank_branches(search *s, float *logits) {
    size_t vocabulary = s->g->model->hp.vocabulary, count = 0;
    for (size_t parent = 0; parent < s->alive; parent++, logits += vocabulary) {
        double base = s->chosen[parent].score - run_log_sum_exp(logits, vocabulary);
        run_suppress(s->g->sampling, logits, vocabulary); /* The rest are not renormalized. */
        run_top_tokens(logits, vocabulary, s->candidates, s->per_beam);
        for (size_t i = 0; i < s->per_beam; i++)
            s->branches[count++] = (branch){ parent, s->candidates[i].token, base + s->candidates[i].logit };
    }
    qsort(s->branches, count, sizeof *s->branches, by_score);
    return count;
}

static bool finish(search *s, branch b, gguf_error *err) {
    double mean = b.score / (double)s->length;
    size_t place = s->width - 1;
    if (mean <= s->finished[place]) return true;
    for (; place && mean > s->finished[place - 1]; place--) s->finished[place] = s->finished[place - 1];
    s->finished[place] = mean;
    if (place) return true;
    const token_list *history = run_sequence_tokens(s->beams[b.parent]);
    s->best.count = 0;
    for (size_t i = s->reply->prompt_count; i < history->count; i++)
        if (!token_list_append(&s->best, history->ids[i], err)) return false;
    return token_list_append(&s->best, b.token, err);
}

/* Keeps the likeliest branches that go on. One that ends counts only if it is within the width. */
static bool choose(search *s, size_t count, bool is_last, gguf_error *err) {
    s->alive = 0;
    for (size_t i = 0; i < count && s->alive < s->width; i++) {
        if (!is_last && !is_stop(s, s->branches[i].token))
            s->chosen[s->alive++] = s->branches[i];
        else if (i < s->width && !finish(s, s->branches[i], err))
            return false;
    }
    return true;
}

static size_t first_child(const search *s, size_t parent) {
    size_t i = 0;
    while (i < s->alive && s->chosen[i].parent != parent) i++;
    return i;
}

/* A beam's first branch inherits its sequence. The others get copies, in the sequences of beams that have no
 * branch. */
static bool rearrange(search *s, gguf_error *err) {
    memcpy(s->spare, s->beams, s->width * sizeof(run_sequence *));
    for (size_t i = 0, unused = 0; i < s->width; i++) {
        if (i < s->alive && first_child(s, s->chosen[i].parent) == i) {
            s->beams[i] = s->spare[s->chosen[i].parent];
            continue;
        }
        while (first_child(s, unused) < s->alive) unused++;
        s->beams[i] = s->spare[unused++];
    }
    for (size_t i = 0; i < s->alive; i++) {
        const run_sequence *parent = s->spare[s->chosen[i].parent];
        if (s->beams[i] != parent && !run_sequence_copy(s->beams[i], parent, err)) return false;
        s->feeds[i] = (run_feed){ s->beams[i], &s->chosen[i].token, 1 };
    }
    return true;
}

static bool explore(search *s, float *logits, gguf_error *err) {
    for (s->length = 1;; s->length++) {
        bool is_last = s->length == s->reply->max_tokens || (s->g->interrupted && *s->g->interrupted);
        if (!choose(s, rank_branches(s, logits), is_last, err)) return false;
        if (!s->alive || s->chosen[0].score / (double)s->length <= s->finished[s->width - 1]) return true;
        if (!rearrange(s, err) || !(logits = run_sequences_feed(s->feeds, s->alive, RUN_GENERATED, err)))
            return false;
    }
}

bool run_search_beams(const run_generator *g, run_sequence *sequence, float *logits, run_reply *reply,
                      gguf_error *err) {
    search s = { .g = g, .first = sequence, .reply = reply, .width = g->beams, .alive = 1 };
    gguf_arena arena = { 0 };
    double started = gguf_platform_seconds();
    bool ok = reply->ending || (allocate(&s, &arena, err) && explore(&s, logits, err));
    reply->tokens_per_second =
        s.length > 1 ? (double)(s.length - 1) / (gguf_platform_seconds() - started) : 0;
    for (size_t i = 0; ok && i < s.best.count && !reply->ending; i++)
        ok = run_reply_add(reply, s.best.ids[i], err);
    if (ok && !reply->ending) run_reply_end(reply, RUN_INTERRUPTED);
    for (size_t i = 0; s.beams && i < s.width; i++)
        if (s.beams[i] != sequence) run_sequence_destroy(s.beams[i]);
    free(s.best.ids);
    gguf_arena_free(&arena);
    return ok;
}
