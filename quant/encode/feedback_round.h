/* Rounds a tile of rows on one of the host's threads, with the factor that feedback.h makes. */
#ifndef QUANT_ENCODE_FEEDBACK_ROUND_H
#define QUANT_ENCODE_FEEDBACK_ROUND_H

#include "quant/kernels/feedback_factor.h"

/* The floats of scratch that quant_feedback_round() needs. */
size_t quant_feedback_scratch(size_t columns);
/* Encodes up to QUANT_FEEDBACK_ROWS rows, and gives each one's loss, which is 0 if it is on a grid
 * (on_grid.h). False if a value is too large for the format. `scratch` is aligned to 64
 * bytes. Thread-safe. */
bool quant_feedback_round(const quant_feedback *fb, const quant_format *format, const float *in, size_t rows,
                          float *scratch, void *out, float *losses);

#endif
