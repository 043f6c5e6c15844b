#include "run/cache.h"

/* Memory that is never reached costs nothing. */
struct run_cache {
    const gguf_hparams *hp;
    struct {
        float *keys, *values, *delta;
    } layer[GGUF_MAX_LAYERS];
};

static uint64_t lay_out(run_cache *cache, const gguf_hparams *hp, size_t positions, char *memory) {
    gguf_carver carver = { memory, sizeof *cache };
    for (int i = 0; i < (int)hp->layers; i++) {
        if (hp->layer[i].is_delta) {
            cache->layer[i].delta = gguf_carve(&carver, gguf_hparams_delta_floats(hp), sizeof(float));
        } else if (hp->layer[i].cache_layer == i) {
            uint64_t floats = positions * gguf_hparams_size(hp, i, GGUF_SIZE_KEYS);
            cache->layer[i].keys = gguf_carve(&carver, floats, sizeof(float));
            cache->layer[i].values = gguf_carve(&carver, floats, sizeof(float));
        }
    }
    return carver.size;
}

uint64_t run_cache_bytes(const gguf_hparams *hp, size_t positions) {
    return lay_out(&(run_cache){ 0 }, hp, positions, NULL);
}

run_cache *run_cache_create(const gguf_hparams *hp, size_t positions, gguf_error *err) {
    run_cache *cache = gguf_alloc_aligned(1, (size_t)run_cache_bytes(hp, positions), err);
    if (!cache) return NULL;
    *cache = (run_cache){ hp };
    lay_out(cache, hp, positions, (char *)cache);
    return cache;
}

void run_cache_destroy(run_cache *cache) { free(cache); }

void run_cache_append(run_cache *cache, int layer, size_t first_position, size_t tokens, const float *keys,
                      const float *values) {
    size_t row = (size_t)gguf_hparams_size(cache->hp, layer, GGUF_SIZE_KEYS);
    memcpy(cache->layer[layer].keys + first_position * row, keys, tokens * row * sizeof *keys);
    memcpy(cache->layer[layer].values + first_position * row, values, tokens * row * sizeof *values);
}

void run_cache_attend(const run_cache *cache, int layer, gguf_pool *pool, const quant_attention *shape,
                      const float *queries, size_t first_position, size_t tokens, float *out) {
    quant_attend(pool, shape, queries, first_position, tokens, cache->layer[layer].keys,
                 cache->layer[layer].values, out);
}

float *run_cache_delta_state(run_cache *cache, int layer) { return cache->layer[layer].delta; }
