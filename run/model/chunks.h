/* A text cut into equal chunks as llama-perplexity and llama-imatrix cut it, and passes over them. Taking a
 * group of chunks through one layer before the next keeps memory at a layer plus states, whatever the model's
 * size. */
#ifndef RUN_MODEL_CHUNKS_H
#define RUN_MODEL_CHUNKS_H

#include "run/model/forward.h"
#include "run/text/data/labels.h"
#include "run/text/tokenizer/tokenizer.h"

enum { RUN_USUAL_LENGTH = 512 };

typedef struct {
    gguf_str text;
    const char *name;   /* For messages. */
    size_t length;      /* Tokens in a chunk. 0 is 512, or the model's longest text if that is less. */
    size_t skip, most;  /* Chunks to pass over, and to take; 0 takes all. */
    bool parse_special; /* Otherwise chat markers stay text, with a note. */
    const tokenizer_range *plain; /* With parse_special, the parts in which they stay text all the same. */
    size_t plain_count;
    text_labels labels; /* In bytes. */
    bool has_queries;   /* A reranker takes the built-in queries and passages in its place. */
} run_text;

typedef struct {
    int32_t *tokens; /* Release with free(). */
    size_t length, count;
    int32_t bos;        /* If not -1, it stands in for each chunk's first token. */
    size_t scored;      /* The last tokens of each chunk that a score predicts; 0 is its second half. */
    text_labels labels; /* In `tokens`. */
    size_t unread;      /* So many of each chunk's first tokens may be left short of their final states. */
} run_chunks;

/* Fails if the text has less than one chunk. A reranker's chunks are pairs, as in pairs/rankings.h. They may
 * be shorter than was asked, and their counts are rounded up to whole queries. */
bool run_chunks_cut(run_chunks *chunks, const run_text *text, const run_model *model, gguf_error *err);

static inline size_t run_chunk_floats(const run_chunks *chunks, const run_model *model) {
    return run_state_floats(model, chunks->length);
}

/* A view of those from `first` on, with no labels. */
static inline run_chunks run_chunks_from(const run_chunks *chunks, size_t first) {
    return (run_chunks){ chunks->tokens + first * chunks->length, chunks->length, chunks->count - first,
                         chunks->bos, .unread = chunks->unread };
}

/* A work whose batches take several of the chunks on a GPU. */
static inline run_work *run_chunks_work(const run_model *model, const run_chunks *chunks,
                                        quant_precision precision, gguf_error *err) {
    return run_work_create_for(model, chunks->length, chunks->count, precision, err);
}

/* The states of chunks `first` to `first + count - 1`, before the first layer. */
bool run_chunks_embed(run_work *work, const run_chunks *chunks, size_t first, size_t count, run_array states,
                      gguf_error *err);
/* Takes the states of `count` chunks through a layer, and fails if they stop being finite. Meanwhile it gets
 * the next layer ready. Progress advances by one token for each token that has been through all layers. If
 * there are images among the tokens, the states must be those of the first chunks. */
bool run_chunks_layer(run_work *work, const run_chunks *chunks, size_t count, int layer,
                      const run_weights *weights, run_array states, gguf_error *err);
/* Both, through every layer. */
bool run_chunks_sweep(run_work *work, const run_chunks *chunks, size_t first, size_t count, run_array states,
                      gguf_error *err);

/* The chunks that are worth taking through a layer together, */
size_t run_chunks_usual_group(const run_model *model, const run_chunks *chunks);
/* and as many of those as gguf_env_fit() allows. A group is whole batches, so its size changes no result. */
size_t run_chunks_group(const run_model *model, const run_chunks *chunks, uint64_t fixed, uint64_t each,
                        gguf_error *err);

enum {
    RUN_USUAL_GROUP = 16
}; /* With this many chunks to a group, loading the layers costs next to nothing. */

#endif
