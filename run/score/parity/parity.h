/* Parity: whether a model tokenizes and templates text as its source does, with the same tokens, start and
 * stop tokens, and prompts. Scores cannot tell, because they feed both models the same tokens. */
#ifndef RUN_SCORE_PARITY_PARITY_H
#define RUN_SCORE_PARITY_PARITY_H

#include "libgguf/support/json_writer.h"
#include "run/model/chunks.h"

typedef enum {
    PARITY_LOADING,
    PARITY_VOCABULARY,
    PARITY_TOKENS,
    PARITY_START,
    PARITY_END,
    PARITY_STOPS,
    PARITY_SUPPRESSED,
    PARITY_TEMPLATE,
    PARITY_ASPECT_COUNT
} parity_aspect;

enum { PARITY_TEXT_SIZE = 192 };

/* The first probe that shows a difference, and what the two make of it. The texts are cut short to fit. */
typedef struct {
    const char *reader; /* "llama.cpp" or "ggufkit". NULL if nothing differs. */
    char probe[PARITY_TEXT_SIZE], source[PARITY_TEXT_SIZE], file[PARITY_TEXT_SIZE];
} parity_example;

/* { 0 } if nothing was compared. It owns no memory. */
typedef struct {
    bool is_compared;
    parity_example differences[PARITY_ASPECT_COUNT];
    parity_example
        limits[PARITY_ASPECT_COUNT]; /* Differences that llama.cpp also has with the source's own keys. */
} run_parity;

/* Compares on built-in probes and on the text of `chunks`. */
bool run_parity_check(const run_model *model, const run_model *source, const run_chunks *chunks,
                      run_parity *out, gguf_error *err);
/* The most memory that this takes. */
uint64_t run_parity_bytes(const run_model *source);

/* Whether there is any difference beyond the limits. The second names each in a note. */
bool run_parity_differs(const run_parity *parity);
bool run_parity_fails(const run_parity *parity, const char *name, const gguf_env *env);

/* As members of the open object, and as lines for people. */
void run_parity_json(const run_parity *parity, json_writer *json);
void run_parity_print(const run_parity *parity, const char *indent, FILE *stream);

#endif
