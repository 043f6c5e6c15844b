/* What ties a work file of --resume to its job. */
#ifndef QUANT_PIPELINE_FINGERPRINT_H
#define QUANT_PIPELINE_FINGERPRINT_H

#include "quant/pipeline/calibrate.h"

/* Covers the model, the tokens and folding. It leaves out the version and the instruction set, since finished
 * tensors are sound whatever rounded them. Files keep it, so it must not change.
 * With `earlier_too`, also gives what the first release would have stored for this job. */
bool fingerprints_of(const calibration *c, bool earlier_too, journal_fingerprints *out, gguf_error *err);

#endif
