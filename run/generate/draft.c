#include "run/generate/draft.h"

#include "libgguf/arch/vocabulary.h"
#include "libgguf/support/platform.h"
#include "quant/kernels/kernels.h"
#include "run/generate/pacing.h"

/* One model's sequence, which runs ahead of the accepted text and is rolled back after a wrong guess. */
typedef struct {
    run_runner *runner;
    run_sequence *sequence;
    run_sequence *saved; /* Only for a recurrent model: its state before the guesses. */
} speculation;

struct run_draft {
    run_draft_settings settings;
    const run_sampling *sampling;
    speculation target, drafter;
    token_list text;   /* The accepted tokens. While a pass is prepared, the guesses follow it. */
    bool is_disabled;  /* The text has a token that the draft model lacks, or has outgrown its context. */
    size_t unverified; /* The guesses that follow the text in the target's sequence. */
    float *logits;     /* After the text's last token, and then after each of those. */
    double probabilities[RUN_MAX_DRAFT]; /* That the draft model gave the last pass's guesses, */
    size_t judged;                       /* of which so many have met the sampled token. */
    run_pacing pacing;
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

static size_t vocabulary_of(const speculation *s) { return s->runner->work->model->hp.vocabulary; }

static size_t length_of(const run_sequence *sequence) { return run_sequence_tokens(sequence)->count; }

static bool prepare_saving(speculation *s, gguf_error *err) {
    return !run_cache_is_recurrent(&s->runner->work->model->hp) ||
           (s->saved = run_sequence_create(s->runner, err));
}

run_draft *run_draft_create(run_runner *runner, run_sequence *sequence, run_draft_settings settings,
                            const run_sampling *sampling, gguf_error *err) {
    run_draft *draft = gguf_alloc(1, sizeof *draft, err);
    if (!draft) return NULL;
    *draft = (run_draft){ .settings = settings,
                          .sampling = sampling,
                          .target = { runner, sequence },
                          .drafter = { runner->draft, run_sequence_create(runner->draft, err) } };
    if (draft->drafter.sequence && prepare_saving(&draft->target, err) &&
        prepare_saving(&draft->drafter, err))
        return draft;
    run_draft_destroy(draft);
    return NULL;
}

void run_draft_destroy(run_draft *draft) {
    if (!draft) return;
    run_sequence_destroy(draft->target.saved);
    run_sequence_destroy(draft->drafter.saved);
    run_sequence_destroy(draft->drafter.sequence);
    free(draft->text.ids);
    free(draft);
}

static bool save(const speculation *s, gguf_error *err) {
    return !s->saved || run_sequence_copy(s->saved, s->sequence, err);
}

/* Cuts the sequence back to a prefix of the text's first `most` tokens. */
static bool roll_back(const speculation *s, const token_list *text, size_t most, gguf_error *err) {
    if (s->saved && run_sequence_common_prefix(s->sequence, text->ids, most) < length_of(s->sequence) &&
        !run_sequence_copy(s->sequence, s->saved, err))
        return false;
    run_sequence_rewind(s->sequence, run_sequence_common_prefix(s->sequence, text->ids, most));
    return true;
}

/* Feeds the tokens of the text that the sequence lacks. There must be at least one. */
static float *catch_up(const speculation *s, const token_list *text, size_t guesses, run_origin origin,
                       gguf_error *err) {
    size_t length = length_of(s->sequence);
    return run_sequences_feed(&(run_feed){ .sequence = s->sequence,
                                           .tokens = text->ids + length,
                                           .count = text->count - length,
                                           .guesses = guesses },
                              1, origin, err);
}

static bool accept(run_draft *draft, int32_t token, gguf_error *err) {
    draft->is_disabled |= (size_t)token >= vocabulary_of(&draft->drafter) ||
                          draft->text.count >= draft->drafter.runner->context;
    return token_list_append(&draft->text, token, err);
}

bool run_draft_begin(run_draft *draft, gguf_error *err) {
    const token_list *prompt = run_sequence_tokens(draft->target.sequence);
    draft->text.count = draft->unverified = 0;
    draft->is_disabled = false;
    draft->counts = (run_draft_counts){ 0 };
    for (size_t i = 0; i < prompt->count; i++)
        if (!accept(draft, prompt->ids[i], err)) return false;
    return draft->is_disabled || (roll_back(&draft->drafter, prompt, prompt->count - 1, err) &&
                                  catch_up(&draft->drafter, prompt, 0, RUN_PROMPT, err));
}

static bool is_paced(const run_draft *draft) { return draft->settings.min_probability < 0; }

/* Adds up to `most` of the draft model's likeliest tokens to the text. */
static bool guess(run_draft *draft, size_t most, gguf_error *err) {
    const speculation *drafter = &draft->drafter;
    run_pacing *pacing = &draft->pacing;
    size_t vocabulary = GGUF_MIN(vocabulary_of(drafter), vocabulary_of(&draft->target));
    if (!roll_back(drafter, &draft->text, draft->text.count - 1, err)) return false;
    double chance = 1; /* That all the guesses so far are accepted. */
    for (size_t i = 0; i < most; i++) {
        if (is_paced(draft) ? !run_pacing_may_guess(pacing, i, chance)
                            : chance < draft->settings.min_probability)
            break;
        double started = gguf_platform_seconds();
        size_t tokens = draft->text.count - length_of(drafter->sequence);
        float *logits = catch_up(drafter, &draft->text, 0, RUN_GENERATED, err);
        if (!logits || (!i && !save(drafter, err))) return false;
        run_suppress(draft->sampling, logits, vocabulary);
        size_t top = quant_index_of_max(logits, vocabulary);
        double probability = draft->probabilities[i] =
            1 / quant_active()->exp_sum(logits, vocabulary, logits[top], 1);
        run_pacing_guessed(pacing, tokens, gguf_platform_seconds() - started);
        chance *= is_paced(draft) ? run_pacing_chance(pacing, probability) : probability;
        if (is_paced(draft) && i && !run_pacing_may_verify(pacing, chance)) break;
        if (!token_list_append(&draft->text, (int32_t)top, err)) return false;
    }
    return true;
}

/* After a wrong guess, a recurrent model must run again every token since its state was saved. A pass with no
 * guesses keeps that from piling up. */
static size_t guesses_allowed(const run_draft *draft, size_t more) {
    size_t most = GGUF_MIN(draft->settings.max_draft, more), length = draft->text.count;
    if (draft->is_disabled || length - length_of(draft->target.sequence) > draft->settings.max_draft + 1)
        return 0;
    return GGUF_MIN(most, draft->drafter.runner->context + 1 - length);
}

static bool draft_and_verify(run_draft *draft, size_t more, gguf_error *err) {
    size_t length = draft->text.count;
    if (!roll_back(&draft->target, &draft->text, length - 1, err)) return false;
    size_t most = guesses_allowed(draft, more);
    if (most && !guess(draft, most, err)) return false;
    draft->unverified = draft->text.count - length;
    draft->judged = 0;
    if (draft->unverified && !save(&draft->target, err)) return false;
    double started = gguf_platform_seconds();
    size_t tokens = draft->text.count - length_of(draft->target.sequence);
    draft->logits = catch_up(&draft->target, &draft->text, draft->unverified, RUN_GENERATED, err);
    run_pacing_verified(&draft->pacing, tokens, gguf_platform_seconds() - started);
    draft->text.count = length;
    draft->counts.guessed += draft->unverified;
    draft->counts.passes++;
    return draft->logits != NULL;
}

float *run_draft_step(run_draft *draft, int32_t token, size_t more, gguf_error *err) {
    bool was_guessed =
        draft->unverified && run_sequence_tokens(draft->target.sequence)->ids[draft->text.count] == token;
    if (draft->unverified)
        run_pacing_judged(&draft->pacing, draft->probabilities[draft->judged++], was_guessed);
    if (!accept(draft, token, err)) return NULL;
    if (!was_guessed) return draft_and_verify(draft, more, err) ? draft->logits : NULL;
    draft->unverified--;
    draft->counts.accepted++;
    return draft->logits += vocabulary_of(&draft->target);
}

bool run_draft_end(run_draft *draft, run_draft_counts *counts, gguf_error *err) {
    const speculation *target = &draft->target;
    *counts = draft->counts;
    bool ok = roll_back(target, &draft->text, draft->text.count, err) &&
              (length_of(target->sequence) == draft->text.count ||
               catch_up(target, &draft->text, 0, RUN_GENERATED, err));
    if (target->saved) run_sequence_rewind(target->saved, 0);
    return ok;
}
