/* llama-perplexity's --kl-divergence-base file:
 *
 *   "_logits_", i32 chunk length, i32 vocabulary size, i32 chunk count, the chunks' tokens as i32
 *   for each scored position: f32 scale, f32 floor, a u16 code for each token
 *
 * A spare code makes their number even. A token's log-probability is floor + scale * code. */
#ifndef RUN_SCORE_LOGITS_FILE_H
#define RUN_SCORE_LOGITS_FILE_H

#include "libgguf/support/outfile.h"
#include "run/model/chunks.h"

/* The positions whose predictions are scored, against the tokens that follow. */
static inline size_t run_scored_in_chunk(const run_chunks *chunks) {
    return chunks->scored ? chunks->scored : chunks->length - 1 - chunks->length / 2;
}
static inline size_t run_first_scored(const run_chunks *chunks) {
    return chunks->length - 1 - run_scored_in_chunk(chunks);
}

/* Start from { 0 }, and open `in` or `out`. */
typedef struct {
    gguf_infile in;
    gguf_outfile *out;
    size_t vocabulary;
    uint64_t records_offset;
} logits_file;

/* Checks that the open file->in was made with `model`'s vocabulary, and gives its chunks. */
bool logits_file_start_reading(logits_file *file, const run_model *model, run_chunks *chunks,
                               gguf_error *err);
/* Sizes the open file->out, and writes all but its records. */
bool logits_file_start_writing(logits_file *file, const run_model *model, const run_chunks *chunks,
                               gguf_error *err);
void logits_file_close(logits_file *file);

/* These are thread-safe. `scratch` has room for vocabulary + 3 floats. As in llama-perplexity, reading gives
 * a token below the file's range a negligible log-probability;
 * `*target_log_p` is the stored one. */
bool logits_file_read(const logits_file *file, size_t position, int32_t target, float *log_p,
                      float *target_log_p, void *scratch, gguf_error *err);
bool logits_file_write(const logits_file *file, size_t position, const float *logits,
                       const quant_softmax *softmax, void *scratch, gguf_error *err);

#endif
