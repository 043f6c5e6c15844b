/* Setting the model to work. */
#include "run/cli/gguf-run/job.h"

static bool open_generator(job *self, gguf_error *err) {
    options *o = self->o;
    gguf_env *env = &self->app->env;
    run_generator *g = &self->generator;
    run_sampling_settle(&o->sampling, &self->source->keys, env);
    g->rules = (run_reply_rules){
        .tok = self->tok,
        .stop_strings = o->stop_strings.items,
        .stop_string_count = o->stop_strings.count,
        .top_count = (size_t)o->top_count,
        .shows_control_tokens = o->special,
        .drops_first_space =
            o->chat && gguf_keys_bool(&self->source->keys, "tokenizer.ggml.add_space_prefix",
                                      strcmp(gguf_keys_text(&self->source->keys, "tokenizer.ggml.model", ""),
                                             "llama") == 0),
        .on_text = self->app->json ? NULL : print_piece,
    };
    g->sampler = (run_sampler){ &o->sampling, (uint64_t)o->sampling.seed };
    g->most_tokens = o->count < 0 ? SIZE_MAX : (size_t)o->count;
    g->context = (size_t)o->context;
    g->precision = o->exact ? QUANT_EXACT : QUANT_AS_USED;
    g->expects_more = o->interactive;
    return (g->model = run_model_open(self->source, env, err)) &&
           (!o->logits || (g->logits = gguf_outfile_open(o->logits, env, err)));
}

bool answer(job *self, const token_list *prompt, run_reply *reply, gguf_error *err) {
    run_generator *g = &self->generator;
    bool ok = (g->model || open_generator(self, err)) && run_generate(g, prompt, reply, err) &&
              (!g->logits || gguf_outfile_commit(&g->logits, 1, err));
    if (ok) print_reply(self, reply);
    return ok;
}

void close_generator(job *self) {
    run_generator_free(&self->generator);
    gguf_outfile_close(self->generator.logits);
    run_model_close(self->generator.model);
}
