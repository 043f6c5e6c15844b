#include "convert/model.h"
#include "inspect/check.h"
#include "inspect/hash.h"
#include "inspect/listing.h"
#include "inspect/summary.h"
#include "inspect/survey.h"
#include "inspect/value.h"
#include "libgguf/support/cli.h"

typedef struct {
    bool keys, tensors, check, hash;
    const char *get;
} inspect_options;

#define FIELD(name) .offset = offsetof(inspect_options, name)

static const cli_option options[] = {
    { "--keys", NULL, "list every key, with the start of its value", FIELD(keys) },
    { "--tensors", NULL, "list every tensor", FIELD(tensors) },
    { "--get", "KEY", "print one value, raw and whole; an array as JSON", FIELD(get), CLI_TEXT },
    { "--check", NULL, "find what would stop or mislead llama.cpp; exit status 1 if there is a fault",
      FIELD(check) },
    { "--hash", NULL, "print the XXH64 of each tensor and of all, as llama-gguf-hash does", FIELD(hash) },
};

/* What takes time or can fail is worked out before anything is printed. */
typedef struct {
    const gguf_value *value;
    inspect_digest *digests;
    inspect_findings findings;
} results;

static bool find_value(const gguf_source *source, const char *name, results *out, gguf_error *err) {
    if ((out->value = gguf_keys_find(&source->keys, name))) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "there is no such key; --keys lists them");
    gguf_error_set_key(err, name);
    return gguf_fail_in_file(err, source->path);
}

static void print_json(const gguf_source *source, const inspect_options *opt, const results *found) {
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    inspect_json_totals(&json, source);
    inspect_json_keys(&json, &source->keys, opt->get);
    inspect_json_tensors(&json, source);
    if (opt->hash) inspect_json_hashes(&json, source, found->digests);
    if (opt->check) inspect_json_findings(&json, &found->findings);
    json_end_object(&json);
}

static bool print_text(const gguf_source *source, const inspect_options *opt, const results *found,
                       gguf_error *err) {
    if (opt->keys) inspect_print_keys(stdout, &source->keys);
    if (opt->tensors) inspect_print_tensors(stdout, source);
    if (opt->hash) inspect_print_hashes(stdout, source, found->digests);
    if (opt->check) inspect_print_findings(stdout, &found->findings);
    if (opt->get) inspect_print_value(stdout, found->value);
    return opt->keys || opt->tensors || opt->hash || opt->check || opt->get ||
           inspect_print_summary(stdout, source, err);
}

static void note_if_partial(const gguf_source *source, const gguf_env *env) {
    if (inspect_content_of(&source->keys) != INSPECT_MODEL) return;
    if (!source->tensor_count || !gguf_keys_find(&source->keys, "tokenizer.ggml.model"))
        gguf_note(env, "%s is not a whole model: it has no %s", source->path,
                  source->tensor_count ? "tokenizer" : "tensors");
}

static bool run(cli *app, void *values, gguf_error *err) {
    const inspect_options *opt = values;
    gguf_source *source = model_open(app->model, NULL, &app->env, err);
    if (!source) return false;
    if (!opt->check && !opt->get) note_if_partial(source, &app->env);
    results found = { 0 };
    bool ok = (!opt->get || find_value(source, opt->get, &found, err)) &&
              (!opt->hash || (found.digests = inspect_hash(source, &app->env, err))) &&
              (!opt->check || inspect_check(source, &found.findings, &app->env, err));
    if (ok && app->json)
        print_json(source, opt, &found);
    else if (ok)
        ok = print_text(source, opt, &found, err);
    app->found_something = found.findings.totals[INSPECT_FAULT] > 0;
    inspect_findings_free(&found.findings);
    free(found.digests);
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-inspect",
        .usage = "MODEL [--keys] [--tensors] [--get KEY] [--check] [--hash]",
        .summary = "Shows what a model holds, and finds its faults. With no option, prints a summary.",
        .examples = "  gguf-inspect model.gguf\n"
                    "  gguf-inspect model.gguf --check\n"
                    "  gguf-inspect model.gguf --get tokenizer.chat_template > template.jinja",
        .options = options,
        .option_count = GGUF_COUNT_OF(options),
        .run = run,
    };
    return cli_main(&program, argc, argv, &(inspect_options){ 0 });
}
