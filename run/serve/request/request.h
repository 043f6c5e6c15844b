/* The body of a request, read and checked as far as that can be done without its model. */
#ifndef RUN_SERVE_REQUEST_REQUEST_H
#define RUN_SERVE_REQUEST_REQUEST_H

#include "run/generate/sampling.h"
#include "run/serve/fault.h"
#include "run/text/chat/conversation.h"

enum {
    SERVE_MOST_BODY_MIB = JINJA_MOST_TEXT_MIB,
    SERVE_MOST_CHOICES = 256, /* Prompts times n. */
    SERVE_MOST_INPUTS = 2048, /* To embed or to rank. */
    SERVE_MOST_TOP_LOGPROBS = 20,
    SERVE_MOST_STOPS = 64,
    SERVE_MOST_STOP_BYTES = 256,
};

typedef enum {
    SERVE_CHAT,
    SERVE_COMPLETIONS,
    SERVE_EMBEDDINGS,
    SERVE_RERANK,
    SERVE_TOKENIZE,
    SERVE_DETOKENIZE,
    SERVE_ENDPOINT_COUNT
} serve_endpoint;

/* A text, or if its `data` is NULL, ids that are not negative. */
typedef struct {
    gguf_str text;
    token_list tokens;
} serve_input;

/* Everything that it points to is in the chat's memory. It must not move. */
typedef struct {
    serve_endpoint endpoint;
    gguf_error memory_error;
    /* All of its text is foreign, but for the roles and the types of parts, which are ours. */
    chat_conversation chat;
    const char *model; /* Or NULL. */
    serve_input *inputs;
    size_t input_count;
    const char *inputs_name; /* The parameter that they came from. */

    /* Of a chat. */
    gguf_str *images; /* The bytes of each, in the order of their parts. */
    size_t image_count;
    jinja_list tools;
    bool calls_one_tool;
    const char *reasoning_effort;

    /* Of that and a completion. */
    run_sampling sampling; /* What it does not set is unset. */
    bool has_seed;
    size_t choices;    /* For each prompt. */
    size_t max_tokens; /* SIZE_MAX if it sets none. */
    const char **stops;
    size_t stop_count;
    bool ignores_eos, echoes, streams, streams_usage, wants_logprobs;
    size_t top_logprobs;
    const char *compare_with; /* A model, or NULL. */

    /* Of embeddings and rankings. */
    gguf_str query;
    size_t dimensions, top_n; /* 0 if it sets none. */
    const char *prompt_name;
    bool as_base64, truncates, returns_documents;

    unsigned tokenizer_flags;
    bool with_pieces;
} serve_request;

#endif
