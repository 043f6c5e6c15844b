/* Predicts what each tensor would cost in KLD in each type, after calibrated rounding.
 *
 * A few chunks go forward through the model and then backward. The gradients tell how much each row's output
 * matters, and rounding a sample of rows in each type tells how large its errors are. */
#ifndef QUANT_PIPELINE_SURVEY_H
#define QUANT_PIPELINE_SURVEY_H

#include "quant/pipeline/recipe.h"
#include "run/chunks.h"

typedef uint64_t type_set; /* Bit n is the type with id n. */

static inline type_set type_bit(gguf_dtype type) { return (type_set)1 << type; }

typedef struct {
    type_set types; /* Those to predict for; the rows must fit each. */
    double kld[GGUF_DTYPE_COUNT];
} forecast;

/* `forecasts` has an entry for each tensor of the plan, with its types set and zeros for the rest. */
bool survey_model(const run_model *model, const run_chunks *chunks, bool folds, const quant_plan *plan,
                  forecast *forecasts, gguf_error *err);
/* How many of the text's tokens it takes. */
size_t survey_tokens(const run_chunks *chunks);
uint64_t survey_least_bytes(const run_model *model, const run_chunks *chunks);

#endif
