/* The text of a job: the user's data set, or a built-in text. Those are model-written:
 * see texts/README.md. */
#ifndef IMATRIX_TEXTS_H
#define IMATRIX_TEXTS_H

#include "libgguf/support/sha.h"
#include "run/model/chunks.h"
#include "run/score/long_context.h"
#include "run/text/data/data_set.h"

typedef enum { TEXT_CALIBRATION, TEXT_VERIFICATION } builtin_text;

typedef struct {
    const char *const *files; /* With none, the built-in text is taken. */
    size_t file_count;
    const char *field;               /* The member of a record that holds its text, or NULL. */
    size_t length, skip, max_chunks; /* As in run_text. */
    size_t usual_tokens;   /* If max_chunks is 0 and this is not: about so many, from all over the text. */
    size_t builtin_tokens; /* If both are 0 and this is not: so many of the built-in calibration text. */
    bool asks_for_all;     /* --chunks -1, which overrides builtin_tokens. */
    bool parse_special;
    captioned_images
        *images; /* As in data_request. If they come with too little text, the built-in one is taken. */
} text_request;

/* The hash and size of the whole text as it was decoded and rendered, in the order of its files. */
typedef struct {
    gguf_sha_text sha256;
    uint64_t bytes;
} text_identity;

/* Reads the text and cuts it. For calibration, a limit on chunks takes a sample of a data set, and the result
 * depends on neither the machine nor the date. `identity` may be NULL. */
bool text_chunks(const text_request *request, builtin_text purpose, const run_model *model,
                 run_chunks *chunks, text_identity *identity, gguf_env *env, gguf_error *err);

/* The built-in calibration text as a model without a template gets it. */
bool text_chunks_untemplated(const text_request *request, const run_model *model, run_chunks *chunks,
                             gguf_error *err);

/* The chunks that version 0.1.0 made of its built-in calibration text, for a job that it may have begun.
 * There are none if the request has files, or that text is too short for it. */
bool text_chunks_of_0_1(const text_request *request, const run_model *model, run_chunks *chunks,
                        text_identity *identity, gguf_error *err);
#define TEXT_OF_0_1_NOTE "version 0.1.0 began this job, so it goes on with that version's built-in text"

/* run_measure_long() on the built-in texts. `length` is from run_long_length(). If it is 0, a note says so,
 * and the scores are left alone. */
bool text_measure_long(const run_model *const *models, size_t count, const run_model *reference,
                       size_t length, quant_precision precision, run_long_score *scores, gguf_error *err);

/* Only reads the text, for a caller that cuts it itself. The built-in calibration text needs text_chunks().
 * Release `storage->text` with chat_prompt_free(). */
bool text_load(const text_request *request, builtin_text purpose, const gguf_source *source, run_text *text,
               data_set *storage, gguf_sha *sha, gguf_env *env, gguf_error *err);

#endif
