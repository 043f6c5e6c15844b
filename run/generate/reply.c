#include "run/generate/reply.h"

#include "libgguf/support/text.h"

bool run_reply_begin(run_reply *reply, const run_reply_rules *rules, const token_list *prompt,
                     size_t max_tokens, gguf_error *err) {
    *reply = (run_reply){ rules, .prompt_count = prompt->count, .max_tokens = max_tokens };
    if (!max_tokens) reply->ending = RUN_AT_LENGTH;
    for (size_t i = 0; i < prompt->count; i++)
        if (!token_list_append(&reply->history, prompt->ids[i], err)) return false;
    return gguf_buffer_finish(&reply->text, err) && gguf_buffer_finish(&reply->pending, err);
}

void run_reply_free(run_reply *reply) {
    free(reply->history.ids);
    free(reply->logprobs);
    free(reply->prompt_logprobs);
    gguf_buffer_free(&reply->text);
    gguf_buffer_free(&reply->pending);
}

static void show_up_to(run_reply *reply, size_t end) {
    if (reply->rules->on_text && end > reply->shown)
        reply->rules->on_text((gguf_str){ reply->text.data + reply->shown, end - reply->shown });
    reply->shown = end;
}

void run_reply_end(run_reply *reply, run_ending ending) {
    reply->ending = ending;
    show_up_to(reply, reply->text.size);
}

static void drop_front(gguf_buffer *buffer, size_t count) {
    buffer->size -= count;
    memmove(buffer->data, buffer->data + count, buffer->size + 1);
}

static void spell_if_shown(const run_reply_rules *rules, int32_t token, gguf_buffer *out) {
    size_t start = out->size;
    if (!rules->shows_control_tokens && !rules->shown_markers) return;
    tokenizer_spell(rules->tok, token, out);
    if (!rules->shows_control_tokens && !gguf_is_word_among(out->data + start, rules->shown_markers))
        out->data[out->size = start] = '\0';
}

static void decode(run_reply *reply, int32_t token) {
    const run_reply_rules *rules = reply->rules;
    gguf_buffer *pending = &reply->pending;
    size_t before = pending->size;
    tokenizer_decode(rules->tok, token, pending);
    bool is_control = pending->size == before;
    if (is_control) spell_if_shown(rules, token, pending);
    if (!is_control && reply->follows_control_token) reply->answer_start = reply->text.size;
    reply->follows_control_token = is_control;
    if (rules->drops_first_space && reply->history.count == reply->prompt_count && *pending->data == ' ')
        drop_front(pending, 1);
    drop_front(pending, gguf_text_append_whole(&reply->text, (gguf_str){ pending->data, pending->size }));
}

/* The offset of the first stop string in the text not yet shown. With `in_part`, the start of one at the end
 * of the text counts too. The text's size if there is none. */
static size_t find_stop_string(const run_reply *reply, bool in_part) {
    const run_reply_rules *rules = reply->rules;
    for (size_t at = reply->shown; at < reply->text.size; at++)
        for (size_t i = 0; i < rules->stop_string_count; i++) {
            size_t length = strlen(rules->stop_strings[i]), left = reply->text.size - at;
            if ((in_part || length <= left) &&
                memcmp(reply->text.data + at, rules->stop_strings[i], GGUF_MIN(length, left)) == 0)
                return at;
        }
    return reply->text.size;
}

bool run_reply_add(run_reply *reply, int32_t token, gguf_error *err) {
    const run_reply_rules *rules = reply->rules;
    bool is_stop = rules->tok && !rules->ignores_stop_tokens && tokenizer_is_stop(rules->tok, token);
    reply->last_token = token;
    if (rules->tok && !is_stop) decode(reply, token);
    if (!gguf_buffer_finish(&reply->text, err) || !gguf_buffer_finish(&reply->pending, err) ||
        (!is_stop && !token_list_append(&reply->history, token, err)))
        return false;
    size_t end = find_stop_string(reply, false);
    if (end < reply->text.size) {
        reply->text.data[reply->text.size = end] = '\0';
        run_reply_end(reply, RUN_AT_STOP_STRING);
    } else if (is_stop || run_reply_tokens(reply).count == reply->max_tokens) {
        run_reply_end(reply, is_stop ? RUN_AT_STOP_TOKEN : RUN_AT_LENGTH);
    } else {
        show_up_to(reply, find_stop_string(reply, true));
    }
    return true;
}

/* Samples from a copy, since the recorded probabilities are those before the sampler's changes. */
static bool sample_and_record(run_reply *reply, run_sampler *sampler, const float *logits, size_t vocabulary,
                              int32_t *token, gguf_error *err) {
    size_t width = 1 + reply->rules->top_count;
    run_candidate *logprobs = gguf_grow(reply->logprobs, &reply->logprobs_capacity,
                                        (reply->steps + 1) * width, sizeof *logprobs, err);
    if (!logprobs) return false;
    reply->logprobs = logprobs;
    float *copy = gguf_alloc_aligned(vocabulary, sizeof *copy, err);
    bool ok = copy && run_sample(sampler, memcpy(copy, logits, vocabulary * sizeof *copy), vocabulary,
                                 &reply->history, token, err);
    free(copy);
    if (ok) run_logprobs(logits, vocabulary, *token, width - 1, logprobs + reply->steps++ * width);
    return ok;
}

bool run_reply_step(run_reply *reply, run_sampler *sampler, float *logits, size_t vocabulary,
                    gguf_error *err) {
    int32_t token;
    if (reply->rules->top_count > vocabulary)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "the model has only %zu tokens; lower --top-probs",
                         vocabulary);
    return (reply->rules->records_logprobs
                ? sample_and_record(reply, sampler, logits, vocabulary, &token, err)
                : run_sample(sampler, logits, vocabulary, &reply->history, &token, err)) &&
           run_reply_add(reply, token, err);
}
