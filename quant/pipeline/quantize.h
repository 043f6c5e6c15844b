/* The whole job of gguf-quantize: prepare, measure sensitivity, plan, encode, verify. */
#ifndef QUANT_PIPELINE_QUANTIZE_H
#define QUANT_PIPELINE_QUANTIZE_H

#include "quant/pipeline/request.h"

/* Whether the job reads more than a few rows of the source. */
bool quantize_needs_weights(const quantize_request *request);
/* Makes every check that needs only a few rows, as before a download. The request may then be used again. */
bool quantize_check(gguf_source *source, quantize_request *request, gguf_env *env, gguf_error *err);

/* Release the result, also after a failure, before the source. */
bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err);
void quantize_result_free(quantize_result *result);

/* With `each_tensor`, the text lists the plan too. */
void quantize_print(const quantize_result *result, bool each_tensor, FILE *stream);
/* In the format of --tensor-type-file. */
void quantize_format_plan(const quant_plan *plan, gguf_buffer *out);
void quantize_print_json(const quantize_result *result, FILE *stream);

#endif
