/* What a response tells of single tokens. Each function writes a member of the open object, for the tokens of
 * the choice that have not been sent yet. */
#ifndef RUN_SERVE_LOGPROBS_H
#define RUN_SERVE_LOGPROBS_H

#include "run/serve/generation.h"

/* A chat lists the tokens of its text. A completion also lists its stop token, since evaluation harnesses
 * count on one token after the prompt. */
size_t serve_listed_steps(const serve_generation *g, const serve_choice *choice);

void serve_put_chat_logprobs(const serve_generation *g, serve_choice *choice, json_writer *json);
/* `prompt` is its text. With echo, its tokens come before the first that are sent. */
void serve_put_completion_logprobs(const serve_generation *g, serve_choice *choice, gguf_str prompt,
                                   json_writer *json);
void serve_put_comparisons(const serve_generation *g, serve_choice *choice, json_writer *json);

#endif
