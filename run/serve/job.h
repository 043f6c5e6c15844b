/* A request on its way to a response. The client's thread prepares it, and does all that needs only the
 * tokenizer. The engine's thread does the rest. */
#ifndef RUN_SERVE_JOB_H
#define RUN_SERVE_JOB_H

#include "run/serve/models.h"

typedef struct serve_job serve_job;

typedef struct {
    /* Sets `state`, even if it fails. Without `advance`, it also writes the response. */
    bool (*prepare)(serve_job *job, const serve_models *models);
    /* Called between passes until it returns false, at the end or with a fault. It may do one piece of long
     * work if `*may_work` is set, and then clears that. */
    bool (*advance)(serve_job *job, bool *may_work);
    void (*stop)(serve_job *job); /* Optional: lets go of all that `advance` took of the models. */
    void (*release)(serve_job *job);
} serve_job_kind;

extern const serve_job_kind serve_generating, serve_pooling, serve_tokenizing, serve_detokenizing;

struct serve_job {
    const serve_job_kind *kind;
    serve_request request;
    serve_model *model;
    uint64_t random; /* For its ids, and its seed if it has none. */
    void *state;
    gguf_buffer output; /* The response, or what has been added to a stream. */
    serve_fault fault;
    uint64_t prompt_tokens, completion_tokens;
};

/* Release it even after a failure. It must not move. */
bool serve_job_prepare(serve_job *job, serve_endpoint endpoint, gguf_str body, const serve_models *models,
                       uint64_t random);
void serve_job_release(serve_job *job);

/* For the kinds. */

/* Refuses a text that is too long to be worth tokenizing. */
bool serve_check_text(serve_job *job, const char *param, size_t bytes);
/* Refuses an id that the model does not have. */
bool serve_check_ids(serve_job *job, const char *param, token_list tokens);
/* Appends the tokens of one of the request's inputs. */
bool serve_input_tokens(serve_job *job, const serve_input *input, token_list *out);
/* Appends the text of tokens, with control tokens spelled out. It may not be valid UTF-8. */
void serve_spell(const tokenizer *tok, token_list tokens, gguf_buffer *out);

#endif
