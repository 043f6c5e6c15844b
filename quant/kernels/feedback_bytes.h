/* The feedback between segments of positions, as products of narrow.h.
 *
 * Both sides are scaled by the roots of the positions' weights, in opposite ways, so that the noise stays a
 * small part of the loss however unequal the inputs are. */
#ifndef QUANT_KERNELS_FEEDBACK_BYTES_H
#define QUANT_KERNELS_FEEDBACK_BYTES_H

#include "quant/kernels/narrow.h"

/* Positions are rounded a segment at a time. Only the last may be shorter. */
enum { QUANT_SEGMENT = QUANT_MAX_BLOCK };

/* Keeps a copy of the factor in bytes, in the unused lower triangle of `feed`, if the host has that and it
 * has room. Call it once the factor is final. */
void quant_feedback_pack(quant_feedback *fb, gguf_pool *pool);

/* `errors` has a row of QUANT_FEEDBACK_ROWS for each position. This replaces those of a segment by bytes. */
void quant_feedback_pack_errors(const quant_feedback *fb, size_t start, float *errors);

/* Adds the feedback from all later segments, whose errors are packed, to the targets of one. */
void quant_feedback_add_packed(const quant_feedback *fb, size_t start, const float *errors, float *targets);

#endif
