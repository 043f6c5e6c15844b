/* Statistics of the outputs of the matrices that make queries and keys: for each head, the sum over tokens of
 * g g^T, where g is the gradient from run_probe_attention(). A few directions have most of it, such as that
 * of the sink's key, and row_feedback.h keeps errors away from those. */
#ifndef QUANT_PIPELINE_CALIBRATE_HEAD_STATISTICS_H
#define QUANT_PIPELINE_CALIBRATE_HEAD_STATISTICS_H

#include "quant/pipeline/calibrate/head_factor.h"
#include "run/model/attention_probe.h"
#include "run/model/chunks.h"

/* Start from { 0 }, which has none. */
typedef struct {
    run_work *work;
    run_probe *probe;
    float *gradients; /* Of one matrix, for one sequence. */
    float *factor;    /* For head_statistics_spared(). */
    head_sums of[GGUF_ROLE_COUNT];
    gguf_arena memory;
} head_statistics;

/* The size of a head if the layer's matrix gets statistics, or else 0. */
size_t head_statistics_size(const gguf_hparams *hp, gguf_slot slot);
/* The most rows of such a matrix in a role, and the largest head. */
size_t head_statistics_rows(const gguf_hparams *hp, gguf_role role);
size_t head_statistics_largest(const gguf_hparams *hp);

uint64_t head_statistics_bytes(const run_model *model, size_t positions);
/* Release with head_statistics_free(), also after a failure. */
bool head_statistics_init(head_statistics *s, run_work *work, gguf_error *err);
void head_statistics_free(head_statistics *s);

/* The chunks' `states` are about to enter the layer. */
void head_statistics_gather(head_statistics *s, const run_chunks *chunks, int layer,
                            const run_weights *weights, run_array states);
/* The fraction of the matrix's loss that the feedback between its rows is expected to remove. `row` is
 * scratch. */
double head_statistics_spared(const head_statistics *s, gguf_role role, const quant_matrix *matrix,
                              float *row);

#endif
