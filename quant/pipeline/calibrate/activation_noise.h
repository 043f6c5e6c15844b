/* llama.cpp rounds the inputs of a quantized matrix to 8 bits: in blocks of 256 for a type that has those,
 * and else of 32. Where inputs have outliers, that noise outweighs the rounding of weights from about 5 bits
 * on. */
#ifndef QUANT_PIPELINE_CALIBRATE_ACTIVATION_NOISE_H
#define QUANT_PIPELINE_CALIBRATE_ACTIVATION_NOISE_H

#include "quant/pipeline/calibrate/rounder.h"

/* Some tokens' values of one input, on the host. */
typedef struct {
    float *values;
    size_t rows;
} input_sample;

enum { INPUT_SAMPLE_ROWS = 32 };

/* Takes a few rows of a batch, while there is room. */
void input_sample_add(input_sample *sample, quant_device *d, quant_buffer batch);

/* The sum over a row of `squares` times the variance of the noise in that column of the folded input, where
 * the source's input has a length of 1. The columns are whole blocks. */
double activation_noise(const input_sample *sample, const folded *tensor, size_t block, const float *squares);

#endif
