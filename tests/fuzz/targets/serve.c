/* The body of a request to gguf-serve, and a model's reply on its way to a response. */
#include "run/serve/request/read.h"
#include "run/text/chat/answer.h"
#include "run/text/jinja/json.h"
#include "tests/fuzz/fuzz.h"

static bool is_utf8(gguf_str text) { return gguf_utf8_valid_prefix(text.data, text.size) == text.size; }

static jinja_kind kind_of_json(gguf_str text) {
    jinja j = { &(gguf_error){ 0 } };
    jinja_kind kind = jinja_json_read(&j, jinja_borrow(text)).kind;
    jinja_release(&j);
    return kind;
}

/* The template writes all that it is given, and no < of its own. So each < must be the client's. */
static void check_all_is_typed(const chat_conversation *chat, const gguf_env *env) {
    static const char template[] =
        "{{ messages | tojson }}{{ tools | tojson }}{{ documents | tojson }}{{ other }}";
    chat_prompt prompt = { 0 };
    if (chat_render(chat, gguf_str_of(template), &(gguf_keys){ 0 }, &prompt, env, &(gguf_error){ 0 })) {
        fuzz_check_prompt(&prompt);
        for (size_t at = 0, range = 0; at < prompt.text.size; at++) {
            while (range < prompt.typed_count && prompt.typed[range].end <= at) range++;
            FUZZ_REQUIRE(prompt.text.data[at] != '<' ||
                         (range < prompt.typed_count && prompt.typed[range].start <= at));
        }
    }
    chat_prompt_free(&prompt);
}

static void check_request(serve_request *q, const gguf_env *env) {
    for (size_t i = 0; i < q->input_count; i++) {
        FUZZ_REQUIRE(is_utf8(q->inputs[i].text));
        for (size_t k = 0; k < q->inputs[i].tokens.count; k++) FUZZ_REQUIRE(q->inputs[i].tokens.ids[k] >= 0);
    }
    for (size_t i = 0; i < q->stop_count; i++)
        FUZZ_REQUIRE(*q->stops[i] && is_utf8(gguf_str_of(q->stops[i])));
    for (size_t i = 0; i < q->sampling.bias_count; i++) FUZZ_REQUIRE(q->sampling.biases[i].token >= 0);
    FUZZ_REQUIRE(q->endpoint == SERVE_CHAT ? q->chat.messages.count : q->input_count);
    FUZZ_REQUIRE(q->endpoint > SERVE_COMPLETIONS ||
                 (q->choices && q->choices * q->input_count <= SERVE_MOST_CHOICES));
    FUZZ_REQUIRE(q->top_logprobs <= SERVE_MOST_TOP_LOGPROBS);
    size_t places = chat_count_images(&q->chat);
    FUZZ_REQUIRE(q->chat.memory.failed || places == q->image_count);
    if (q->endpoint == SERVE_CHAT) check_all_is_typed(&q->chat, env);
}

/* The first byte chooses the endpoint. */
bool fuzz_request(gguf_str input, gguf_env *env, gguf_error *err) {
    if (!input.size) return gguf_fail(err, GGUF_ERR_FORMAT, "it is empty");
    serve_request request;
    serve_fault fault = { 0 };
    gguf_buffer response = { 0 };
    bool ok = serve_request_read(&request, (serve_endpoint)((uint8_t)input.data[0] % SERVE_ENDPOINT_COUNT),
                                 (gguf_str){ input.data + 1, input.size - 1 }, &fault);
    FUZZ_REQUIRE(ok ? !fault.status : fault.status == SERVE_BAD_REQUEST || fault.status == SERVE_TOO_LARGE);
    if (ok) {
        check_request(&request, env);
    } else {
        serve_fault_write(&fault, &response);
        FUZZ_REQUIRE(kind_of_json((gguf_str){ response.data, response.size }) == JINJA_DICT);
        gguf_error_set(err, GGUF_ERR_FORMAT, "%s", fault.message);
    }
    gguf_buffer_free(&response);
    serve_request_release(&request);
    return ok;
}

static gguf_str contents(const gguf_buffer *buffer) { return (gguf_str){ buffer->data, buffer->size }; }

static void compare_answers(gguf_str prompt, gguf_str reply, jinja_list tools, gguf_error *err) {
    chat_answer whole, pieces;
    chat_answer_begin(&whole, prompt, tools);
    chat_answer_begin(&pieces, prompt, tools);
    FUZZ_REQUIRE(chat_answer_read(&whole, reply, true, err));
    for (size_t size = 0; size <= reply.size; size++)
        if (size == reply.size || (reply.data[size] & 0xC0) != 0x80)
            FUZZ_REQUIRE(chat_answer_read(&pieces, (gguf_str){ reply.data, size }, false, err));
    FUZZ_REQUIRE(chat_answer_read(&pieces, reply, true, err));
    FUZZ_REQUIRE(gguf_str_equal(contents(&whole.content), contents(&pieces.content)));
    FUZZ_REQUIRE(gguf_str_equal(contents(&whole.reasoning), contents(&pieces.reasoning)));
    FUZZ_REQUIRE(is_utf8(contents(&whole.content)) && is_utf8(contents(&whole.reasoning)));
    FUZZ_REQUIRE(whole.calls.count == pieces.calls.count && (tools.count || !whole.calls.count));
    for (size_t i = 0; i < whole.calls.count; i++) {
        FUZZ_REQUIRE(gguf_str_equal(whole.calls.items[i].name, pieces.calls.items[i].name));
        FUZZ_REQUIRE(gguf_str_equal(whole.calls.items[i].arguments, pieces.calls.items[i].arguments));
        FUZZ_REQUIRE(kind_of_json(whole.calls.items[i].arguments) == JINJA_DICT);
    }
    chat_answer_free(&whole);
    chat_answer_free(&pieces);
}

/* A reply, then the end of its prompt. Read whole or by characters, it must give the same answer. */
bool fuzz_answer(gguf_str input, gguf_env *env, gguf_error *err) {
    static const char tools[] =
        "[{\"function\": {\"name\": \"weather\", \"parameters\": {\"properties\": "
        "{\"city\": {\"type\": \"string\"}, \"unit\": {\"anyOf\": [{\"type\": [\"string\"]}]}}}}}]";
    (void)env;
    input.size = gguf_utf8_valid_prefix(input.data, input.size);
    gguf_str reply = fuzz_cut(&input, FUZZ_MARK);
    jinja j = { err };
    compare_answers(input, reply, (jinja_list){ 0 }, err);
    compare_answers(input, reply, jinja_json_read(&j, jinja_text_of(tools)).list, err);
    jinja_release(&j);
    return true;
}
