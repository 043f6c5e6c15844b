/* How well a text reached a model's experts. */
#ifndef IMATRIX_COVERAGE_H
#define IMATRIX_COVERAGE_H

#include "imatrix/imatrix.h"
#include "libgguf/support/json_writer.h"

/* Start from { 0 }. Each layer's experts count apart. */
typedef struct {
    size_t experts, unreached;
    size_t scarce;          /* Reached, by fewer than COVERAGE_FEW_TOKENS. */
    uint64_t fewest, total; /* Tokens. */
    int layer;              /* Of the first expert with the fewest, */
    size_t expert;          /* and its number. */
} expert_coverage;

enum { COVERAGE_FEW_TOKENS = 32 };

void coverage_add(expert_coverage *c, int layer, size_t expert, uint64_t tokens);
expert_coverage coverage_of(const imatrix *m);
/* The entry's mean squares, for a quantizer. What an expert lacks of COVERAGE_FEW_TOKENS is filled in: for
 * gate and up with the mean over all the layer's tokens, and for down, whose columns are the expert's own,
 * with an even weight. */
void coverage_importance(const imatrix_entry *entry, float *means);

/* These do nothing for a dense model. `fate` says what becomes of experts with few tokens or none. */
void coverage_note(const expert_coverage *c, const char *fate, const gguf_env *env);
/* As "experts", in the open object: the totals, and each layer's counts of tokens. */
void coverage_json(const imatrix *m, json_writer *json);

#endif
