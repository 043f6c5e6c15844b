/* llama.cpp rounds the inputs of a quantized matrix to 8 bits: in blocks of 256 for a type that has those,
 * and else of 32. Where inputs have outliers, that noise outweighs the rounding of weights from about 5 bits
 * on. */
#ifndef QUANT_PIPELINE_CALIBRATE_ACTIVATION_NOISE_H
#define QUANT_PIPELINE_CALIBRATE_ACTIVATION_NOISE_H

#include "quant/pipeline/calibrate/rounder.h"

/* Some tokens' values of one input, on the host. */
typedef struct {
    float *values; /* A row for the longest of all that were seen, and then `rows` others. */
    size_t rows;
    float longest; /* Its squared length, or 0 if there is none. */
} input_sample;

enum { INPUT_SAMPLE_ROWS = 32 };
static inline size_t input_sample_floats(size_t columns) { return (1 + INPUT_SAMPLE_ROWS) * columns; }

/* Takes a few rows of a batch of at most RUN_BATCH, while there is room. `scratch` is a column as long. */
void input_sample_add(input_sample *sample, quant_device *d, quant_buffer batch, quant_buffer scratch);

/* The sum over a row of `squares` times the variance of the noise in that column of the folded input, where
 * the source's input has a length of 1. The columns are whole blocks. */
double activation_noise(const input_sample *sample, const folded *tensor, size_t block, const float *squares);
/* Whether the inputs come near to overflowing with weights of that type: see run/model/overflow.h. */
bool activations_overflow(const input_sample *sample, const folded *tensor, gguf_dtype type);

#endif
