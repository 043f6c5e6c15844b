/* Weights that were quantized before they were stored as floats: by training for Q4_0, as ternary values, or
 * as MXFP4. A search could miss their grid, so they are recognized, a row at a time. */
#ifndef QUANT_ON_GRID_H
#define QUANT_ON_GRID_H

#include "quant/format.h"

/* Whether each block is a scale times levels of at most 4 bits that `format` can hold, but for the rounding
 * of the products to F16 or BF16. */
bool quant_is_on_grid(const quant_format *format, const float *row, size_t columns);

/* Encodes the row if it is on a grid, and otherwise leaves `out` alone. */
bool quant_encode_on_grid(const quant_format *format, const float *row, size_t columns, void *out);

#endif
