/* Predicts what each tensor would cost in KLD in each type, after calibrated rounding.
 *
 * A few chunks go forward through the model and then backward. The gradients tell how much each row's output
 * matters, and rounding a sample of rows in each type tells how large its errors are. */
#ifndef QUANT_PIPELINE_CALIBRATE_SENSITIVITY_H
#define QUANT_PIPELINE_CALIBRATE_SENSITIVITY_H

#include "quant/pipeline/plan/forecast.h"
#include "quant/pipeline/plan/recipe.h"
#include "run/model/chunks.h"

/* `forecasts` has an entry for each tensor of the plan, with its types set and zeros for the rest. */
bool sensitivity_measure(const run_model *model, const run_chunks *chunks, bool folds, const quant_plan *plan,
                         forecast *forecasts, gguf_error *err);
/* How many of the text's tokens it takes. */
size_t sensitivity_tokens(const run_chunks *chunks);
uint64_t sensitivity_least_bytes(const run_model *model, const run_chunks *chunks);

#endif
