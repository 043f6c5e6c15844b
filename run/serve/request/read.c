#include "run/serve/request/read.h"

#include "libgguf/support/text.h"
#include "run/serve/request/parameters.h"
#include "run/text/jinja/json.h"

static bool is_id(jinja_value value) {
    return value.kind == JINJA_INT && value.integer >= 0 && value.integer <= INT32_MAX;
}

static bool read_input(const serve_reader *r, jinja_value value, serve_input *out) {
    if (value.kind == JINJA_STRING) {
        out->text = jinja_bytes(value.text);
        return true;
    }
    if (value.kind != JINJA_LIST ||
        !(out->tokens.ids = jinja_alloc(r->j, value.list.count + 1, sizeof(int32_t))))
        return false;
    for (size_t i = 0; i < value.list.count; i++) {
        if (!is_id(value.list.items[i])) return false;
        out->tokens.ids[out->tokens.count++] = (int32_t)value.list.items[i].integer;
    }
    return true;
}

static bool make_inputs(const serve_reader *r, const char *name, size_t count, size_t most) {
    serve_request *q = r->request;
    q->inputs_name = name;
    if (count > most)
        return serve_refuse(r->fault, name,
                            "%s has %zu items, and the limit is %zu; send them in several requests", name,
                            count, most);
    if (!(q->inputs = jinja_alloc(r->j, count + 1, sizeof *q->inputs))) return false;
    q->input_count = count;
    return true;
}

/* A text, a list of ids, or a list of those. */
static void read_inputs(const serve_reader *r, const char *name, size_t most) {
    jinja_value value = serve_member(r, name);
    bool is_several = value.kind == JINJA_LIST && value.list.count && !is_id(value.list.items[0]);
    jinja_list items = is_several ? value.list : (jinja_list){ &value, 1 };
    bool ok = make_inputs(r, name, items.count, most);
    for (size_t i = 0; ok && i < items.count; i++) ok = read_input(r, items.items[i], &r->request->inputs[i]);
    if (!ok && !r->j->failed)
        serve_refuse(r->fault, name, "%s must be a string, a list of token ids, or a list of several such",
                     name);
}

static void read_chat(const serve_reader *r) {
    serve_read_chat(r);
    serve_read_sampling(r);
}

static void read_completions(const serve_reader *r) {
    serve_request *q = r->request;
    read_inputs(r, "prompt", SERVE_MOST_CHOICES);
    serve_read_sampling(r);
    if (!serve_flag(r, "add_special_tokens", true)) q->tokenizer_flags = TOKENIZER_PARSE_SPECIAL;
    if (q->input_count * q->choices > SERVE_MOST_CHOICES)
        serve_refuse(r->fault, "n", "the prompts times n come to %zu, and the limit is %d; lower n",
                     q->input_count * q->choices, SERVE_MOST_CHOICES);
}

static void read_embeddings(const serve_reader *r) {
    serve_request *q = r->request;
    read_inputs(r, "input", SERVE_MOST_INPUTS);
    const char *format = serve_string(r, "encoding_format");
    q->as_base64 = format && strcmp(format, "base64") == 0;
    if (format && !q->as_base64 && strcmp(format, "float") != 0)
        serve_refuse(r->fault, "encoding_format", "encoding_format must be \"float\" or \"base64\"");
    q->dimensions = (size_t)serve_integer(r, "dimensions", 1, INT32_MAX, 0);
    q->prompt_name = serve_string(r, "prompt_name");
    q->truncates = serve_flag(r, "truncate", false);
}

static gguf_str required_text(const serve_reader *r, const char *name) {
    jinja_value value = serve_of_kind(r, name, JINJA_STRING);
    if (jinja_is_given(value)) return jinja_bytes(value.text);
    serve_refuse(r->fault, name, "%s is missing; give it as a string", name);
    return gguf_str_of("");
}

static void read_rerank(const serve_reader *r) {
    serve_request *q = r->request;
    q->query = required_text(r, "query");
    jinja_value documents = serve_of_kind(r, "documents", JINJA_LIST);
    if (!jinja_truth(documents))
        serve_refuse(r->fault, "documents", "documents must be a list of at least one");
    else
        make_inputs(r, "documents", documents.list.count, SERVE_MOST_INPUTS);
    for (size_t i = 0; i < q->input_count; i++) {
        jinja_value text = documents.list.items[i];
        if (text.kind == JINJA_DICT) text = chat_member(r->j, text, "text");
        if (text.kind == JINJA_STRING)
            q->inputs[i].text = jinja_bytes(text.text);
        else
            serve_refuse(r->fault, "documents",
                         "documents[%zu] must be a string, or an object with a \"text\"", i);
    }
    q->top_n = (size_t)serve_integer(r, "top_n", 0, INT32_MAX, 0);
    q->returns_documents = serve_flag(r, "return_documents", false);
    q->truncates = serve_flag(r, "truncate", false);
}

/* With the names and defaults of llama-server, or of vLLM. */
static void read_tokenize(const serve_reader *r) {
    serve_request *q = r->request;
    bool is_prompt = serve_has(r, "prompt") && !serve_has(r, "content");
    const char *name = is_prompt ? "prompt" : "content";
    if (make_inputs(r, name, 1, 1)) q->inputs->text = required_text(r, name);
    bool adds_special = serve_flag(r, "add_special", serve_flag(r, "add_special_tokens", is_prompt));
    q->tokenizer_flags = (adds_special ? TOKENIZER_ADD_BOS | TOKENIZER_ADD_EOS : 0u) |
                         (serve_flag(r, "parse_special", true) ? TOKENIZER_PARSE_SPECIAL : 0u);
    q->with_pieces = serve_flag(r, "with_pieces", false);
}

static void read_detokenize(const serve_reader *r) {
    if (make_inputs(r, "tokens", 1, 1) &&
        !read_input(r, serve_of_kind(r, "tokens", JINJA_LIST), r->request->inputs))
        serve_refuse(r->fault, "tokens", "tokens must be a list of token ids");
}

static jinja_value read_json(jinja *j, gguf_str body) {
    gguf_buffer text = { 0 };
    j->failed = !gguf_text_decode("the body", body.data, body.size, &text, j->err);
    jinja_text foreign = jinja_foreign(j, (gguf_str){ text.data ? text.data : "", text.size });
    gguf_buffer_free(&text);
    return j->failed ? JINJA_NOTHING : jinja_json_read(j, foreign);
}

bool serve_request_read(serve_request *q, serve_endpoint endpoint, gguf_str body, serve_fault *fault) {
    static void (*const readers[SERVE_ENDPOINT_COUNT])(const serve_reader *) = {
        read_chat, read_completions, read_embeddings, read_rerank, read_tokenize, read_detokenize,
    };
    *q = (serve_request){ endpoint, .tokenizer_flags =
                                        TOKENIZER_ADD_BOS | TOKENIZER_ADD_EOS | TOKENIZER_PARSE_SPECIAL };
    chat_begin(&q->chat, false, &q->memory_error);
    jinja *j = &q->chat.memory;
    serve_reader r = { q, fault, j, read_json(j, body) };
    if (r.object.kind == JINJA_DICT) {
        q->model = serve_string(&r, "model");
        readers[endpoint](&r);
    } else {
        serve_refuse(fault, NULL, "the body must be a JSON object");
    }
    if (!j->failed) return !fault->status;
    *fault = (serve_fault){ 0 }; /* Whatever was found after that followed from it. */
    return serve_fail(fault, j->err->status == GGUF_ERR_MEMORY ? SERVE_TOO_LARGE : SERVE_BAD_REQUEST, NULL,
                      NULL, "the body cannot be read: %s", j->err->what);
}

void serve_request_release(serve_request *q) { chat_release(&q->chat); }
