/* What one program makes of the probes with one model's keys. It is recorded, so that only one tokenizer is
 * in memory at a time. */
#ifndef RUN_SCORE_PARITY_READING_H
#define RUN_SCORE_PARITY_READING_H

#include "run/score/parity/parity.h"
#include "run/score/parity/probes.h"

typedef struct {
    const gguf_value *vocabulary;
    string_list tokens;       /* For each text, its ids as int32_t. */
    int32_t start, end;       /* What is added to every text, or -1. */
    bool *stops, *suppressed; /* By id. */
    size_t id_count;
    string_list prompts; /* For each conversation. */
} parity_reading;

/* Fills a zeroed reading, which must be freed also after a failure. It borrows from the model's keys. */
bool parity_read(parity_reading *reading, const run_model *model, const tokenizer *tok, bool as_llama_cpp,
                 const string_list *texts, gguf_error *err);
void parity_reading_free(parity_reading *reading);

/* For the aspects from PARITY_TOKENS on: the number of probes, and the result of one, as bytes to compare. */
size_t parity_probe_count(const parity_reading *reading, parity_aspect aspect);
gguf_str parity_outcome(const parity_reading *reading, parity_aspect aspect, size_t probe);

#endif
