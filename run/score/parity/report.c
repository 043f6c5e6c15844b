#include "libgguf/support/show.h"
#include "run/score/parity/parity.h"

static const struct {
    const char *key, *words;
} aspects[PARITY_ASPECT_COUNT] = {
    [PARITY_LOADING] = { "loading", "loading the tokenizer" },
    [PARITY_VOCABULARY] = { "vocabulary", "the vocabulary" },
    [PARITY_TOKENS] = { "tokens", "the tokens of a text" },
    [PARITY_START] = { "start_token", "the start token" },
    [PARITY_END] = { "end_token", "the token added after a text" },
    [PARITY_STOPS] = { "stop_tokens", "the stop tokens" },
    [PARITY_SUPPRESSED] = { "suppressed_tokens", "the suppressed tokens" },
    [PARITY_TEMPLATE] = { "chat_template", "the chat template" },
};

static bool has_any(const parity_example *examples) {
    for (parity_aspect aspect = 0; aspect < PARITY_ASPECT_COUNT; aspect++)
        if (examples[aspect].reader) return true;
    return false;
}

bool run_parity_differs(const run_parity *parity) { return has_any(parity->differences); }

bool run_parity_fails(const run_parity *parity, const char *name, const gguf_env *env) {
    for (parity_aspect aspect = 0; aspect < PARITY_ASPECT_COUNT; aspect++)
        if (parity->differences[aspect].reader)
            gguf_note(env, "in %s, %s differs from its source in %s", parity->differences[aspect].reader,
                      name, aspects[aspect].words);
    return has_any(parity->differences);
}

static void put_examples(json_writer *json, const char *name, const parity_example *examples) {
    json_begin_array(json, name);
    for (parity_aspect aspect = 0; aspect < PARITY_ASPECT_COUNT; aspect++) {
        const parity_example *example = &examples[aspect];
        if (!example->reader) continue;
        json_begin_object(json, NULL);
        json_put_text(json, "aspect", aspects[aspect].key);
        json_put_text(json, "reader", example->reader);
        json_put_text(json, "probe", example->probe);
        json_put_text(json, "source", example->source);
        json_put_text(json, "file", example->file);
        json_end_object(json);
    }
    json_end_array(json);
}

void run_parity_json(const run_parity *parity, json_writer *json) {
    if (has_any(parity->differences)) put_examples(json, "tokenizer_differences", parity->differences);
    if (has_any(parity->limits)) put_examples(json, "llama_cpp_limits", parity->limits);
}

static void print_field(FILE *stream, const char *indent, const char *label, const char *text) {
    if (!*text) return;
    fprintf(stream, "%s  %-11s", indent, label);
    show_name(stream, text);
    fputc('\n', stream);
}

static void print_examples(FILE *stream, const char *indent, const char *label,
                           const parity_example *examples, const char *end) {
    for (parity_aspect aspect = 0; aspect < PARITY_ASPECT_COUNT; aspect++) {
        const parity_example *example = &examples[aspect];
        if (!example->reader) continue;
        fprintf(stream, "%s%-13s%s, in %s%s\n", indent, label, aspects[aspect].words, example->reader, end);
        print_field(stream, indent, "probe", example->probe);
        print_field(stream, indent, "source", example->source);
        print_field(stream, indent, "file", example->file);
    }
}

void run_parity_print(const run_parity *parity, const char *indent, FILE *stream) {
    if (!parity->is_compared) return;
    if (!has_any(parity->differences))
        fprintf(stream, "%stokenizer    as in the source%s\n", indent,
                has_any(parity->limits) ? ", within the limits of llama.cpp" : "");
    print_examples(stream, indent, "differs", parity->differences, "");
    print_examples(stream, indent, "limit", parity->limits, ", also with the source's own keys");
}
