/* What one sequence leaves behind in each layer for the tokens that follow. Only cache.c knows the layout. */
#ifndef RUN_CACHE_H
#define RUN_CACHE_H

#include "libgguf/arch/hparams.h"
#include "quant/attention.h"

typedef struct run_cache run_cache;

uint64_t run_cache_bytes(const gguf_hparams *hp, size_t positions);
/* `hp` must outlive the cache. */
run_cache *run_cache_create(const gguf_hparams *hp, size_t positions, gguf_error *err);
void run_cache_destroy(run_cache *cache); /* Accepts NULL. */

/* Stores a row of all KV heads for each of `tokens`, over whatever those positions held. Only for a layer
 * that is its own cache_layer. */
void run_cache_append(run_cache *cache, int layer, size_t first_position, size_t tokens, const float *keys,
                      const float *values);
/* quant_attend() over such a layer, which must hold every position up to that of the last token. */
void run_cache_attend(const run_cache *cache, int layer, gguf_pool *pool, const quant_attention *shape,
                      const float *queries, size_t first_position, size_t tokens, float *out);

/* A DeltaNet layer keeps gguf_hparams_delta_floats() instead. They sum up all earlier tokens, so a sequence
 * can go back only to position 0, or to a copy of them. */
float *run_cache_delta_state(run_cache *cache, int layer);

#endif
