/* --verify: compares the output with its source, before it has a name. */
#ifndef QUANT_PIPELINE_VERIFY_H
#define QUANT_PIPELINE_VERIFY_H

#include "libgguf/writer.h"
#include "run/score/score.h"

/* { 0 } if nothing was verified. It owns no memory. */
typedef struct {
    run_score score;
} verification;

bool verify_output(gguf_writer *writer, run_model *source, const run_chunks *chunks, verification *result,
                   gguf_env *env, gguf_error *err);
/* Whether the job should end with status 1. A note then says why. */
bool verify_has_failed(const verification *result, double max_kld, const gguf_env *env);

void verify_print(const verification *result, FILE *stream);
void verify_json(const verification *result, json_writer *json); /* As members of the open object. */

#endif
