#include "run/generate/scheduler.h"

#include "libgguf/support/platform.h"

enum {
    /* A template may spell the end of a prompt differently once it has been answered. */
    UNSTABLE_TOKENS = 16,
    WORTH_WAITING_FOR = 32,
};

bool run_scheduler_init(run_scheduler *s, run_runner *runner, run_scheduling settings, gguf_error *err) {
    *s = (run_scheduler){ settings, runner, runner->room, .last_origin = RUN_GENERATED };
    s->slots =
        (run_slots){ runner, settings.continues_replies, .count = settings.parallel + settings.spare_slots };
    return (s->slots.items = gguf_alloc(s->slots.count, sizeof *s->slots.items, err)) &&
           (s->feeds = gguf_alloc(settings.parallel, sizeof *s->feeds, err)) &&
           (s->fed = gguf_alloc(settings.parallel, sizeof(run_request *), err));
}

void run_scheduler_free(run_scheduler *s) {
    run_slots_free(&s->slots);
    free(s->feeds);
    free(s->fed);
    *s = (run_scheduler){ 0 };
}

static const run_model *model_of(const run_scheduler *s) { return s->runner->work->model; }

static token_list prompt_of(const run_request *r) {
    return (token_list){ r->reply->history.ids, r->reply->prompt_count };
}

static size_t fed_count(const run_request *r) {
    return r->slot ? run_sequence_tokens(r->slot->sequence)->count : 0;
}

void run_scheduler_submit(run_scheduler *s, run_request *request) {
    run_request **end = &s->first;
    while (*end) end = &(*end)->next;
    *end = request;
    request->vocabulary = model_of(s)->hp.vocabulary;
    s->requests++;
}

static void remove_request(run_scheduler *s, run_request **link) {
    run_request *r = *link;
    *link = r->next;
    if (r->slot) run_slots_give_back(&s->slots, r->slot, r->failure.status != GGUF_OK);
    s->requests--;
    s->admitted -= r->is_admitted;
    r->slot = NULL;
    r->is_done = true;
}

void run_scheduler_cancel(run_scheduler *s, run_request *request) {
    run_request **link = &s->first;
    while (*link && *link != request) link = &(*link)->next;
    if (*link) remove_request(s, link);
}

static void remove_finished(run_scheduler *s) {
    for (run_request **link = &s->first; *link;)
        if ((*link)->failure.status || ((*link)->has_read_prompt && (*link)->reply->ending))
            remove_request(s, link);
        else
            link = &(*link)->next;
}

static uint64_t needed_bytes(const run_scheduler *s, const run_request *r) {
    size_t least = r->reply->prompt_count + GGUF_MIN(r->reply->max_tokens, RUN_SHORT_REPLY);
    return run_cache_bytes(&s->runner->cache_kind, GGUF_MAX(least, r->reply->history.count),
                           s->runner->work->batch);
}

/* Strictly in order, so that requests which wait for each other in two schedulers cannot block each other. */
static void admit(run_scheduler *s) {
    uint64_t needed = 0;
    for (run_request *r = s->first; r && s->admitted < GGUF_MIN(s->requests, s->settings.parallel);
         r = r->next) {
        needed += needed_bytes(s, r);
        if (r->is_admitted) continue;
        if (s->admitted && needed > s->room) break;
        r->is_admitted = true;
        s->admitted++;
    }
}

static bool score_prompt(void *context, size_t position, const float *logits, size_t count, gguf_error *err) {
    const run_request *r = context;
    size_t vocabulary = r->vocabulary, width = r->slot->logprob_width;
    (void)err;
    for (size_t next = position + 1; next < GGUF_MIN(position + 1 + count, r->reply->prompt_count); next++)
        run_logprobs(logits + (next - position - 1) * vocabulary, vocabulary, r->reply->history.ids[next],
                     width - 1, r->slot->logprobs + next * width);
    return true;
}

/* Whether another request is about to run a prefix of this one's prompt. */
static bool should_wait(const run_scheduler *s, const run_request *r) {
    for (const run_request *other = s->first; other && other->is_admitted; other = other->next) {
        size_t end = fed_count(other) + WORTH_WAITING_FOR;
        if (other->slot && !other->failure.status &&
            end <= GGUF_MIN(other->reply->prompt_count, r->reply->prompt_count) &&
            memcmp(other->reply->history.ids, r->reply->history.ids, end * sizeof(int32_t)) == 0)
            return true;
    }
    return false;
}

static bool take_slot(run_scheduler *s, run_request *r) {
    run_slot_prompt p = { prompt_of(r), r->context, r->on_logits ? 0 : SIZE_MAX,
                          r->scores_prompt ? 1 + r->reply->rules->top_count : 0 };
    if (!(r->slot = run_slots_take(&s->slots, &p, &r->failure))) return false;
    s->cached_tokens += r->reply->cached_count = fed_count(r);
    if (s->settings.expects_more && run_cache_forgets(&model_of(s)->hp))
        r->mark_at = GGUF_MAX(
            run_slots_cut(&s->slots, &p.tokens, p.tokens.count - GGUF_MIN(UNSTABLE_TOKENS, p.tokens.count)),
            fed_count(r));
    return true;
}

static void set_feed(run_scheduler *s, size_t index, run_request *r, size_t count) {
    s->fed[index] = r;
    s->feeds[index] =
        (run_feed){ r->slot->sequence, r->reply->history.ids + fed_count(r), count, .failure = &r->failure };
}

/* How many tokens of its prompt to feed next, with room for `most`. Tokens of an image that see each other
 * may need more, which they get in a pass that they have to themselves. */
static size_t next_piece(const run_scheduler *s, const run_request *r, size_t most, bool is_alone) {
    size_t fed = fed_count(r), left = (r->mark_at ? r->mark_at : r->reply->prompt_count) - fed;
    if (left <= most) return left;
    const int32_t *tokens = r->reply->history.ids + fed;
    size_t count = run_images_fit(model_of(s)->images, tokens, left, most - most % QUANT_SCAN_CHUNK);
    return count || !is_alone ? count
                              : run_images_fit(model_of(s)->images, tokens, left, s->runner->work->batch);
}

/* Returns the tokens that it has added to the pass, which may be none. */
static size_t add_piece(run_scheduler *s, size_t index, run_request *r, size_t most) {
    if (r->has_read_prompt || r->failure.status ||
        (index && !run_sequence_suits(s->feeds->sequence, r->context)) ||
        (!r->slot && (should_wait(s, r) || !take_slot(s, r))))
        return 0;
    if (r->mark_at && r->mark_at == fed_count(r)) {
        r->mark_at = 0;
        if (!run_sequence_mark(r->slot->sequence, &r->failure)) return 0;
    }
    size_t count = next_piece(s, r, most, !index);
    if (!count && !index)
        gguf_error_set(&r->failure, GGUF_ERR_UNSUPPORTED,
                       "an image has more tokens than a pass; scale it down");
    if (!count) return 0;
    set_feed(s, index, r, count);
    s->feeds[index].handler = r->scores_prompt ? score_prompt : r->on_logits;
    s->feeds[index].context = r->scores_prompt ? r : r->owner;
    return count;
}

static size_t unread_count(const run_request *r) { return r->reply->prompt_count - fed_count(r); }

/* Every other pass starts with the shortest prompt, so that a long one holds up no short one, nor is held up
 * for good. Returns the number of feeds. */
static size_t gather_prompts(run_scheduler *s) {
    run_request *shortest = NULL;
    for (run_request *r = s->first; s->prompt_passes % 2 && r && r->is_admitted; r = r->next)
        if (!r->has_read_prompt && (!shortest || unread_count(r) < unread_count(shortest))) shortest = r;
    size_t most = GGUF_MIN(s->settings.piece, s->runner->work->batch),
           tokens = shortest ? add_piece(s, 0, shortest, most) : 0, count = tokens > 0;
    for (run_request *r = s->first; r && r->is_admitted && tokens < most; r = r->next) {
        size_t own = r == shortest ? 0 : add_piece(s, count, r, most - tokens);
        tokens += own;
        count += own > 0;
    }
    s->prompt_passes += count > 0;
    return count;
}

/* Of the replies that have a token to feed, those that are rotated with or without LongRoPE's long set. */
static size_t gather_replies(run_scheduler *s, bool is_long) {
    size_t count = 0;
    for (run_request *r = s->first; r && r->is_admitted; r = r->next)
        if (r->has_read_prompt && !r->failure.status && !r->reply->ending &&
            fed_count(r) < r->reply->history.count && run_rope_is_long(model_of(s), r->context) == is_long)
            set_feed(s, count++, r, 1);
    return count;
}

static bool copy_logprobs(run_request *r) {
    size_t count = r->reply->prompt_count * r->slot->logprob_width;
    run_candidate *copy = r->reply->prompt_logprobs = gguf_alloc(count, sizeof *copy, &r->failure);
    if (copy) memcpy(copy, r->slot->logprobs, count * sizeof *copy);
    return copy != NULL;
}

static void take_logits(run_request *r, float *logits) {
    if (r->failure.status || fed_count(r) < r->reply->prompt_count ||
        (!r->has_read_prompt && r->scores_prompt && !copy_logprobs(r)))
        return;
    r->has_read_prompt = true;
    if (r->reply->ending) return;
    r->has_logits = r->logits != NULL;
    if (r->logits)
        memcpy(r->logits, logits, r->vocabulary * sizeof *logits);
    else
        run_reply_step(r->reply, &r->sampler, logits, r->vocabulary, &r->failure);
}

static bool reserve(run_scheduler *s, const run_feed *feed) {
    gguf_error err;
    while (!run_sequence_reserve(feed->sequence, feed->count, &err))
        if (!run_slots_evict(&s->slots)) {
            *feed->failure = err;
            return false;
        }
    return true;
}

/* A feed whose cache cannot grow fails, and gives its pages to the others. Returns how many are left. */
static size_t reserve_all(run_scheduler *s, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!reserve(s, &s->feeds[i])) {
            run_scheduler_cancel(s, s->fed[i]);
            continue;
        }
        s->feeds[kept] = s->feeds[i];
        s->fed[kept++] = s->fed[i];
    }
    return kept;
}

static bool make_pass(run_scheduler *s, size_t count, run_origin origin) {
    if (!(count = reserve_all(s, count))) return false;
    double started = gguf_platform_seconds();
    gguf_error err;
    float *logits = run_sequences_feed(s->feeds, count, origin, &err);
    for (size_t i = 0; i < count; i++) {
        s->throughputs[origin].tokens += s->feeds[i].count;
        if (logits)
            take_logits(s->fed[i], logits + i * model_of(s)->hp.vocabulary);
        else
            s->fed[i]->failure = err;
    }
    s->throughputs[origin].seconds += gguf_platform_seconds() - started;
    s->last_origin = origin;
    return true;
}

static bool feed_prompts(run_scheduler *s) { return make_pass(s, gather_prompts(s), RUN_PROMPT); }

static bool feed_replies(run_scheduler *s) {
    bool has_short = make_pass(s, gather_replies(s, false), RUN_GENERATED);
    return make_pass(s, gather_replies(s, true), RUN_GENERATED) || has_short;
}

bool run_scheduler_step(run_scheduler *s) {
    remove_finished(s);
    admit(s);
    bool has_passed = s->last_origin == RUN_PROMPT ? feed_replies(s) || feed_prompts(s)
                                                   : feed_prompts(s) || feed_replies(s);
    remove_finished(s);
    return has_passed;
}
