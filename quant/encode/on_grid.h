/* Weights that were quantized before they were stored as floats: by training for Q4_0, as ternary values, or
 * as MXFP4. A search could miss their grid, so they are recognized, a row at a time. */
#ifndef QUANT_ENCODE_ON_GRID_H
#define QUANT_ENCODE_ON_GRID_H

#include "quant/formats/format.h"

/* If not, no row is on a grid for this format. */
bool quant_keeps_grids(const quant_format *format);

/* Whether each block is a scale times levels of at most 4 bits that `format` can hold, apart from the
 * rounding of the products to F16 or BF16. */
bool quant_is_on_grid(const quant_format *format, const float *row, size_t columns);

/* Encodes rows up to the first that is on no grid, whose output bytes it may overwrite. Returns
 * their number. */
size_t quant_encode_while_on_grid(const quant_format *format, const float *in, size_t rows, size_t columns,
                                  void *out);

/* A search takes several rows at once. After it, this encodes anew those that are on a grid, and zeroes their
 * `losses`, unless that is NULL. */
void quant_restore_grids(const quant_format *format, const float *in, size_t rows, size_t columns, void *out,
                         float *losses);

#endif
