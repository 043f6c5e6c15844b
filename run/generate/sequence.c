#include "run/generate/sequence.h"

#include "quant/kernels/values.h"

struct run_sequence {
    run_runner *runner;
    token_list tokens;
    run_cache *cache;
    run_cache *mark; /* Of the first `marked` tokens. */
    size_t marked;
    size_t context;
};

run_sequence *run_sequence_create(run_runner *runner, gguf_error *err) {
    run_sequence *sequence = gguf_alloc(1, sizeof *sequence, err);
    if (sequence && (sequence->cache = run_cache_create(&runner->cache_kind, err)) &&
        (sequence->mark = run_cache_create(&runner->cache_kind, err))) {
        sequence->runner = runner;
        sequence->context = runner->context;
        return sequence;
    }
    run_sequence_destroy(sequence);
    return NULL;
}

void run_sequence_destroy(run_sequence *sequence) {
    if (!sequence) return;
    run_cache_destroy(sequence->cache);
    run_cache_destroy(sequence->mark);
    free(sequence->tokens.ids);
    free(sequence);
}

const token_list *run_sequence_tokens(const run_sequence *sequence) { return &sequence->tokens; }

size_t run_sequence_common_prefix(const run_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t shared = 0;
    while (shared < GGUF_MIN(count, sequence->tokens.count) && sequence->tokens.ids[shared] == tokens[shared])
        shared++;
    return shared;
}

bool run_sequence_drop_mark(run_sequence *sequence) {
    bool had_one = sequence->marked > 0;
    run_cache_rewind(sequence->mark, 0);
    sequence->marked = 0;
    return had_one;
}

void run_sequence_clear(run_sequence *sequence, size_t context) {
    run_sequence_drop_mark(sequence);
    run_cache_rewind(sequence->cache, 0);
    sequence->tokens.count = 0;
    sequence->context = context;
}

bool run_sequence_suits(const run_sequence *sequence, size_t context) {
    const run_model *model = sequence->runner->work->model;
    return run_rope_is_long(model, sequence->context) == run_rope_is_long(model, context);
}

bool run_sequence_copy(run_sequence *to, const run_sequence *from, gguf_error *err) {
    if (to == from) return true;
    to->context = from->context;
    size_t shared = to->tokens.count = run_sequence_common_prefix(to, from->tokens.ids, from->tokens.count);
    if (shared < to->marked) run_sequence_drop_mark(to);
    for (size_t i = shared; i < from->tokens.count; i++)
        if (!token_list_append(&to->tokens, from->tokens.ids[i], err)) return false;
    return run_cache_copy(to->cache, from->cache, err);
}

void run_sequence_rewind(run_sequence *sequence, size_t length) {
    if (length >= sequence->tokens.count) return;
    if (length < sequence->marked) run_sequence_drop_mark(sequence);
    if (!run_cache_rewind(sequence->cache, length)) {
        /* The cache once held all that the mark does, so this needs no memory. */
        gguf_error unused;
        if (!run_cache_copy(sequence->cache, sequence->mark, &unused)) run_sequence_drop_mark(sequence);
        length = sequence->marked;
    }
    sequence->tokens.count = length;
}

size_t run_sequence_reach(const run_sequence *sequence, size_t length) {
    if (length >= sequence->tokens.count) return sequence->tokens.count;
    if (run_cache_can_rewind(sequence->cache, length)) return length;
    return sequence->marked <= length ? sequence->marked : 0;
}

bool run_sequence_branch(run_sequence *to, const run_sequence *from, size_t length, gguf_error *err) {
    if (to != from) {
        run_sequence_clear(to, from->context);
        if (!run_sequence_copy(to, from, err) || !run_cache_copy(to->mark, from->mark, err)) return false;
        to->marked = from->marked;
    }
    run_sequence_rewind(to, length);
    return true;
}

void run_sequence_forget(run_sequence *sequence) { run_cache_forget(sequence->cache); }

bool run_sequence_mark(run_sequence *sequence, gguf_error *err) {
    sequence->marked = sequence->tokens.count;
    return run_cache_copy(sequence->mark, sequence->cache, err);
}

bool run_sequence_reserve(run_sequence *sequence, size_t count, gguf_error *err) {
    return run_cache_reserve(sequence->cache, count, err);
}

static bool check_feed(const run_feed *feed, gguf_error *err) {
    const run_runner *runner = feed->sequence->runner;
    if (!run_model_check_tokens(runner->work->model, feed->tokens, feed->count, err)) return false;
    return feed->count <= runner->context - feed->sequence->tokens.count ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "the context of %zu tokens is full", runner->context);
}

static bool check_logits(const run_runner *runner, const float *logits, size_t count, gguf_error *err) {
    const run_model *model = runner->work->model;
    if (quant_is_finite(GGUF_F32, logits, count * model->hp.vocabulary)) return true;
    bool may_overflow = runner->cache_kind.key_type != GGUF_F32 || runner->cache_kind.value_type != GGUF_F32;
    gguf_error_set(err, GGUF_ERR_FORMAT, RUN_DAMAGED_LOGITS "%s",
                   may_overflow ? ". If it finds none, the cache overflows: use --cache-type f32" : "");
    return gguf_fail_in_file(err, model->source->path);
}

/* Feeds on their way into batches. */
typedef struct {
    run_runner *runner;
    const run_feed *next, *end;
    size_t done; /* Of the next feed's tokens. */
    run_origin origin;
    size_t finals;
} feeder;

/* Fills the runner's tokens and spans, and returns the number of spans, or 0 on failure. */
static size_t fill_batch(const feeder *f, gguf_error *err) {
    run_runner *runner = f->runner;
    size_t spans = 0, tokens = 0, done = f->done;
    for (const run_feed *feed = f->next; feed < f->end && tokens < runner->work->batch; feed++, done = 0) {
        run_sequence *sequence = feed->sequence;
        size_t count = GGUF_MIN(feed->count - done, runner->work->batch - tokens);
        /* Where other feeds make the batch end must not change the chunks of a scan. */
        if (tokens && count < feed->count - done && !(count -= count % QUANT_SCAN_CHUNK)) break;
        count = run_images_fit(runner->work->model->images, feed->tokens + done, feed->count - done, count);
        if (!count) break;
        size_t first = sequence->tokens.count;
        if (!run_cache_extend(sequence->cache, count, err)) return 0;
        for (size_t i = done; i < done + count; i++)
            if (!token_list_append(&sequence->tokens, runner->tokens[tokens++] = feed->tokens[i], err))
                return 0;
        size_t unread = feed->handler ? 0 : feed->count - 1 - feed->guesses;
        runner->spans[spans++] = (run_span){ sequence->cache,
                                             first,
                                             count,
                                             f->origin == RUN_GENERATED,
                                             sequence->tokens.ids,
                                             GGUF_MIN(unread - GGUF_MIN(unread, done), count) };
        if (done + count < feed->count) break;
    }
    if (runner->work->profile)
        run_profile_begin_pass(runner->work->profile, runner->is_draft, f->origin == RUN_GENERATED, tokens);
    return spans;
}

static bool has_failed(const run_feed *feed) { return feed->failure && feed->failure->status; }

/* Of one span's states. */
static bool show_logits(run_runner *runner, const run_feed *feed, const run_span *span, const float *states,
                        gguf_error *err) {
    gguf_error *own = feed->failure ? feed->failure : err;
    for (size_t first = 0; first < span->tokens && !has_failed(feed); first += RUN_LOGIT_ROWS) {
        size_t count = GGUF_MIN(RUN_LOGIT_ROWS, span->tokens - first);
        if (!run_head(runner->work, states + first * runner->work->model->hp.width, count, false,
                      runner->logits, err))
            return false;
        bool ok = check_logits(runner, runner->logits, count, own) &&
                  feed->handler(feed->context, span->first_position + first, runner->logits, count, own);
        if (!ok && !feed->failure) return false;
    }
    return true;
}

/* Takes one batch through the model, and keeps the states whose logits are wanted. */
static bool pass_batch(feeder *f, gguf_error *err) {
    run_runner *runner = f->runner;
    size_t spans = fill_batch(f, err), width = runner->work->model->hp.width;
    if (!spans || !run_forward(runner->work, runner->tokens, runner->spans, spans, runner->states, err))
        return false;
    const float *state = runner->states;
    for (const run_span *span = runner->spans; span < runner->spans + spans; span++) {
        if (f->next->handler && !show_logits(runner, f->next, span, state, err)) return false;
        for (size_t i = 0; i < span->tokens; i++, state += width) {
            size_t following = f->next->count - ++f->done;
            if (following <= f->next->guesses)
                memcpy(runner->finals + f->finals++ * width, state, width * sizeof *state);
        }
        if (f->done < f->next->count) continue;
        f->next++;
        f->done = 0;
    }
    return true;
}

float *run_sequences_feed(const run_feed *feeds, size_t count, run_origin origin, gguf_error *err) {
    run_runner *runner = feeds->sequence->runner;
    feeder f = { runner, feeds, feeds + count, .origin = origin };
    for (size_t i = 0; i < count; i++)
        if (!check_feed(&feeds[i], err)) return NULL;
    run_rope_set_context(&runner->work->rope, feeds->sequence->context);
    while (f.next < f.end)
        if (!pass_batch(&f, err)) return NULL;
    if (!run_head(runner->work, runner->finals, f.finals, true, runner->logits, err)) return NULL;
    const float *logits = runner->logits;
    for (const run_feed *feed = feeds; feed < f.end; feed++) {
        if (!check_logits(runner, logits, feed->guesses + 1, feed->failure ? feed->failure : err) &&
            !feed->failure)
            return NULL;
        logits += (feed->guesses + 1) * runner->work->model->hp.vocabulary;
    }
    if (runner->work->profile) run_profile_pause(runner->work->profile);
    return runner->logits;
}
