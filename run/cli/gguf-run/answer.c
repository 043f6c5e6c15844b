/* Sets up the generator from the options, and generates the replies. */
#include "convert/model.h"
#include "gpu/gpu.h"
#include "libgguf/arch/text_rules.h"
#include "run/cli/gguf-run/job.h"

/* --logits is for comparing with other programs, so like gguf-perplexity it does not round keys
 * and values. */
static gguf_dtype cache_type(const options *o, const char *own) {
    gguf_dtype dtype = o->exact || o->logits ? GGUF_F32 : GGUF_F16;
    if (own || o->cache_type) gguf_dtype_named(own ? own : o->cache_type, &dtype);
    return dtype;
}

static bool open_draft(job *self, gguf_error *err) {
    run_generator *g = &self->generator;
    if (self->pictures.count)
        gguf_note(&self->app->env, "a draft cannot see images, so it makes no guesses after one");
    g->draft_settings = (run_draft_settings){ (size_t)self->o->max_draft, self->o->min_probability };
    return (self->draft_source = model_open(self->o->draft, NULL, &self->app->env, err)) &&
           (g->settings.draft = run_model_open(self->draft_source, &self->app->env, err));
}

static bool open_profile(job *self, gguf_error *err) {
    return (!self->o->trace || (self->trace = gguf_outfile_open(self->o->trace, &self->app->env, err))) &&
           (self->generator.settings.profile = run_profile_create(self->trace, err));
}

/* -ngl asks for as much of a GPU as can be had, and --device for one. */
static void leave_gpu(void *owner, const gguf_error *why) {
    gguf_env *env = owner;
    gguf_note(env, "the reply is generated on the CPU in spite of -ngl: %.*s", (int)strcspn(why->what, ";"),
              why->what);
    gpu_close(env->gpu);
    env->gpu = NULL;
}

static bool open_generator(job *self, gguf_error *err) {
    options *o = self->o;
    gguf_env *env = &self->app->env;
    run_generator *g = &self->generator;
    run_sampling_fill_defaults(&o->sampling, &self->source->keys, env);
    g->rules = (run_reply_rules){
        .tok = self->tok,
        .stop_strings = o->stop_strings.items,
        .stop_string_count = o->stop_strings.count,
        .records_logprobs = o->top_count > 0,
        .top_count = (size_t)o->top_count,
        .shows_control_tokens = o->special,
        .drops_first_space = o->chat && gguf_adds_space_prefix(&self->source->keys),
        .on_text = self->app->json || o->several ? NULL : print_piece,
    };
    g->sampling = &o->sampling;
    g->random = (uint64_t)o->sampling.seed;
    g->max_tokens = o->count < 0 ? SIZE_MAX : (size_t)o->count;
    g->context = (size_t)o->context;
    g->settings = (run_settings){ .precision = precision_of(o),
                                  cache_type(o, o->key_type),
                                  cache_type(o, o->value_type),
                                  .leave_gpu = self->app->device.name ? NULL : leave_gpu,
                                  .owner = env };
    g->beams = (size_t)o->beams;
    g->expects_more = o->interactive;
    return (g->model = run_model_open(self->source, env, err)) && (!o->draft || open_draft(self, err)) &&
           (!(o->profile || o->trace) || open_profile(self, err)) &&
           (!o->logits || (g->logits = gguf_outfile_open(o->logits, env, err)));
}

bool answer(job *self, const token_list *prompt, run_reply *reply, gguf_error *err) {
    run_generator *g = &self->generator;
    bool ok = (g->model || open_generator(self, err)) && run_generator_check(g, prompt->count, err) &&
              encode_pictures(self, err) && run_generate(g, prompt, reply, err) &&
              (!g->logits || gguf_outfile_commit(&g->logits, 1, err));
    if (ok) print_reply(self, reply);
    return ok;
}

bool answer_parallel(job *self, const prompt_list *prompts, gguf_error *err) {
    run_reply *replies = gguf_alloc(prompts->count, sizeof *replies, err);
    run_rates rates;
    bool ok = replies && open_generator(self, err) && encode_pictures(self, err) &&
              run_generate_parallel(&self->generator, prompts->items, replies, prompts->count,
                                    (size_t)self->o->parallel, &rates, err);
    if (ok) print_replies(self, replies, prompts->count, rates);
    for (size_t i = 0; replies && i < prompts->count; i++) run_reply_free(&replies[i]);
    free(replies);
    return ok;
}

bool finish_answers(job *self, gguf_error *err) {
    return !self->trace || (run_profile_finish(self->generator.settings.profile, err) &&
                            gguf_outfile_commit(&self->trace, 1, err));
}

void close_generator(job *self) {
    run_generator_free(&self->generator);
    gguf_outfile_close(self->generator.logits);
    run_profile_destroy(self->generator.settings.profile);
    gguf_outfile_close(self->trace);
    run_model_close(self->generator.settings.draft);
    gguf_source_close(self->draft_source);
    run_model_close(self->generator.model);
}
