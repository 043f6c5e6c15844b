/* The types of a plain conversion: one for all matrices, with no mix. */
#ifndef CONVERT_OUTTYPE_H
#define CONVERT_OUTTYPE_H

#include "libgguf/writer.h"

/* Gives the plan's matrices the type F32, F16, BF16 or Q8_0, and the label for it. Rows that do not divide
 * into blocks get F16, and MXFP4 stays as it is, each with a note. */
void outtype_apply(gguf_plan *plan, gguf_dtype dtype, const gguf_env *env);

/* Sets general.file_type, by which of those types holds the most values of matrices (MXFP4, if any has it),
 * and general.quantization_version. */
void outtype_label(gguf_keys *keys, const gguf_tensor *tensors, size_t count);

#endif
