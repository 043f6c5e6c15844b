/* The parameters that say how a reply is generated and sent. */
#include <math.h>

#include "run/serve/request/parameters.h"
#include "run/text/jinja/json.h"

/* Those of OpenAI, llama-server and vLLM that would change the reply. Each is accepted if it has the value
 * that does nothing, or where none is listed, if it is empty, false or 0. */
static const struct {
    const char *name, *neutral;
} unsupported[] = {
    { "allowed_token_ids" },
    { "audio" },
    { "bad_words" },
    { "chat_template" },
    { "continue_final_message" },
    { "dry_multiplier" },
    { "dynatemp_range" },
    { "function_call", "\"none\"" },
    { "functions" },
    { "grammar" },
    { "guided_choice" },
    { "guided_grammar" },
    { "guided_json" },
    { "guided_regex" },
    { "include_stop_str_in_output" },
    { "json_schema" },
    { "length_penalty", "1" },
    { "lora" },
    { "min_tokens" },
    { "mirostat" },
    { "modalities", "[\"text\"]" },
    { "n_probs" },
    { "prompt_embeds" },
    { "prompt_logprobs", "null" },
    { "reasoning" },
    { "response_format", "{\"type\": \"text\"}" },
    { "samplers" },
    { "skip_special_tokens", "true" },
    { "stop_token_ids" },
    { "structured_outputs" },
    { "suffix" },
    { "tfs_z", "1" },
    { "top_a" },
    { "top_n_sigma", "-1" },
    { "truncate_prompt_tokens" },
    { "typical_p", "1" },
    { "use_beam_search" },
    { "verbosity", "\"medium\"" },
    { "web_search_options", "null" },
    { "xtc_probability" },
};

static void refuse_unless_neutral(const serve_reader *r, const char *name, const char *neutral) {
    jinja_value value = serve_member(r, name);
    if (!jinja_is_given(value) ||
        (neutral ? jinja_equal(r->j, value, jinja_json_read(r->j, jinja_text_of(neutral)))
                 : !jinja_truth(value)))
        return;
    serve_fail(r->fault, SERVE_BAD_REQUEST, "unsupported_parameter", name,
               "%s would change the reply, and is not supported here; leave it out", name);
}

static void read_biases(const serve_reader *r) {
    static const char name[] = "logit_bias";
    jinja_value given = serve_member(r, name);
    if (!jinja_truth(given) || !jinja_is_given(serve_of_kind(r, name, JINJA_DICT))) return;
    run_sampling *s = &r->request->sampling;
    run_candidate *biases = jinja_alloc(r->j, given.list.count / 2, sizeof *biases);
    s->biases = biases;
    for (const jinja_value *pair = given.list.items; biases && pair < given.list.items + given.list.count;
         pair += 2) {
        const char *id = serve_copy(r, name, pair[0].text);
        size_t digits = strspn(id, "0123456789");
        if (digits && digits < 10 && !id[digits] && jinja_is_number(pair[1]) &&
            fabs(jinja_real(pair[1])) <= 100)
            biases[s->bias_count++] =
                (run_candidate){ (int32_t)strtol(id, NULL, 10), (float)jinja_real(pair[1]) };
        else
            serve_refuse(r->fault, name, "logit_bias must map token ids to numbers from -100 to 100");
    }
}

static void read_sampler(const serve_reader *r) {
    run_sampling *s = &r->request->sampling;
    *s = run_sampling_unset();
    s->temperature = serve_real(r, "temperature", 0, 1000, s->temperature);
    s->top_k = serve_integer(r, "top_k", -1, INT32_MAX, s->top_k);
    s->top_p = serve_real(r, "top_p", 0, 1, s->top_p);
    s->min_p = serve_real(r, "min_p", 0, 1, s->min_p);
    s->repeat_penalty = serve_real(r, "repetition_penalty", 0.001, 1000, s->repeat_penalty);
    s->repeat_penalty = serve_real(r, "repeat_penalty", 0.001, 1000, s->repeat_penalty);
    s->penalty_window = serve_integer(r, "repeat_last_n", -1, INT32_MAX, s->penalty_window);
    s->presence_penalty = serve_real(r, "presence_penalty", -1000, 1000, 0);
    s->frequency_penalty = serve_real(r, "frequency_penalty", -1000, 1000, 0);
    s->seed = serve_integer(r, "seed", INT64_MIN, INT64_MAX, -1);
    r->request->has_seed = s->seed != -1;
    read_biases(r);
}

static void read_stops(const serve_reader *r) {
    serve_request *q = r->request;
    jinja_value value = serve_member(r, "stop");
    if (!jinja_is_given(value)) return;
    jinja_list stops = value.kind == JINJA_LIST ? value.list : (jinja_list){ &value, 1 };
    bool ok =
        stops.count <= SERVE_MOST_STOPS && (q->stops = jinja_alloc(r->j, stops.count + 1, sizeof *q->stops));
    for (const jinja_value *stop = stops.items; ok && stop < stops.items + stops.count; stop++) {
        ok = stop->kind == JINJA_STRING && stop->text.size <= SERVE_MOST_STOP_BYTES;
        if (ok && stop->text.size) q->stops[q->stop_count++] = serve_copy(r, "stop", stop->text);
    }
    if (!ok)
        serve_refuse(r->fault, "stop",
                     "stop must be a string of at most %d bytes, or a list of at most %d such",
                     SERVE_MOST_STOP_BYTES, SERVE_MOST_STOPS);
}

static void read_lengths(const serve_reader *r) {
    enum { USUAL_COMPLETION = 16 }; /* OpenAI's default. */
    static const char *const names[] = { "n_predict", "max_tokens", "max_completion_tokens" };
    serve_request *q = r->request;
    int64_t most = q->endpoint == SERVE_CHAT ? -1 : USUAL_COMPLETION;
    for (size_t i = 0; i < GGUF_COUNT_OF(names); i++) most = serve_integer(r, names[i], -1, INT32_MAX, most);
    q->max_tokens = most < 0 ? SIZE_MAX : (size_t)most;
    q->choices = (size_t)serve_integer(r, "n", 1, SERVE_MOST_CHOICES, 1);
    if (serve_integer(r, "best_of", 1, INT32_MAX, 1) > (int64_t)q->choices)
        refuse_unless_neutral(r, "best_of", NULL);
    q->ignores_eos = serve_flag(r, "ignore_eos", false);
}

static void read_outputs(const serve_reader *r) {
    serve_request *q = r->request;
    bool is_chat = q->endpoint == SERVE_CHAT,
         is_flag = is_chat || serve_member(r, "logprobs").kind == JINJA_BOOL;
    int64_t top = serve_integer(r, is_flag ? "top_logprobs" : "logprobs", 0, SERVE_MOST_TOP_LOGPROBS, -1);
    q->wants_logprobs = top > 0 || (is_flag ? serve_flag(r, "logprobs", false) : top == 0);
    q->top_logprobs = (size_t)GGUF_MAX(top, 0);
    refuse_unless_neutral(r, is_chat ? "echo" : "tools", NULL);
    q->echoes = serve_flag(r, "echo", false);
    q->streams = serve_flag(r, "stream", false);
    serve_reader options = { q, r->fault, r->j, serve_of_kind(r, "stream_options", JINJA_DICT) };
    q->streams_usage = serve_flag(&options, "include_usage", false);
    q->compare_with = serve_string(r, "compare_with");
}

void serve_read_sampling(const serve_reader *r) {
    for (size_t i = 0; i < GGUF_COUNT_OF(unsupported); i++)
        refuse_unless_neutral(r, unsupported[i].name, unsupported[i].neutral);
    read_sampler(r);
    read_stops(r);
    read_lengths(r);
    read_outputs(r);
}
