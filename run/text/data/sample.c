#include "run/text/data/sample.h"

#include "libgguf/support/random.h"
#include "libgguf/support/text.h"

enum {
    FIRST_TRIM_BYTES = 1 << 20,
    SPARE_TOKENS = 8192,
    SEAM_TOKENS = 2, /* As many as two passages may lose by being tokenized together. */
};

typedef struct data_passage {
    uint64_t rank;
    size_t start, size, gap; /* In the text that is kept. */
    size_t first_range;      /* The first typed range that may overlap it. */
    size_t tokens;           /* 0 until they are counted. */
} passage;

static int by_rank(const void *a, const void *b) {
    uint64_t first = ((const passage *)a)->rank, second = ((const passage *)b)->rank;
    return (first > second) - (first < second);
}

/* Appends the passage's part of `from` to `to`, and updates its place. */
static bool copy_passage(passage *p, const chat_prompt *from, chat_prompt *to, gguf_error *err) {
    size_t start = p->start, end = start + p->size, range = p->first_range;
    p->start = to->text.size;
    p->first_range = to->typed_count - (to->typed_count > 0);
    for (; range < from->typed_count && from->typed[range].start < end; range++) {
        size_t first = GGUF_MAX(from->typed[range].start, start),
               last = GGUF_MIN(from->typed[range].end, end);
        if (first < last &&
            !chat_prompt_mark_typed(to, p->start + first - start, p->start + last - start, err))
            return false;
    }
    gguf_buffer_append(&to->text, from->text.data + start, p->size);
    return gguf_buffer_finish(&to->text, err);
}

/* Drops the passages after those that have enough tokens. Markers count as one token, which is the least. */
static bool drop_surplus(data_sample *s, gguf_error *err) {
    token_list tokens = { 0 };
    bool ok = s->tok || (s->tok = tokenizer_open(s->source, err));
    uint64_t total = 0;
    for (passage *p = s->passages; ok && p < s->passages + s->count; p++) {
        if (!p->tokens) {
            tokens.count = 0;
            ok = tokenizer_encode(s->tok, (gguf_str){ s->kept.text.data + p->start, p->size },
                                  TOKENIZER_PARSE_SPECIAL, &tokens, err);
            p->tokens = tokens.count;
        }
        total += p->tokens > SEAM_TOKENS ? p->tokens - SEAM_TOKENS : p->tokens / SEAM_TOKENS;
        if (total < s->needed + SPARE_TOKENS) continue;
        s->has_enough = true;
        s->last_rank = p->rank;
        s->count = (size_t)(p - s->passages) + 1;
    }
    free(tokens.ids);
    return ok;
}

/* Puts the text in the order of the ranks. */
static bool arrange(data_sample *s, bool drops, gguf_error *err) {
    chat_prompt arranged = { 0 };
    qsort(s->passages, s->count, sizeof *s->passages, by_rank);
    bool ok = !drops || drop_surplus(s, err);
    for (size_t i = 0; ok && i < s->count; i++) ok = copy_passage(&s->passages[i], &s->kept, &arranged, err);
    chat_prompt_free(&s->kept);
    s->kept = arranged;
    return ok;
}

/* What is kept is resident already, so only its tokens still need room. */
bool data_sample_expect(const data_sample *s, uint64_t size, gguf_error *err) {
    if (s->kept.text.size + size > GGUF_MAX_TEXT_BYTES)
        return gguf_fail(
            err, GGUF_ERR_UNSUPPORTED,
            "the text is larger than the %d MiB that can be taken whole; take a part with --chunks",
            (int)(GGUF_MAX_TEXT_BYTES / GGUF_MIB));
    return gguf_env_may_load(s->env, s->kept.text.size / 8 * 5 + size, err) ||
           gguf_fail(err, err->status, "%s, or take less of the text with --chunks", err->what);
}

static bool trim(data_sample *s, gguf_error *err) {
    if (s->needed && s->kept.text.size > s->needed && !arrange(s, true, err)) return false;
    s->next_trim = GGUF_MIN(2 * s->kept.text.size, GGUF_MAX_TEXT_BYTES);
    return data_sample_expect(s, 0, err);
}

bool data_sample_offer(data_sample *s, const chat_prompt *given, size_t gap, gguf_error *err) {
    uint64_t number = s->offered++, rank = s->shuffles ? gguf_random(&number) : number;
    if (s->has_enough && rank > s->last_rank) return true;
    passage *passages = gguf_grow(s->passages, &s->capacity, s->count + 1, sizeof *passages, err);
    if (!passages) return false;
    s->passages = passages;
    passages[s->count] = (passage){ .rank = rank, .size = given->text.size, .gap = gap };
    return copy_passage(&passages[s->count++], given, &s->kept, err) &&
           (s->kept.text.size <= GGUF_MAX(s->next_trim, FIRST_TRIM_BYTES) || trim(s, err));
}

bool data_sample_finish(data_sample *s, chat_prompt *out, gguf_error *err) {
    if (!data_sample_expect(s, 0, err) || (s->count && s->shuffles && !arrange(s, false, err)) ||
        !gguf_buffer_finish(&s->kept.text, err))
        return false;
    if (s->count) s->kept.text.data[s->kept.text.size -= s->passages[s->count - 1].gap] = '\0';
    *out = s->kept;
    s->kept = (chat_prompt){ 0 };
    return true;
}

void data_sample_free(data_sample *s) {
    chat_prompt_free(&s->kept);
    free(s->passages);
    tokenizer_close(s->tok);
}
