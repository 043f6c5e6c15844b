/* Ranks layers by how little they turn the residual stream, as a guide for --prune-layers. */
#ifndef IMATRIX_RANKING_H
#define IMATRIX_RANKING_H

#include <stdio.h>

#include "run/model/chunks.h"

/* Both are means over tokens, of a state before the layer and after it. */
typedef struct {
    uint32_t layer;
    double turn;   /* 1 less their cosine. A norm follows, so the state's size counts for little. */
    double change; /* The size of their difference, over that of the first. */
} layer_rank;

typedef struct {
    layer_rank layers[GGUF_MAX_LAYERS]; /* The least turn first. */
    size_t count, tokens;
} layer_ranking;

bool ranking_measure(layer_ranking *ranking, const run_model *model, const run_chunks *chunks,
                     gguf_error *err);

void ranking_print(const layer_ranking *ranking, FILE *stream);
/* As one object. */
void ranking_print_json(const layer_ranking *ranking, FILE *stream);

#endif
