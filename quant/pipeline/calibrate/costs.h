/* Rough costs of a job's work, for its progress. The unit is the time of one multiply-add in a large product.
 */
#ifndef QUANT_PIPELINE_CALIBRATE_COSTS_H
#define QUANT_PIPELINE_CALIBRATE_COSTS_H

#include "run/model/chunks.h"

double cost_of_hashing(uint64_t values);
double cost_of_encoding(const gguf_tensor *planned);
double cost_of_rounding(gguf_dtype type, uint64_t rows, uint64_t columns);
/* For one token. */
double cost_of_running(const run_model *model, size_t layer, bool with_statistics);
double cost_of_layers(const run_model *model); /* All, without statistics. */
/* Of the inputs of one expert, or of the layer's others. */
double cost_of_factoring(const gguf_hparams *hp, size_t layer, bool is_expert);
double cost_of_sensitivity(const run_model *model, size_t tokens);
double cost_of_verifying(const run_model *model, const run_chunks *chunks, size_t outputs);

/* `on_device` is the work that a GPU takes over, if there is one. Each goes by the speed of a small product,
 * which it takes a few milliseconds to measure. */
double cost_in_seconds(double on_host, double on_device, const gguf_env *env);

#endif
