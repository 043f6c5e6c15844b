/* --embed: a vector for each text. */
#include "gpu/report.h"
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

typedef struct {
    json_writer json;
    const run_texts *texts;
    size_t width;
} printer;

static void print_line(void *context, const float *embedding) {
    const printer *p = context;
    for (size_t i = 0; i < p->width; i++) printf("%.9g%c", embedding[i], i + 1 < p->width ? ' ' : '\n');
}

static void put_vector(printer *p, const char *name, const float *embedding) {
    json_begin_array(&p->json, name);
    for (size_t i = 0; i < p->width; i++) json_put_real(&p->json, NULL, embedding[i]);
    json_end_array(&p->json);
}

/* "prompt_tokens" and "embedding" are those of the first text. */
static void put_embedding(void *context, const float *embedding) {
    printer *p = context;
    if (!p->json.depth) {
        json_begin_object(&p->json, NULL);
        json_put_ids(&p->json, "prompt_tokens",
                     (token_list){ p->texts->tokens.ids, p->texts->spans[0].tokens });
        json_put_uint(&p->json, "truncated", p->texts->truncated);
        put_vector(p, "embedding", embedding);
        json_begin_array(&p->json, "embeddings");
    }
    put_vector(p, NULL, embedding);
}

/* Each is printed as it comes, so that memory does not grow with their number. */
static bool print_embeddings(const job *self, run_model *model, const run_texts *texts, gguf_error *err) {
    bool as_json = self->app->json;
    printer p = { { .stream = stdout },
                  texts,
                  self->o->truncate_dim ? (size_t)self->o->truncate_dim : model->hp.embedding_size };
    if (!run_embed_texts(model, texts, precision_of(self->o), as_json ? put_embedding : print_line, &p, err))
        return false;
    if (as_json) {
        json_end_array(&p.json);
        gpu_json(model->env->gpu, &p.json);
        json_end_object(&p.json);
    }
    return true;
}

static bool check_size(const options *o, const run_model *model, gguf_error *err) {
    if (o->truncate_dim <= model->hp.width) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "its embeddings have %zu values; give --truncate-dim at most that",
                   (size_t)model->hp.width);
    return gguf_fail_in_file(err, model->source->path);
}

bool embed(job *self, gguf_error *err) {
    const options *o = self->o;
    if (!gguf_check_not_projector(&self->source->keys, err))
        return gguf_fail_in_file(err, self->source->path);
    run_model *model = run_model_open(self->source, &self->app->env, err);
    if (!model) return false;
    run_texts texts = { .longest = o->context ? (size_t)o->context : model->hp.longest_text };
    bool ok = check_size(o, model, err) &&
              (o->tokens.count || run_texts_choose_prompt(&texts, self->source, o->prompt_name, self->tok,
                                                          tokenizer_flags(o), err)) &&
              read_texts(self, &texts, err) && print_embeddings(self, model, &texts, err);
    run_texts_free(&texts);
    run_model_close(model);
    return ok;
}
