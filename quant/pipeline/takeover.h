/* Takes over a work file that the first release left while it filled a budget. That file does not list its
 * types, and today's survey would choose others, so its fingerprint cannot be checked. Its contents can. */
#ifndef QUANT_PIPELINE_TAKEOVER_H
#define QUANT_PIPELINE_TAKEOVER_H

#include "quant/pipeline/calibrate.h"

/* If `path` is such a file, and holds this model's weights and this text's states, fixes the types of its
 * finished tensors in `plan` and sets c->journal->is_recognized. Otherwise it changes nothing. */
bool takeover_recognize(const calibration *c, const char *path, quant_plan *plan, gguf_error *err);

#endif
