#include "run/generate/draft.h"

#include "libgguf/arch/vocabulary.h"
#include "quant/kernels/kernels.h"

/* A sequence that runs ahead of the text, and has to come back. */
typedef struct {
    run_runner *runner;
    run_sequence *sequence;
    run_sequence *saved; /* Only for a recurrent model: as it was before it took its guesses. */
} scout;

struct run_draft {
    run_drafting settings;
    const run_sampling *sampling;
    scout large, small;
    token_list text;  /* What has been taken. While a pass is prepared, the guesses follow it. */
    bool is_lost;     /* The text has a token that the small model lacks. */
    size_t unchecked; /* The guesses that follow the text in the large model's sequence. */
    float *logits;    /* After the text's last token, and then after each of those. */
    run_draft_counts counts;
};

static bool is_ordinary(const gguf_keys *keys, size_t id) {
    const gguf_value *types = gguf_keys_find(keys, "tokenizer.ggml.token_type");
    int64_t type;
    return !types || id >= types->count || !gguf_value_int(types, id, &type) || type == GGUF_TOKEN_NORMAL;
}

/* The first id that is an ordinary token to one model and something else to the other, or SIZE_MAX. */
static size_t first_difference(const run_model *a, const run_model *b) {
    const gguf_keys *a_keys = &a->source->keys, *b_keys = &b->source->keys;
    const gguf_value *ours = gguf_keys_array(a_keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING),
                     *theirs = gguf_keys_array(b_keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    if (!ours || !theirs)
        return a->hp.vocabulary == b->hp.vocabulary ? SIZE_MAX : GGUF_MIN(a->hp.vocabulary, b->hp.vocabulary);
    for (size_t id = 0; id < GGUF_MAX(ours->count, theirs->count); id++) {
        bool in_ours = id < ours->count, in_theirs = id < theirs->count;
        if (!(in_ours && in_theirs && gguf_items_equal(ours, id, theirs, id)) &&
            ((in_ours && is_ordinary(a_keys, id)) || (in_theirs && is_ordinary(b_keys, id))))
            return id;
    }
    return SIZE_MAX;
}

bool run_draft_check(const run_model *model, const run_model *draft, gguf_error *err) {
    size_t id = first_difference(model, draft);
    if (id == SIZE_MAX) return true;
    gguf_error_set(
        err, GGUF_ERR_UNSUPPORTED,
        "its vocabulary is not the model's (%zu and %zu tokens, which first differ at id %zu); a draft "
        "must be of the same family",
        (size_t)draft->hp.vocabulary, (size_t)model->hp.vocabulary, id);
    return gguf_fail_in_file(err, draft->source->path);
}

static size_t vocabulary_of(const scout *s) { return s->runner->work->model->hp.vocabulary; }

static size_t length_of(const run_sequence *sequence) { return run_sequence_tokens(sequence)->count; }

static bool prepare_saving(scout *s, gguf_error *err) {
    return !run_cache_is_recurrent(&s->runner->work->model->hp) ||
           (s->saved = run_sequence_create(s->runner, err));
}

run_draft *run_draft_create(run_runner *runner, run_sequence *sequence, run_drafting settings,
                            const run_sampling *sampling, gguf_error *err) {
    run_draft *draft = gguf_alloc(1, sizeof *draft, err);
    if (!draft) return NULL;
    *draft = (run_draft){
        settings, sampling, { runner, sequence }, { runner->draft, run_sequence_create(runner->draft, err) }
    };
    if (draft->small.sequence && prepare_saving(&draft->large, err) && prepare_saving(&draft->small, err))
        return draft;
    run_draft_destroy(draft);
    return NULL;
}

void run_draft_destroy(run_draft *draft) {
    if (!draft) return;
    run_sequence_destroy(draft->large.saved);
    run_sequence_destroy(draft->small.saved);
    run_sequence_destroy(draft->small.sequence);
    free(draft->text.ids);
    free(draft);
}

static bool save(const scout *s, gguf_error *err) {
    return !s->saved || run_sequence_copy(s->saved, s->sequence, err);
}

/* Leaves in the sequence only a start of the text's first `most` tokens. */
static bool come_back(const scout *s, const token_list *text, size_t most, gguf_error *err) {
    if (s->saved && run_sequence_shares(s->sequence, text->ids, most) < length_of(s->sequence) &&
        !run_sequence_copy(s->sequence, s->saved, err))
        return false;
    run_sequence_rewind(s->sequence, run_sequence_shares(s->sequence, text->ids, most));
    return true;
}

/* Feeds what the sequence lacks of the text, which must be something. */
static float *catch_up(const scout *s, const token_list *text, size_t guesses, run_origin origin,
                       gguf_error *err) {
    size_t length = length_of(s->sequence);
    return run_sequences_feed(&(run_feed){ s->sequence, text->ids + length, text->count - length, guesses },
                              1, origin, err);
}

static bool take(run_draft *draft, int32_t token, gguf_error *err) {
    draft->is_lost |=
        (size_t)token >= vocabulary_of(&draft->small) || draft->text.count >= draft->small.runner->context;
    return token_list_append(&draft->text, token, err);
}

bool run_draft_begin(run_draft *draft, gguf_error *err) {
    const token_list *prompt = run_sequence_tokens(draft->large.sequence);
    draft->text.count = draft->unchecked = 0;
    draft->is_lost = false;
    draft->counts = (run_draft_counts){ 0 };
    for (size_t i = 0; i < prompt->count; i++)
        if (!take(draft, prompt->ids[i], err)) return false;
    return draft->is_lost || (come_back(&draft->small, prompt, prompt->count - 1, err) &&
                              catch_up(&draft->small, prompt, 0, RUN_PROMPT, err));
}

/* Adds up to `most` of the small model's likeliest tokens to the text. */
static bool guess(run_draft *draft, size_t most, gguf_error *err) {
    const scout *small = &draft->small;
    size_t vocabulary = GGUF_MIN(vocabulary_of(small), vocabulary_of(&draft->large));
    if (!come_back(small, &draft->text, draft->text.count - 1, err)) return false;
    double odds = 1;
    for (size_t i = 0; i < most && odds >= draft->settings.least_odds; i++) {
        float *logits = catch_up(small, &draft->text, 0, RUN_GENERATED, err);
        if (!logits || (!i && !save(small, err))) return false;
        run_suppress(draft->sampling, logits, vocabulary);
        size_t top = quant_index_of_max(logits, vocabulary);
        odds /= quant_active()->exp_sum(logits, vocabulary, logits[top], 1);
        if (!token_list_append(&draft->text, (int32_t)top, err)) return false;
    }
    return true;
}

/* After a wrong guess, a recurrent model takes again what it took since it was saved. A pass with no guesses
 * keeps that from piling up. */
static size_t guesses_allowed(const run_draft *draft, size_t more) {
    size_t most = GGUF_MIN(draft->settings.most_guesses, more), length = draft->text.count;
    if (draft->is_lost || length - length_of(draft->large.sequence) > draft->settings.most_guesses + 1)
        return 0;
    return GGUF_MIN(most, draft->small.runner->context + 1 - length);
}

static bool guess_and_pass(run_draft *draft, size_t more, gguf_error *err) {
    size_t length = draft->text.count;
    if (!come_back(&draft->large, &draft->text, length - 1, err)) return false;
    size_t most = guesses_allowed(draft, more);
    if (most && (!guess(draft, most, err) || !save(&draft->large, err))) return false;
    draft->unchecked = draft->text.count - length;
    draft->logits = catch_up(&draft->large, &draft->text, draft->unchecked, RUN_GENERATED, err);
    draft->text.count = length;
    draft->counts.guessed += draft->unchecked;
    draft->counts.passes++;
    return draft->logits != NULL;
}

float *run_draft_step(run_draft *draft, int32_t token, size_t more, gguf_error *err) {
    bool was_guessed =
        draft->unchecked && run_sequence_tokens(draft->large.sequence)->ids[draft->text.count] == token;
    if (!take(draft, token, err)) return NULL;
    if (!was_guessed) return guess_and_pass(draft, more, err) ? draft->logits : NULL;
    draft->unchecked--;
    draft->counts.accepted++;
    return draft->logits += vocabulary_of(&draft->large);
}

bool run_draft_end(run_draft *draft, run_draft_counts *counts, gguf_error *err) {
    const scout *large = &draft->large;
    *counts = draft->counts;
    bool ok = come_back(large, &draft->text, draft->text.count, err) &&
              (length_of(large->sequence) == draft->text.count ||
               catch_up(large, &draft->text, 0, RUN_GENERATED, err));
    if (large->saved) run_sequence_rewind(large->saved, 0);
    return ok;
}
