/* The response to a chat or a completion. A whole one has the members that one chunk with everything would.
 */
#include <inttypes.h>

#include "libgguf/support/random.h"
#include "libgguf/support/text.h"
#include "run/serve/logprobs.h"

static void begin_object(const serve_generation *g, json_writer *json) {
    bool streams = g->job->request.streams;
    char id[32];
    snprintf(id, sizeof id, "%s-%016" PRIx64, serve_is_chat(g) ? "chatcmpl" : "cmpl", g->id);
    if (streams) gguf_buffer_printf(json->buffer, "data: ");
    json_begin_object(json, NULL);
    json_put_text(json, "id", id);
    json_put_text(json, "object",
                  !serve_is_chat(g) ? "text_completion"
                  : streams         ? "chat.completion.chunk"
                                    : "chat.completion");
    json_put_int(json, "created", g->created);
    json_put_text(json, "model", g->job->model->name);
    json_begin_array(json, "choices");
}

static void end_object(const serve_generation *g, bool with_usage, json_writer *json) {
    const serve_job *job = g->job;
    json_end_array(json);
    if (with_usage) {
        json_begin_object(json, "usage");
        json_put_uint(json, "prompt_tokens", job->prompt_tokens);
        json_put_uint(json, "completion_tokens", job->completion_tokens);
        json_put_uint(json, "total_tokens", job->prompt_tokens + job->completion_tokens);
        json_begin_object(json, "prompt_tokens_details");
        json_put_uint(json, "cached_tokens", g->cached_tokens);
        json_end_object(json);
        json_end_object(json);
    }
    json_end_object(json);
    if (job->request.streams) gguf_buffer_printf(json->buffer, "\n");
}

static gguf_str take_new(const char *text, size_t size, size_t *sent) {
    gguf_str news = { text + *sent, size - *sent };
    *sent = size;
    return news;
}

/* They are complete only when the reply is. */
static size_t call_count(const serve_generation *g, const serve_choice *c) {
    return c->is_finished ? GGUF_MIN(c->answer.calls.count, g->job->request.calls_one_tool ? 1 : SIZE_MAX)
                          : 0;
}

static void put_call(const serve_generation *g, const chat_call *call, size_t index, json_writer *json) {
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    char id[9]; /* Mistral's templates take no other length. */
    for (size_t i = 0; i < sizeof id; i++) id[i] = letters[gguf_random(&g->job->random) % strlen(letters)];
    json_begin_object(json, NULL);
    if (g->job->request.streams) json_put_uint(json, "index", index);
    json_put_str(json, "id", (gguf_str){ id, sizeof id });
    json_put_text(json, "type", "function");
    json_begin_object(json, "function");
    json_put_str(json, "name", call->name);
    json_put_str(json, "arguments", call->arguments);
    json_end_object(json);
    json_end_object(json);
}

static void put_message(const serve_generation *g, serve_choice *c, json_writer *json) {
    const chat_answer *a = &c->answer;
    gguf_str reasoning = take_new(a->reasoning.data, a->reasoning.size, &c->sent.reasoning),
             content = take_new(a->content.data, a->content.size, &c->sent.text);
    size_t calls = call_count(g, c);
    json_begin_object(json, g->job->request.streams ? "delta" : "message");
    if (!c->sent.has_begun) json_put_text(json, "role", "assistant");
    if (reasoning.size) json_put_str(json, "reasoning_content", reasoning);
    if (content.size || (!c->sent.has_begun && !calls))
        json_put_str(json, "content", content);
    else if (!c->sent.has_begun)
        json_put_null(json, "content");
    if (calls) json_begin_array(json, "tool_calls");
    for (size_t i = 0; i < calls; i++) put_call(g, &a->calls.items[i], i, json);
    if (calls) json_end_array(json);
    json_end_object(json);
    if (g->job->request.wants_logprobs) serve_put_chat_logprobs(g, c, json);
}

static void append_prompt(const serve_generation *g, const serve_choice *c, gguf_buffer *out) {
    const serve_input *input = &g->job->request.inputs[serve_prompt_of(g, c)];
    gguf_buffer spelled = { 0 };
    serve_spell(g->job->model->tok, input->tokens, &spelled);
    gguf_text_append_lossy(out, input->text.data ? input->text : (gguf_str){ spelled.data, spelled.size });
    out->failed |= spelled.failed;
    gguf_buffer_free(&spelled);
}

static void put_text(const serve_generation *g, serve_choice *c, json_writer *json) {
    const serve_request *q = &g->job->request;
    gguf_str news = take_new(c->replies->text.data, c->replies->shown, &c->sent.text);
    gguf_buffer text = { 0 };
    if (!c->sent.has_begun && (q->echoes || q->wants_logprobs)) append_prompt(g, c, &text);
    size_t prompt_size = text.size;
    gguf_buffer_append(&text, news.data, news.size);
    if (gguf_buffer_finish(&text, &(gguf_error){ 0 })) {
        json_put_str(json, "text", q->echoes ? (gguf_str){ text.data, text.size } : news);
        if (q->wants_logprobs)
            serve_put_completion_logprobs(g, c, (gguf_str){ text.data, prompt_size }, json);
    }
    json->buffer->failed |= text.failed;
    gguf_buffer_free(&text);
}

static const char *finish_reason(const serve_generation *g, const serve_choice *c) {
    return c->replies->ending == RUN_AT_LENGTH ? "length" : call_count(g, c) ? "tool_calls" : "stop";
}

/* A stream's last chunk of a choice has only its end. */
static void put_choice(const serve_generation *g, serve_choice *c, bool with_news, bool with_end,
                       json_writer *json) {
    json_begin_object(json, NULL);
    json_put_uint(json, "index", (size_t)(c - g->choices));
    if (with_news) {
        (serve_is_chat(g) ? put_message : put_text)(g, c, json);
        if (g->side_count > 1) serve_put_comparisons(g, c, json);
        c->sent.has_begun = true;
    } else if (serve_is_chat(g)) {
        json_begin_object(json, "delta");
        json_end_object(json);
    } else {
        json_put_text(json, "text", "");
    }
    if (!with_news || !g->job->request.wants_logprobs) json_put_null(json, "logprobs");
    if (with_end)
        json_put_text(json, "finish_reason", finish_reason(g, c));
    else
        json_put_null(json, "finish_reason");
    json_end_object(json);
}

static bool has_news(const serve_generation *g, const serve_choice *c) {
    return !c->sent.has_begun ||
           c->sent.text < (serve_is_chat(g) ? c->answer.content.size : c->replies->shown) ||
           c->sent.reasoning < c->answer.reasoning.size || call_count(g, c) ||
           c->sent.steps < serve_listed_steps(g, c) || c->sent.comparisons < c->comparison_count;
}

static void put_chunk(serve_generation *g, serve_choice *c, bool is_end) {
    json_writer json = { .buffer = &g->job->output };
    begin_object(g, &json);
    put_choice(g, c, !is_end, is_end, &json);
    end_object(g, false, &json);
}

void serve_write_chunks(serve_generation *g, serve_choice *c) {
    if (has_news(g, c)) put_chunk(g, c, false);
    if (c->is_finished) put_chunk(g, c, true);
}

void serve_write_end(serve_generation *g) {
    const serve_request *q = &g->job->request;
    json_writer json = { .buffer = &g->job->output };
    if (!q->streams || q->streams_usage) {
        begin_object(g, &json);
        for (size_t i = 0; !q->streams && i < g->choice_count; i++)
            put_choice(g, &g->choices[i], true, true, &json);
        end_object(g, true, &json);
    }
    if (q->streams) gguf_buffer_printf(json.buffer, "data: [DONE]\n\n");
}
