/* What is to be scored, and the scores. */
#ifndef RUN_SCORE_REQUEST_H
#define RUN_SCORE_REQUEST_H

#include "run/score/logits_file.h"
#include "run/score/parity/parity.h"
#include "run/score/stretches.h"

typedef struct {
    const run_model *model;
    const run_model *reference; /* Optional. */
    /* Optional. If it is open for reading it stands in for a reference; if for writing, it gets the model's
     * logits. */
    const logits_file *file;
    const run_chunks *chunks;
    quant_precision precision;
    const char *label; /* For the progress bar. */
    /* Optional. Takes the place of run_chunks_sweep() for the model and the reference, in that order, for a
     * caller that compares them between the layers. */
    bool (*sweep)(void *context, run_work *const works[2], const run_array states[2], size_t first,
                  size_t count, gguf_error *err);
    void *context;
    const run_model *const *others; /* More models to score in the same pass. */
    size_t other_count;
    size_t worst_count; /* How many of the largest divergences to keep. */
    /* Also looks for what would go wrong in llama.cpp and shows in no score: a tokenizer or a template that
     * is not the reference's, and inputs that overflow. */
    bool checks_parity;
} run_score_request;

/* The model, and then the others. */
static inline const run_model *run_scored_model(const run_score_request *request, size_t index) {
    return index ? request->others[index - 1] : request->model;
}

/* The chunks in a batch of any of the models. A group is whole batches, so its size changes no result. */
size_t run_score_sequences(const run_score_request *request);
/* The chunks that make reading the layers cheap, if the states of each take that much. A GPU needs more. */
size_t run_score_usual_group(const run_score_request *request, uint64_t chunk_bytes);
/* gguf_env_fit() for the chunks of a group. */
size_t run_score_fit(const run_score_request *request, uint64_t fixed, uint64_t each, size_t wanted,
                     gguf_error *err);
/* Replaces `*work`, which may be NULL, unless it is one of this model. */
bool run_score_switch(const run_score_request *request, run_work **work, const run_model *model,
                      gguf_error *err);
/* Of a model and its reference. Any may be empty, as after a failed switch, so the states go back through
 * `device`. */
void run_score_release(quant_device *device, run_work *const works[2], const run_array states[2]);
/* Takes a group of chunks through the model and the reference, in the way that the request asks for. */
bool run_score_sweep(const run_score_request *request, run_work *const works[2], const run_array states[2],
                     size_t first, size_t count, gguf_error *err);

enum { RUN_PASSAGE_TOKENS = 24 };

/* How a model and its reference predict one token. */
typedef struct {
    size_t target; /* Its index among the chunks' tokens. */
    float kld;
    struct run_top_token {
        int32_t token;
        float probability;
    } ours, theirs;
} run_divergence;

enum { RUN_KIND_LEAST_TOKENS = 64 };

/* The score on one kind of text, or on one file. */
typedef struct {
    text_kind_name name;
    size_t positions;
    bool is_known; /* It has RUN_KIND_LEAST_TOKENS. Otherwise the figures are 0. */
    double perplexity, perplexity_error, kld_mean, kld_error, top1_agreement; /* Errors are by stretches. */
} run_kind_score;

typedef struct {
    size_t chunks, positions;
    double perplexity, perplexity_error; /* Errors are standard errors of the mean. */
    bool has_reference;
    double reference_perplexity;
    double kld_mean, kld_error, kld_median, kld_p90, kld_p99, kld_p999, kld_max; /* In nats. */
    double top1_agreement;
    run_divergence *worst; /* At least a passage apart, the largest first. Release with free(). */
    size_t worst_count;
    bool is_of_embeddings; /* For encoders, which have only the two cosines. */
    double cosine_mean, cosine_min;
    /* For rerankers, which have these and top1_agreement. */
    size_t queries;
    double rank_agreement;   /* The share of the pairs of a query's documents that are in the same order. */
    double score_difference; /* The largest. */
    run_parity parity;
    char overflow[64];       /* The first tensor whose inputs overflow in llama.cpp, if any do. */
    run_stretches stretches; /* Of the figure that run_compare() takes. */
    size_t kind_count;       /* 0 for a text of one kind, and for embeddings. */
    run_kind_score kinds[TEXT_MAX_KINDS];
} run_score;

/* What a model is judged by. */
typedef enum { RUN_KLD, RUN_COSINE, RUN_RANKS, RUN_FIGURES } run_figure;

static inline run_figure run_figure_for(const gguf_hparams *hp) {
    return gguf_is_reranker(hp) ? RUN_RANKS : hp->only_embeds ? RUN_COSINE : RUN_KLD;
}

static inline run_figure run_figure_of(const run_score *score) {
    return score->queries ? RUN_RANKS : score->is_of_embeddings ? RUN_COSINE : RUN_KLD;
}

/* The mean KLD, or what the mean cosine or the agreement of rankings lacks of 1. */
static inline double run_score_loss(const run_score *score) {
    return (double[]){ score->kld_mean, 1 - score->cosine_mean,
                       1 - score->rank_agreement }[run_figure_of(score)];
}

static inline const char *run_loss_name(run_figure figure) {
    return (const char *[]){ "KLD", "1 - cosine", "1 - rank agreement" }[figure];
}

#endif
