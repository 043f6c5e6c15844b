/* The state of a chat or a completion, for the files that make its prompts (prompts.c), run it
 * (generation.c) and write its response (response.c). */
#ifndef RUN_SERVE_GENERATION_H
#define RUN_SERVE_GENERATION_H

#include "run/serve/job.h"
#include "run/text/chat/answer.h"

/* The request's own model, or the one that it is compared with. That is given the same prompt, and then the
 * first one's tokens. */
typedef struct {
    serve_model *model;
    token_list *prompts;
    serve_picture **pictures; /* One for each image. */
    size_t taken;             /* Of those. */
    size_t picture_rows;
    run_reply_rules rules;
} serve_side;

/* How the two models predict one token. */
typedef struct {
    int32_t token;
    float logprob, other_logprob;
    run_candidate other_top;
    float kld, reverse_kld; /* With the other model as the reference, and with this one. */
} serve_comparison;

typedef struct {
    run_reply replies[2]; /* These two by side. */
    run_request requests[2];
    bool is_finished;
    chat_answer answer;
    serve_comparison *comparisons;
    size_t comparison_count, comparison_capacity;
    /* What has been written so far. */
    struct {
        bool has_begun;
        size_t text, reasoning, steps, comparisons, characters;
    } sent;
} serve_choice;

typedef struct {
    serve_job *job;
    serve_side sides[2];
    size_t side_count, prompt_count;
    chat_prompt rendered;
    bool has_tokens; /* A prompt with pictures gets them on the engine's thread. */
    size_t context;
    serve_choice *choices;
    size_t choice_count, started, finished;
    uint64_t id, cached_tokens;
    int64_t created;
} serve_generation;

static inline bool serve_is_chat(const serve_generation *g) { return g->job->request.endpoint == SERVE_CHAT; }

static inline size_t serve_prompt_of(const serve_generation *g, const serve_choice *choice) {
    return (size_t)(choice - g->choices) / g->job->request.choices;
}

/* On the client's thread: all that can be done without the pictures. */
bool serve_prompts_prepare(serve_generation *g);
/* One step towards the pictures' tokens and rows. False after a fault. */
bool serve_prompts_advance(serve_generation *g);
bool serve_prompts_are_ready(const serve_generation *g);

/* Adds to the stream what is new of a choice. */
void serve_write_chunks(serve_generation *g, serve_choice *choice);
/* Once all are finished: the whole response, or the end of the stream. */
void serve_write_end(serve_generation *g);

#endif
