/* --rerank: a score for each document. */
#include "run/rerank/rerank.h"

#include "gpu/report.h"
#include "libgguf/support/text.h"
#include "run/cli/gguf-run/job.h"

typedef struct {
    run_pairs pairs;
    bool by_lines;
} documents;

/* An empty line is a document too, so that the scores stay in step with the lines. */
static bool add_documents(void *context, gguf_str text, gguf_error *err) {
    documents *d = context;
    if (!d->by_lines) return run_pairs_add(&d->pairs, text, err);
    for (gguf_str line; gguf_next_line(&text, &line);)
        if (!run_pairs_add(&d->pairs, line, err)) return false;
    return true;
}

static bool read_pairs(const job *self, const run_model *model, documents *d, gguf_error *err) {
    const options *o = self->o;
    gguf_buffer query = { 0 };
    bool ok = gguf_text_decode("the query", o->query, strlen(o->query), &query, err) &&
              run_pairs_open(&d->pairs, model, self->tok, (gguf_str){ query.data, query.size },
                             (size_t)o->context, err) &&
              read_prompt_texts(self, add_documents, d, err);
    gguf_buffer_free(&query);
    if (!ok || d->pairs.texts.count) return ok;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "it has no documents; write one on each line");
    return gguf_fail_in_file(err, o->file);
}

static void print_scores(const float *scores, size_t count, size_t labels) {
    for (size_t i = 0; i < count * labels; i++) printf("%.9g%c", scores[i], (i + 1) % labels ? ' ' : '\n');
}

/* "prompt_tokens" are those of the first pair. With several labels, a document's score is a list. */
static void put_scores(const run_model *model, const run_texts *pairs, const float *scores) {
    size_t labels = model->hp.scoring.labels;
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    json_put_ids(&json, "prompt_tokens", (token_list){ pairs->tokens.ids, pairs->spans[0].tokens });
    json_put_uint(&json, "truncated", pairs->truncated);
    json_begin_array(&json, "scores");
    for (size_t pair = 0; pair < pairs->count; pair++) {
        if (labels > 1) json_begin_array(&json, NULL);
        for (size_t i = 0; i < labels; i++) json_put_real(&json, NULL, *scores++);
        if (labels > 1) json_end_array(&json);
    }
    json_end_array(&json);
    gpu_json(model->env->gpu, &json);
    json_end_object(&json);
}

bool rerank(job *self, gguf_error *err) {
    run_model *model = run_model_open(self->source, &self->app->env, err);
    if (!model) return false;
    documents d = { .by_lines = self->o->file && !self->o->whole };
    float *scores =
        read_pairs(self, model, &d, err) ? run_rerank(model, &d.pairs, precision_of(self->o), err) : NULL;
    bool ok = scores != NULL;
    if (ok && self->app->json) put_scores(model, &d.pairs.texts, scores);
    if (ok && !self->app->json) print_scores(scores, d.pairs.texts.count, model->hp.scoring.labels);
    free(scores);
    run_pairs_close(&d.pairs);
    run_model_close(model);
    return ok;
}
