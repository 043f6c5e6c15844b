/* /v1/embeddings and /v1/rerank. Each piece of work is a batch of the texts. */
#include <nettle/base64.h>

#include "quant/kernels/kernels.h"
#include "run/rerank/rerank.h"
#include "run/serve/job.h"

typedef struct {
    size_t index;
    float score;
} ranked;

typedef struct {
    serve_job *job;
    run_pairs pairs; /* Embeddings use only its texts. */
    size_t done;     /* Texts. Their tokens are the job's prompt_tokens. */
    size_t width;
    float *vector;
    char *encoded;
    ranked *ranking;
    json_writer json;
} pooling;

static bool is_rerank(const serve_job *job) { return job->request.endpoint == SERVE_RERANK; }

static bool add_input(pooling *p, const serve_input *input) {
    serve_job *job = p->job;
    const serve_request *q = &job->request;
    const tokenizer *tok = job->model->tok;
    run_texts *texts = &p->pairs.texts;
    size_t first = texts->tokens.count;
    gguf_error err;
    if (!(input->text.data ? serve_check_text(job, q->inputs_name, input->text.size + q->query.size)
                           : serve_input_tokens(job, input, &texts->tokens)))
        return false;
    bool ok = is_rerank(job)     ? run_pairs_add(&p->pairs, input->text, &err)
              : input->text.data ? run_texts_add(texts, tok, input->text, false, q->tokenizer_flags, &err)
                                 : run_texts_end(texts, first, tokenizer_added_eos(tok), &err);
    if (!ok) return serve_blame(&job->fault, q->inputs_name, &err);
    return !texts->truncated || q->truncates ||
           serve_fail(
               &job->fault, SERVE_BAD_REQUEST, "context_length_exceeded", q->inputs_name,
               "%s[%zu] comes to %zu tokens, and the model takes %zu; shorten it, or add \"truncate\": true",
               q->inputs_name, texts->first_truncated, texts->first_truncated_tokens, texts->longest);
}

static bool prepare_embeddings(pooling *p) {
    serve_job *job = p->job;
    const serve_request *q = &job->request;
    const serve_model *m = job->model;
    const gguf_hparams *hp = &m->model->hp;
    gguf_error err;
    p->pairs.texts.longest = m->runner ? GGUF_MIN(m->context, hp->longest_text) : m->context;
    if ((p->width = q->dimensions ? q->dimensions : hp->embedding_size) > hp->width)
        return serve_refuse(&job->fault, "dimensions", "dimensions must be at most the model's %zu",
                            (size_t)hp->width);
    if (q->inputs->text.data && !run_texts_choose_prompt(&p->pairs.texts, m->source, q->prompt_name, m->tok,
                                                         q->tokenizer_flags, &err))
        return serve_blame(&job->fault, "prompt_name", &err);
    return ((p->vector = gguf_alloc(p->width, sizeof(float), &err)) &&
            (p->encoded = gguf_alloc(BASE64_ENCODE_RAW_LENGTH(p->width * sizeof(float)), 1, &err))) ||
           serve_break(&job->fault, &err);
}

/* The query is tokenized with every document. */
static bool prepare_ranking(pooling *p) {
    serve_job *job = p->job;
    const serve_request *q = &job->request;
    gguf_error err;
    if (q->query.size * q->input_count > SERVE_MOST_BODY_MIB * GGUF_MIB)
        return serve_refuse(
            &job->fault, "query",
            "the query, once for each document, comes to over %d MiB; shorten it, or send fewer",
            SERVE_MOST_BODY_MIB);
    return (run_pairs_open(&p->pairs, job->model->model, job->model->tok, q->query, job->model->context,
                           &err) &&
            (p->ranking = gguf_alloc(q->input_count, sizeof *p->ranking, &err))) ||
           serve_break(&job->fault, &err);
}

static bool prepare(serve_job *job, const serve_models *models) {
    gguf_error err;
    pooling *p = job->state = gguf_alloc(1, sizeof *p, &err);
    (void)models;
    if (!p) return serve_break(&job->fault, &err);
    *p = (pooling){ job, .json.buffer = &job->output };
    bool ok = is_rerank(job) ? prepare_ranking(p) : prepare_embeddings(p);
    for (size_t i = 0; ok && i < job->request.input_count; i++) ok = add_input(p, &job->request.inputs[i]);
    json_begin_object(&p->json, NULL);
    json_put_text(&p->json, "object", "list");
    json_put_text(&p->json, "model", job->model->name);
    json_begin_array(&p->json, is_rerank(job) ? "results" : "data");
    return ok;
}

/* As OpenAI does, it gives a shortened vector a length of 1 again. */
static void put_embedding(void *context, const float *embedding) {
    pooling *p = context;
    const serve_request *q = &p->job->request;
    const gguf_hparams *hp = &p->job->model->model->hp;
    float length = hp->normalizes && q->dimensions && p->width < hp->width
                       ? sqrtf(quant_active()->dot(GGUF_F32, embedding, embedding, p->width))
                       : 1;
    for (size_t i = 0; i < p->width; i++) p->vector[i] = length > 0 ? embedding[i] / length : 0;
    json_begin_object(&p->json, NULL);
    json_put_text(&p->json, "object", "embedding");
    json_put_uint(&p->json, "index", p->done++);
    if (q->as_base64) {
        size_t size = p->width * sizeof(float);
        base64_encode_raw(p->encoded, size, (const uint8_t *)p->vector);
        json_put_str(&p->json, "embedding", (gguf_str){ p->encoded, BASE64_ENCODE_RAW_LENGTH(size) });
    } else {
        json_begin_array(&p->json, "embedding");
        for (size_t i = 0; i < p->width; i++) json_put_float(&p->json, NULL, p->vector[i]);
        json_end_array(&p->json);
    }
    json_end_object(&p->json);
}

/* With several labels, the first ranks, as in llama-server. */
static bool score_pairs(pooling *p, const run_texts *batch, gguf_error *err) {
    const serve_model *m = p->job->model;
    float *scores = run_rerank(m->model, &(run_pairs){ .texts = *batch }, m->precision, err);
    if (!scores) return false;
    for (size_t i = 0; i < batch->count; i++, p->done++)
        p->ranking[p->done] = (ranked){ p->done, scores[i * m->model->hp.scoring.labels] };
    free(scores);
    return true;
}

static int by_score(const void *a, const void *b) {
    const ranked *left = a, *right = b;
    if (left->score != right->score) return left->score < right->score ? 1 : -1;
    return (left->index > right->index) - (left->index < right->index);
}

static void put_ranking(pooling *p) {
    const serve_request *q = &p->job->request;
    qsort(p->ranking, p->done, sizeof *p->ranking, by_score);
    for (size_t i = 0; i < GGUF_MIN(p->done, q->top_n ? q->top_n : SIZE_MAX); i++) {
        json_begin_object(&p->json, NULL);
        json_put_uint(&p->json, "index", p->ranking[i].index);
        json_put_float(&p->json, "relevance_score", p->ranking[i].score);
        if (q->returns_documents) {
            json_begin_object(&p->json, "document");
            json_put_str(&p->json, "text", q->inputs[p->ranking[i].index].text);
            json_end_object(&p->json);
        }
        json_end_object(&p->json);
    }
}

static void finish(pooling *p) {
    if (is_rerank(p->job)) put_ranking(p);
    json_end_array(&p->json);
    json_begin_object(&p->json, "usage");
    json_put_uint(&p->json, "prompt_tokens", p->job->prompt_tokens);
    json_put_uint(&p->json, "total_tokens", p->job->prompt_tokens);
    json_end_object(&p->json);
    json_end_object(&p->json);
}

/* A view of the next texts: at least one. */
static run_texts next_batch(const pooling *p) {
    const run_texts *all = &p->pairs.texts;
    run_texts batch = { .unpooled = all->unpooled,
                        .tokens.ids = all->tokens.ids + p->job->prompt_tokens,
                        .spans = all->spans + p->done };
    do batch.tokens.count += batch.spans[batch.count++].tokens;
    while (p->done + batch.count < all->count &&
           batch.tokens.count + batch.spans[batch.count].tokens <= RUN_BATCH);
    return batch;
}

static bool advance(serve_job *job, bool *may_work) {
    pooling *p = job->state;
    serve_model *m = job->model;
    gguf_error err;
    if (!*may_work) return true;
    *may_work = false;
    run_texts batch = next_batch(p);
    if (!(is_rerank(job) ? score_pairs(p, &batch, &err)
                         : run_embed_texts(m->model, &batch, m->precision, put_embedding, p, &err)))
        return serve_break(&job->fault, &err);
    job->prompt_tokens += batch.tokens.count;
    m->embedded_tokens += batch.tokens.count;
    if (p->done == p->pairs.texts.count) finish(p);
    return p->done < p->pairs.texts.count;
}

static void release(serve_job *job) {
    pooling *p = job->state;
    run_pairs_close(&p->pairs);
    free(p->vector);
    free(p->encoded);
    free(p->ranking);
    free(p);
}

const serve_job_kind serve_pooling = { prepare, advance, .release = release };
