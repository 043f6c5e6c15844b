#include "run/serve/logprobs.h"

typedef struct {
    const tokenizer *tok;
    json_writer *json;
    gguf_buffer bytes, name; /* Of the token at hand. */
} writer;

static writer begin(const serve_generation *g, json_writer *json) {
    return (writer){ g->job->model->tok, json };
}

static void end(writer *w) {
    w->json->buffer->failed |= w->bytes.failed || w->name.failed;
    gguf_buffer_free(&w->bytes);
    gguf_buffer_free(&w->name);
}

static gguf_str bytes_of(writer *w, int32_t token, bool spells_control) {
    w->bytes.size = 0;
    (spells_control ? tokenizer_spell : tokenizer_decode)(w->tok, token, &w->bytes);
    return (gguf_str){ w->bytes.data ? w->bytes.data : "", w->bytes.size };
}

/* OpenAI's name for a part of a character is like "bytes:\xe2\x80". */
static gguf_str name_of(writer *w, int32_t token) {
    gguf_str bytes = bytes_of(w, token, true);
    if (gguf_utf8_valid_prefix(bytes.data, bytes.size) == bytes.size) return bytes;
    w->name.size = 0;
    gguf_buffer_printf(&w->name, "bytes:");
    for (size_t i = 0; i < bytes.size; i++) gguf_buffer_printf(&w->name, "\\x%02x", (uint8_t)bytes.data[i]);
    return (gguf_str){ w->name.data, w->name.size };
}

static void put_candidate(writer *w, run_candidate candidate) {
    json_put_str(w->json, "token", name_of(w, candidate.token));
    json_put_float(w->json, "logprob", candidate.logit);
    json_begin_array(w->json, "bytes");
    for (size_t i = 0; i < w->bytes.size; i++) json_put_uint(w->json, NULL, (uint8_t)w->bytes.data[i]);
    json_end_array(w->json);
}

size_t serve_listed_steps(const serve_generation *g, const serve_choice *c) {
    const run_reply *reply = c->replies;
    return reply->steps - (reply->steps && serve_is_chat(g) && reply->ending == RUN_AT_STOP_TOKEN);
}

void serve_put_chat_logprobs(const serve_generation *g, serve_choice *c, json_writer *json) {
    writer w = begin(g, json);
    size_t width = 1 + g->sides->rules.top_count;
    json_begin_object(json, "logprobs");
    json_begin_array(json, "content");
    for (; c->sent.steps < serve_listed_steps(g, c); c->sent.steps++) {
        const run_candidate *step = c->replies->logprobs + c->sent.steps * width;
        json_begin_object(json, NULL);
        put_candidate(&w, step[0]);
        json_begin_array(json, "top_logprobs");
        for (size_t i = 1; i < width; i++) {
            json_begin_object(json, NULL);
            put_candidate(&w, step[i]);
            json_end_object(json);
        }
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
    end(&w);
}

/* The entries of a completion, counted from its prompt's first token. */
typedef struct {
    const run_reply *reply;
    size_t width, first, end;
} entries;

static const run_candidate *entry_at(const entries *e, size_t index) {
    size_t prompt = e->reply->prompt_count;
    return index < prompt ? e->reply->prompt_logprobs + index * e->width
                          : e->reply->logprobs + (index - prompt) * e->width;
}

static int32_t token_at(const entries *e, size_t index) {
    return index ? entry_at(e, index)->token : e->reply->history.ids[0];
}

/* The likeliest, and then the token itself. Of two with one name, only the likelier can be listed. */
static void put_top(writer *w, const run_candidate *entry, size_t width) {
    gguf_buffer names = { 0 };
    size_t ends[1 + SERVE_MOST_TOP_LOGPROBS + 1] = { 0 }, count = 0;
    json_begin_object(w->json, NULL);
    for (size_t i = 1; i <= width; i++) {
        gguf_str name = name_of(w, entry[i % width].token);
        bool is_new = true;
        for (size_t k = 0; names.data && k < count; k++)
            is_new &= !gguf_str_equal(name, (gguf_str){ names.data + ends[k], ends[k + 1] - ends[k] });
        if (!is_new) continue;
        gguf_buffer_append(&names, name.data, name.size);
        ends[++count] = names.size;
        json_put_name(w->json, name);
        json_put_float(w->json, NULL, entry[i % width].logit);
    }
    json_end_object(w->json);
    gguf_buffer_free(&names);
}

static size_t characters_in(gguf_str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

/* Takes a token off the prompt's text. That lacks the BOS token, and the space that SentencePiece adds. */
static size_t pass_token(gguf_str *text, gguf_str token) {
    for (size_t skip = 0; skip <= (token.size && token.data[0] == ' '); skip++) {
        gguf_str own = { token.data + skip, token.size - skip };
        if (own.size > text->size || memcmp(text->data, own.data, own.size) != 0) continue;
        *text = (gguf_str){ text->data + own.size, text->size - own.size };
        return characters_in(own);
    }
    return 0;
}

/* In characters, from the start of the prompt. */
static void put_offsets(writer *w, const entries *e, gguf_str prompt, serve_choice *c) {
    size_t offset = 0, after_prompt = characters_in(prompt), i = e->first;
    json_begin_array(w->json, "text_offset");
    for (; i < e->reply->prompt_count; i++) {
        json_put_uint(w->json, NULL, offset);
        offset += pass_token(&prompt, bytes_of(w, token_at(e, i), true));
    }
    if (!c->sent.has_begun) c->sent.characters = after_prompt;
    for (; i < e->end; i++) {
        json_put_uint(w->json, NULL, c->sent.characters);
        c->sent.characters += characters_in(bytes_of(w, token_at(e, i), false));
    }
    json_end_array(w->json);
}

void serve_put_completion_logprobs(const serve_generation *g, serve_choice *c, gguf_str prompt,
                                   json_writer *json) {
    writer w = begin(g, json);
    const run_reply *reply = c->replies;
    entries e = { reply, 1 + g->sides->rules.top_count,
                  g->job->request.echoes && !c->sent.has_begun ? 0 : reply->prompt_count + c->sent.steps,
                  reply->prompt_count + reply->steps };
    json_begin_object(json, "logprobs");
    json_begin_array(json, "tokens");
    for (size_t i = e.first; i < e.end; i++) json_put_str(json, NULL, name_of(&w, token_at(&e, i)));
    json_end_array(json);
    json_begin_array(json, "token_logprobs");
    for (size_t i = e.first; i < e.end; i++) json_put_float(json, NULL, i ? entry_at(&e, i)->logit : NAN);
    json_end_array(json);
    json_begin_array(json, "top_logprobs");
    if (!e.first) json_put_null(json, NULL);
    for (size_t i = GGUF_MAX(e.first, 1); i < e.end; i++) put_top(&w, entry_at(&e, i), e.width);
    json_end_array(json);
    put_offsets(&w, &e, prompt, c);
    json_end_object(json);
    c->sent.steps = reply->steps;
    end(&w);
}

void serve_put_comparisons(const serve_generation *g, serve_choice *c, json_writer *json) {
    writer w = begin(g, json);
    json_begin_array(json, "comparison");
    for (; c->sent.comparisons < c->comparison_count; c->sent.comparisons++) {
        const serve_comparison *one = &c->comparisons[c->sent.comparisons];
        json_begin_object(json, NULL);
        put_candidate(&w, (run_candidate){ one->token, one->logprob });
        json_put_bool(json, "is_control", !bytes_of(&w, one->token, false).size);
        json_put_float(json, "kld", one->kld);
        json_put_float(json, "reverse_kld", one->reverse_kld);
        json_put_float(json, "other_logprob", one->other_logprob);
        json_begin_object(json, "other_top");
        put_candidate(&w, one->other_top);
        json_end_object(json);
        json_end_object(json);
    }
    json_end_array(json);
    end(&w);
}
