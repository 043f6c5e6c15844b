/* --embed: a vector for each text. */
#include "run/cli/gguf-run/job.h"
#include "run/embedding/embedding.h"

typedef struct {
    const job *job;
    run_texts *texts;
} collector;

static bool add_text(void *context, gguf_str text, gguf_error *err) {
    const collector *c = context;
    const options *o = c->job->o;
    return run_texts_add(c->texts, c->job->tok, text, o->file && !o->whole, tokenizer_flags(o), err);
}

static bool read_texts(const job *self, run_texts *texts, gguf_error *err) {
    for (size_t i = 0; i < self->o->tokens.count; i++) {
        size_t first = texts->tokens.count;
        if (!parse_ids(self->o->tokens.items[i], &texts->tokens, err) ||
            !run_texts_end(texts, first, self->tok ? tokenizer_added_eos(self->tok) : -1, err))
            return false;
    }
    return read_prompt_texts(self, add_text, &(collector){ self, texts }, err);
}

bool embed(job *self, gguf_error *err) {
    const options *o = self->o;
    run_model *model = run_model_open(self->source, &self->app->env, err);
    if (!model) return false;
    run_texts texts = { .longest = o->context ? (size_t)o->context : model->hp.longest_text };
    bool ok = read_texts(self, &texts, err) &&
              run_print_embeddings(model, &texts, o->exact ? QUANT_EXACT : QUANT_AS_USED, self->app->json,
                                   stdout, err);
    run_texts_free(&texts);
    run_model_close(model);
    return ok;
}
