/* What the parts of gguf-run share. */
#ifndef RUN_CLI_GGUF_RUN_JOB_H
#define RUN_CLI_GGUF_RUN_JOB_H

#include "libgguf/support/cli.h"
#include "run/generate.h"

typedef struct {
    const char *prompt, *file, *tokens, *logits;
    int64_t count, context;
    bool tokenize, no_parse_special, no_bos, exact, embed, whole;

    run_sampling sampling;
    cli_list stop_strings;
    int64_t top_count;
    bool special;

    bool chat, interactive, show_prompt;
    const char *system, *messages, *template_file, *template_variables;
} options;

extern const cli_option option_table[];
extern const size_t option_count;

options default_options(void);
/* Fills in what options imply, and refuses those that contradict each other. */
bool prepare_options(cli *app, void *values, gguf_error *err);

typedef struct {
    cli *app;
    options *o;
    gguf_source *source;
    const tokenizer *tok;    /* NULL only with --tokens. */
    run_generator generator; /* Opened by the first reply. */
} job;

bool parse_ids(const char *list, token_list *out, gguf_error *err);
unsigned tokenizer_flags(const options *o);
/* The text of -p or -f. */
bool read_prompt_text(const job *self, gguf_buffer *text, gguf_error *err);

/* Continues the prompt that was given, or only prints its tokens. */
bool complete(job *self, gguf_error *err);
/* Everything that goes through the chat template. */
bool converse(job *self, gguf_error *err);
bool embed(job *self, gguf_error *err);

/* Generates a reply and prints it. Release the reply even after a failure. */
bool answer(job *self, const token_list *prompt, run_reply *reply, gguf_error *err);
void close_generator(job *self);

/* The result of --tokenize. `text`, if not NULL, is the rendered prompt. */
void print_prompt(const job *self, const token_list *prompt, const gguf_buffer *text);
void print_piece(gguf_str piece);
/* All of a reply that was not printed as it came. */
void print_reply(const job *self, const run_reply *reply);

#endif
