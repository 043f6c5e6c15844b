/* --embed: a vector for each text. */
#include "run/cli/gguf-run/job.h"
#include "run/embedding/embedding.h"

static bool read_texts(const job *self, run_texts *texts, gguf_error *err) {
    const options *o = self->o;
    if (o->tokens)
        return parse_ids(o->tokens, &texts->tokens, err) &&
               run_texts_end(texts, 0, self->tok ? tokenizer_added_eos(self->tok) : -1, err);
    gguf_buffer text = { 0 };
    bool ok = read_prompt_text(self, &text, err) &&
              run_texts_add(texts, self->tok, (gguf_str){ text.data, text.size }, o->file && !o->whole,
                            tokenizer_flags(o), err);
    gguf_buffer_free(&text);
    return ok;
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
