/* Keeping a plan clear of the types that would overflow in llama.cpp: see run/model/overflow.h. */
#ifndef QUANT_PIPELINE_SAFE_TYPES_H
#define QUANT_PIPELINE_SAFE_TYPES_H

#include "quant/pipeline/job.h"

/* A calibrated job measures the inputs, and one with an imatrix estimates them. Others know nothing of them.
 * A tensor at risk gets a related type that is no larger. If the user chose its type, or with `keeps_types`,
 * one that overflows is refused. */
bool quantize_avoid_overflow(quantize_job *j, quantize_output *o, bool keeps_types, gguf_error *err);

#endif
