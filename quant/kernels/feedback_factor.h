/* The factor of a matrix's input statistics that rounding with error feedback works from.
 *
 * The loss of a row with errors e is e^T H e, where H holds the products of the inputs. With the columns in
 * some order and H = U^T U, that is the sum over positions p of
 *
 *     weight[p] * (e[p] + the sum over i > p of feed[p][i] * e[i])^2
 *
 * with weight = U[p][p]^2 and feed = U[p][i] / U[p][p]. So going from the last position to the first, each
 * term depends only on the value being rounded. */
#ifndef QUANT_KERNELS_FEEDBACK_FACTOR_H
#define QUANT_KERNELS_FEEDBACK_FACTOR_H

#include "quant/formats/format.h"

typedef struct {
    size_t columns;
    uint32_t *order; /* The column at each position. A unit (see quant_statistics) stays together. */
    float *weight;   /* For each position. */
    float *feed;     /* columns by columns, above the diagonal. Its memory is the caller's. */
    float *damped;   /* For each position: what damping added to the diagonal, and so to every loss. */
    size_t rank;     /* The columns that the others do not predict down to the damping. */
    bool is_packed;  /* See feedback_bytes.h. */
    /* The candidates that are screened for a group's scale: a multiple of 32. With 0, 32 are tried in full,
     * as on a GPU. */
    int screened;
} quant_feedback;

enum { QUANT_FEEDBACK_ROWS = 64 }; /* The most that are rounded at once. */
enum {
    QUANT_USUAL_SCREENED = 32
}; /* Half as many add 2% to the loss, and four times as many take 1.5% off. */

#endif
