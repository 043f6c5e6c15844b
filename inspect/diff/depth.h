/* How two models' residual streams differ at one depth. The states stay on their device. */
#ifndef INSPECT_DIFF_DEPTH_H
#define INSPECT_DIFF_DEPTH_H

#include "inspect/diff/sums.h"
#include "run/model/array.h"

typedef struct {
    diff_sums sums;
    double peaks[2];   /* The largest finite size of a value, in A and in B. */
    bool is_broken[2]; /* NaN or infinity. Nothing deeper is compared. */
} diff_depth;

/* Adds the states of so many tokens, in A and in B. */
bool diff_depth_add(diff_depth *depth, quant_device *device, const run_array states[2], size_t tokens,
                    size_t width, gguf_error *err);

#endif
