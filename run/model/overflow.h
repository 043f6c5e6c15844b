/* llama.cpp rounds the inputs of an F16 matrix to F16, and for Q4_1 and Q5_1, the sum of each block of
 * inputs. A sink can overflow those, which ruins every later token. */
#ifndef RUN_MODEL_OVERFLOW_H
#define RUN_MODEL_OVERFLOW_H

#include "quant/formats/half.h"
#include "run/model/chunks.h"

#define RUN_SAFE_PEAK (QUANT_F16_MAX / 2) /* Other text may give larger values. */

/* How many inputs llama.cpp adds up into one F16 for weights of that type, or 0. */
static inline size_t run_inputs_in_f16(gguf_dtype type) {
    return type == GGUF_F16 ? 1 : type == GGUF_Q4_1 || type == GGUF_Q5_1 ? 32 : 0;
}

/* Whether it is a matrix of a layer that is run, with such a type. */
bool run_may_overflow(const gguf_hparams *hp, const gguf_tensor *tensor);

/* The largest sizes that were seen in each input of a layer. */
typedef struct {
    float value[GGUF_INPUT_COUNT], block_sum[GGUF_INPUT_COUNT];
} run_peaks;

/* Sinks come early, so it runs only the starts of some chunks. Returns the peaks of each layer, to be
 * released with free(). */
run_peaks *run_measure_peaks(const run_model *model, const run_chunks *chunks, gguf_error *err);
/* The largest number that llama.cpp would keep in F16, for a tensor that may overflow. */
float run_peak_of(const run_peaks *peaks, const gguf_tensor *tensor);

/* Sets `*found` to the first of the model's tensors that overflows on that text, or to NULL. */
bool run_find_overflow(const run_model *model, const run_chunks *chunks, const gguf_tensor **found,
                       gguf_error *err);

#endif
