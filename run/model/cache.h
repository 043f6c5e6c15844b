/* What one sequence leaves behind in each layer for the tokens that follow. It grows a page at a time, and
 * copies share a page until one of them writes to it. */
#ifndef RUN_MODEL_CACHE_H
#define RUN_MODEL_CACHE_H

#include "libgguf/arch/hparams.h"
#include "quant/compute/ops.h"

typedef struct {
    const gguf_hparams *hp;
    gguf_dtype key_type, value_type;
    uint64_t *room;       /* The bytes that pages may still take. */
    quant_device *device; /* Where they are. */
} run_cache_kind;

/* Fails if the heads do not divide into the types' blocks. */
bool run_cache_check(const run_cache_kind *kind, gguf_error *err);
/* The most that a cache takes on its way to `positions`, at most `batch` at a time. */
uint64_t run_cache_bytes(const run_cache_kind *kind, size_t positions, size_t batch);
/* Whether some layer sums up all tokens in a state, and whether any keeps less than all of their keys. */
bool run_cache_is_recurrent(const gguf_hparams *hp);
bool run_cache_forgets(const gguf_hparams *hp);

typedef struct run_cache run_cache;

/* Tokens in a row of one sequence. The spans of a batch share each pass over the weights. */
typedef struct {
    /* Holds the positions before the first, and has been extended by these. NULL for a whole sequence, which
     * needs none. */
    run_cache *cache;
    size_t first_position, tokens;
    bool is_decode; /* They are generated tokens: see the device's multiply(). The spans of a batch agree in
                       it. */
    const int32_t *ids; /* The sequence's tokens from position 0. Needed only if it has images. */
    size_t unread;      /* So many of the first tokens may be left short of their final states. */
} run_span;

/* `kind` must outlive the cache. */
run_cache *run_cache_create(const run_cache_kind *kind, gguf_error *err);
void run_cache_destroy(run_cache *cache); /* Accepts NULL. */
/* Between two caches of one kind. A failure leaves `to` empty. */
bool run_cache_copy(run_cache *to, const run_cache *from, gguf_error *err);

/* Lets go of what lies over a page behind a sliding window. */
void run_cache_forget(run_cache *cache);
/* Does that, and takes the pages for more positions. Only extending or rewinding may follow a success. */
bool run_cache_reserve(run_cache *cache, size_t tokens, gguf_error *err);
/* Does both, and adds the positions for the next pass to fill. */
bool run_cache_extend(run_cache *cache, size_t tokens, gguf_error *err);
bool run_cache_can_rewind(const run_cache *cache, size_t length);
/* Goes back to `length` positions, or returns false if it no longer has what that takes. 0 always works. */
bool run_cache_rewind(run_cache *cache, size_t length);

/* Of a layer that is its own cache_layer. */
quant_history run_cache_keys(const run_cache *cache, int layer);
quant_history run_cache_values(const run_cache *cache, int layer);
/* One row of the layer's state_floats. */
quant_buffer run_cache_state(const run_cache *cache, int layer);

#endif
