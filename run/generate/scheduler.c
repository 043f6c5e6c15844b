/* Continuous batching: several prompts run in each pass over the weights, each in a slot. */
#include "libgguf/support/platform.h"
#include "run/generate/generate.h"

typedef struct {
    run_sequence *sequence;
    run_sampler sampler;
    run_reply *reply;
} slot;

typedef struct {
    double seconds;
    size_t tokens;
} throughput;

typedef struct {
    run_generator *generator;
    run_reply *replies;
    size_t count, started;
    slot *slots; /* The first `active` have replies that have not ended. */
    run_feed *feeds;
    size_t slot_count, active;
    throughput throughputs[2]; /* By run_origin. */
} scheduler;

static void clear_finished(scheduler *s) {
    for (size_t i = s->active; i--;) {
        slot done = s->slots[i];
        if (!done.reply->ending) continue;
        run_generator_end(s->generator, done.reply);
        run_sequence_rewind(done.sequence, 0);
        s->slots[i] = s->slots[--s->active];
        s->slots[s->active] = done;
        gguf_progress_advance(s->generator->model->env, 1, NULL);
    }
}

/* The slots from `first` on feed what their sequences lack, and each takes its next token. */
static bool advance(scheduler *s, size_t first, run_origin origin, gguf_error *err) {
    size_t count = s->active - first, vocabulary = s->generator->model->hp.vocabulary;
    slot *slots = s->slots + first;
    if (!count) return true;
    double started = gguf_platform_seconds();
    for (size_t i = 0; i < count; i++) {
        const token_list *history = &slots[i].reply->history;
        size_t length = run_sequence_tokens(slots[i].sequence)->count;
        s->feeds[i] = (run_feed){ slots[i].sequence, history->ids + length, history->count - length };
        s->throughputs[origin].tokens += s->feeds[i].count;
    }
    float *logits = run_sequences_feed(s->feeds, count, origin, err);
    if (!logits) return false;
    for (size_t i = 0; i < count; i++, logits += vocabulary)
        if (!slots[i].reply->ending &&
            !run_reply_step(slots[i].reply, &slots[i].sampler, logits, vocabulary, err))
            return false;
    s->throughputs[origin].seconds += gguf_platform_seconds() - started;
    clear_finished(s);
    return true;
}

static bool run_all(scheduler *s, gguf_error *err) {
    while (s->started < s->count || s->active) {
        size_t first_new = s->active;
        for (; s->active < s->slot_count && s->started < s->count; s->started++) {
            slot *next = &s->slots[s->active++];
            next->reply = &s->replies[s->started];
            next->sampler.settings = s->generator->sampler.settings;
            next->sampler.state = s->generator->sampler.state + s->started;
        }
        if (!advance(s, first_new, RUN_PROMPT, err) || !advance(s, 0, RUN_GENERATED, err)) return false;
    }
    return true;
}

static bool set_up(scheduler *s, const token_list *prompts, gguf_error *err) {
    size_t longest = 0;
    for (size_t i = 0; i < s->count; i++) {
        longest = GGUF_MAX(longest, prompts[i].count);
        if (run_generator_begin(s->generator, &prompts[i], &s->replies[i], err) &&
            run_model_check_tokens(s->generator->model, prompts[i].ids, prompts[i].count, err))
            continue;
        gguf_error cause = *err;
        return gguf_fail(err, cause.status, "prompt %zu: %s", i + 1, cause.what);
    }
    if (!run_generator_open(s->generator, longest, s->slot_count, err) ||
        !(s->slots = gguf_alloc(s->slot_count, sizeof *s->slots, err)) ||
        !(s->feeds = gguf_alloc(s->slot_count, sizeof *s->feeds, err)))
        return false;
    for (size_t i = 0; i < s->slot_count; i++)
        if (!(s->slots[i].sequence = run_sequence_create(s->generator->runner, err))) return false;
    return true;
}

static double rate_of(throughput t) { return t.tokens ? (double)t.tokens / t.seconds : 0; }

bool run_generate_parallel(run_generator *generator, const token_list *prompts, run_reply *replies,
                           size_t count, size_t parallel, run_rates *rates, gguf_error *err) {
    scheduler s = {
        .generator = generator, .replies = replies, .count = count, .slot_count = GGUF_MIN(parallel, count)
    };
    bool ok = set_up(&s, prompts, err);
    if (ok) {
        gguf_progress_begin(generator->model->env, "generating", count, "replies");
        ok = run_all(&s, err);
        gguf_progress_end(generator->model->env);
    }
    *rates = (run_rates){ rate_of(s.throughputs[RUN_PROMPT]), rate_of(s.throughputs[RUN_GENERATED]) };
    for (size_t i = 0; s.slots && i < s.slot_count; i++) {
        run_sequence_destroy(s.slots[i].sequence);
        run_sampler_free(&s.slots[i].sampler);
    }
    free(s.slots);
    free(s.feeds);
    return ok;
}
