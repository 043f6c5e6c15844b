/* Several prompts that share each pass over the weights. */
#include "libgguf/support/platform.h"
#include "run/generate/generate.h"

typedef struct {
    run_sequence *sequence;
    run_sampler sampler;
    run_reply *reply;
} seat;

typedef struct {
    double seconds;
    size_t tokens;
} tally;

typedef struct {
    run_generator *generator;
    run_reply *replies;
    size_t count, started;
    seat *seats; /* The first `taken` have replies that go on. */
    run_feed *feeds;
    size_t seat_count, taken;
    tally tallies[2]; /* By run_origin. */
} scheduler;

static void clear_finished(scheduler *p) {
    for (size_t i = p->taken; i--;) {
        seat done = p->seats[i];
        if (!done.reply->ending) continue;
        run_generator_end(p->generator, done.reply);
        run_sequence_rewind(done.sequence, 0);
        p->seats[i] = p->seats[--p->taken];
        p->seats[p->taken] = done;
        gguf_progress_advance(p->generator->model->env, 1, NULL);
    }
}

/* The seats from `first` on feed what their sequences lack, and each takes its next token. */
static bool advance(scheduler *p, size_t first, run_origin origin, gguf_error *err) {
    size_t count = p->taken - first, vocabulary = p->generator->model->hp.vocabulary;
    seat *seats = p->seats + first;
    if (!count) return true;
    double started = gguf_platform_seconds();
    for (size_t i = 0; i < count; i++) {
        const token_list *history = &seats[i].reply->history;
        size_t length = run_sequence_tokens(seats[i].sequence)->count;
        p->feeds[i] = (run_feed){ seats[i].sequence, history->ids + length, history->count - length };
        p->tallies[origin].tokens += p->feeds[i].count;
    }
    float *logits = run_sequences_feed(p->feeds, count, origin, err);
    if (!logits) return false;
    for (size_t i = 0; i < count; i++, logits += vocabulary)
        if (!seats[i].reply->ending &&
            !run_reply_step(seats[i].reply, &seats[i].sampler, logits, vocabulary, err))
            return false;
    p->tallies[origin].seconds += gguf_platform_seconds() - started;
    clear_finished(p);
    return true;
}

static bool run_all(scheduler *p, gguf_error *err) {
    while (p->started < p->count || p->taken) {
        size_t first_new = p->taken;
        for (; p->taken < p->seat_count && p->started < p->count; p->started++) {
            seat *s = &p->seats[p->taken++];
            s->reply = &p->replies[p->started];
            s->sampler.settings = p->generator->sampler.settings;
            s->sampler.state = p->generator->sampler.state + p->started;
        }
        if (!advance(p, first_new, RUN_PROMPT, err) || !advance(p, 0, RUN_GENERATED, err)) return false;
    }
    return true;
}

static bool set_up(scheduler *p, const token_list *prompts, gguf_error *err) {
    size_t longest = 0;
    for (size_t i = 0; i < p->count; i++) {
        longest = GGUF_MAX(longest, prompts[i].count);
        if (run_generator_begin(p->generator, &prompts[i], &p->replies[i], err) &&
            run_model_check_tokens(p->generator->model, prompts[i].ids, prompts[i].count, err))
            continue;
        gguf_error cause = *err;
        return gguf_fail(err, cause.status, "prompt %zu: %s", i + 1, cause.what);
    }
    if (!run_generator_open(p->generator, longest, p->seat_count, err) ||
        !(p->seats = gguf_alloc(p->seat_count, sizeof *p->seats, err)) ||
        !(p->feeds = gguf_alloc(p->seat_count, sizeof *p->feeds, err)))
        return false;
    for (size_t i = 0; i < p->seat_count; i++)
        if (!(p->seats[i].sequence = run_sequence_create(p->generator->runner, err))) return false;
    return true;
}

static double rate_of(tally t) { return t.tokens ? (double)t.tokens / t.seconds : 0; }

bool run_generate_together(run_generator *generator, const token_list *prompts, run_reply *replies,
                           size_t count, size_t at_once, run_rates *rates, gguf_error *err) {
    scheduler p = { generator, replies, count, .seat_count = GGUF_MIN(at_once, count) };
    bool ok = set_up(&p, prompts, err);
    if (ok) {
        gguf_progress_begin(generator->model->env, "generating", count, "replies");
        ok = run_all(&p, err);
        gguf_progress_end(generator->model->env);
    }
    *rates = (run_rates){ rate_of(p.tallies[RUN_PROMPT]), rate_of(p.tallies[RUN_GENERATED]) };
    for (size_t i = 0; p.seats && i < p.seat_count; i++) {
        run_sequence_destroy(p.seats[i].sequence);
        run_sampler_free(&p.seats[i].sampler);
    }
    free(p.seats);
    free(p.feeds);
    return ok;
}
