/* A sample of a tensor's rows, rounded in each type that it may get. */
#ifndef QUANT_PIPELINE_CALIBRATE_SAMPLE_ROUNDING_H
#define QUANT_PIPELINE_CALIBRATE_SAMPLE_ROUNDING_H

#include "quant/pipeline/calibrate/activation_noise.h"
#include "quant/pipeline/calibrate/rounding.h"
#include "quant/pipeline/plan/forecast.h"

enum { SAMPLE_ROWS = 32 };

/* The memory that all roundings of samples share. */
typedef struct {
    const run_model *model;
    quant_device *device;
    float *sample; /* SAMPLE_ROWS of the widest input. */
    rounders rounders;
    size_t workers;
} sample_scratch;

typedef struct {
    const sample_scratch *scratch;
    const folded *tensor;
    size_t rows;                     /* At most SAMPLE_ROWS. */
    double damping_fraction;         /* The part of the damping that counts as no real loss. */
    double row_weights[SAMPLE_ROWS]; /* Turn each row's loss into KLD. */
    double spared;              /* The fraction of a block type's loss that other rows will make up for. */
    const input_sample *inputs; /* Optional: for the noise of 8-bit activations. */
    forecast *out;
    double errors[GGUF_DTYPE_COUNT]; /* Their plain squares, over those of the sample. */
} sample_rounding;

/* The host's, beside the rounders. */
uint64_t sample_rounding_bytes(const run_model *model);
/* Rounds the scratch's sample, and adds to the forecast. */
bool sample_rounding_run(sample_rounding *t, gguf_error *err);
/* Draws the sample from the tensor's matrix first. `squares` has each row's sum of squared gradients, and is
 * used up; `weight` turns that times a loss into KLD. */
bool sample_rounding_on_matrix(sample_rounding *t, float *squares, double weight, gguf_error *err);

#endif
