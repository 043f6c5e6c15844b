/* Rough costs of a job's work, in seconds of one core, for its progress and its estimate of time. */
#ifndef QUANT_PIPELINE_CALIBRATE_COSTS_H
#define QUANT_PIPELINE_CALIBRATE_COSTS_H

#include "quant/pipeline/calibrate/speeds.h"
#include "run/model/chunks.h"

/* Until this is called, costs go by the speeds of a typical CPU. It holds for the whole process, as the
 * choice of kernels does, so no other thread may be at work. */
void costs_measure(const speeds_request *request, const gguf_env *env);

double cost_of_hashing(uint64_t values);
double cost_of_encoding(const gguf_tensor *planned);
double cost_of_rounding(gguf_dtype type, uint64_t rows, uint64_t columns);
/* For one token. */
double cost_of_running(const run_model *model, size_t layer, bool with_statistics);
double cost_of_layers(const run_model *model); /* All, without statistics. */
double cost_of_factoring(uint64_t columns);
/* Of the inputs of one expert, or of the layer's others. */
double cost_of_factoring_inputs(const gguf_hparams *hp, size_t layer, bool is_expert);
double cost_of_expert_statistics(const gguf_hparams *hp, size_t layer, size_t tokens); /* Of one. */
/* Of the layer's dense MLP, or of one of its experts. */
double cost_of_refit(const gguf_hparams *hp, size_t layer, size_t tokens);
double cost_of_sensitivity(const run_model *model, size_t tokens);
double cost_of_verifying(const run_model *model, const run_chunks *chunks, size_t outputs);

/* By the clock. `on_device` is the work that a GPU takes over, if there is one, which is timed for that. */
double cost_in_seconds(double on_host, double on_device, const gguf_env *env);

#endif
