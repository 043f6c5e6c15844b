/* Runs two models on one text, a layer at a time, and compares their residual streams and their logits. */
#ifndef INSPECT_DIFF_STREAM_H
#define INSPECT_DIFF_STREAM_H

#include "inspect/diff/depth.h"
#include "run/score/score.h"

typedef struct {
    run_text text;
    quant_precision precision;
    double threshold; /* Of the relative RMS difference. */
} diff_stream_request;

/* Start from { 0 }. */
typedef struct {
    diff_depth
        *depths; /* After the embedding, then after each layer that both have. NULL if nothing was run. */
    size_t depth_count, tokens;
    double threshold;
    bool tokens_differ;       /* B's tokenizer cuts the text in another way; both models got A's tokens. */
    size_t first_other_token; /* Where it begins to. */
    bool is_scored;
    run_score score; /* Of B against A. */
} diff_stream;

/* Free the result even after a failure. */
bool diff_compare_streams(gguf_source *a, gguf_source *b, const diff_stream_request *request,
                          diff_stream *out, const gguf_env *env, gguf_error *err);
void diff_stream_free(diff_stream *stream);

/* NaN where a side is broken. */
double diff_drift_of(const diff_depth *depth);
/* GGUF_NO_LAYER if there is none. */
int diff_first_divergent_layer(const diff_stream *stream);

void diff_print_stream(FILE *out, const diff_stream *stream);
/* As members of the open object. */
void diff_json_stream(json_writer *json, const diff_stream *stream);

#endif
