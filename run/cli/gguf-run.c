#include "convert/model.h"
#include "run/cli/gguf-run/job.h"

static bool do_job(job *self, gguf_error *err) {
    if (!open_pictures(self, err)) return false;
    if (self->o->chat) return converse(self, err);
    if (self->o->query) return rerank(self, err);
    if (self->o->embed && gguf_slot_tensor(self->source, (gguf_slot){ GGUF_ROLE_CLS_OUTPUT })) {
        gguf_error_set(
            err, GGUF_ERR_ARGUMENT,
            "it is a reranker, whose states are no embeddings; score documents with --rerank QUERY");
        return gguf_fail_in_file(err, self->source->path);
    }
    return self->o->embed ? embed(self, err) : complete(self, err);
}

static gguf_source *open_text_model(cli *app, const options *o, gguf_source **projector, gguf_error *err) {
    bool may_see = !o->projector && (o->images.count || o->interactive);
    model_options opening = { .projector = may_see ? projector : NULL, .adapters = app->adapters };
    gguf_source *source = model_open(app->model, &opening, &app->env, err);
    if (!source || !gguf_is_projector(&source->keys)) return source;
    gguf_error_set(err, GGUF_ERR_ARGUMENT,
                   "it is a projector; give the text model, and this file with --mmproj");
    gguf_error_set_file(err, source->path);
    gguf_source_close(source);
    return NULL;
}

static bool run(cli *app, void *values, gguf_error *err) {
    options *o = values;
    gguf_source *projector = NULL, *source = open_text_model(app, o, &projector, err);
    if (!source) return false;
    tokenizer *tok = tokenizer_open(source, err);
    bool can_run = tok || (o->tokens.count && !o->stop_strings.count && err->status != GGUF_ERR_MEMORY);
    if (!tok && can_run && !o->embed)
        gguf_note(&app->env, "the reply is given as ids, with no stop token: %s%s%s", err->key,
                  err->key[0] ? ": " : "", err->what);
    job self = { app, o, source, tok, .pictures.projector = projector };
    bool ok = can_run && do_job(&self, err) && finish_answers(&self, err);
    close_generator(&self);
    close_pictures(&self.pictures);
    tokenizer_close(tok);
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    const cli_program program = {
        .name = "gguf-run",
        .usage = "MODEL -p PROMPT | -f FILE | --tokens 1,2,3 | --chat [OPTIONS]",
        .summary = "Continues a prompt or holds a chat with the reference runner, or tokenizes, embeds or "
                   "ranks texts.",
        .examples = "  gguf-run model.gguf -p \"The capital of France is\" -n 20 --temp 0\n"
                    "  gguf-run model.gguf --chat --system \"Answer briefly.\"\n"
                    "  gguf-run model.gguf --messages request.json --show-prompt\n"
                    "  gguf-run model.gguf -f text.txt --tokenize --json",
        .options = option_table,
        .option_count = option_count,
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES | CLI_USES_MODEL,
        .prepare = prepare_options,
        .run = run,
    };
    options values = default_options();
    return cli_main(&program, argc, argv, &values);
}
