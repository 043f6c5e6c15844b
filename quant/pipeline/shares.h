/* --shard: a plan divided among workers. Each writes one file of an ordinary split model. */
#ifndef QUANT_PIPELINE_SHARES_H
#define QUANT_PIPELINE_SHARES_H

#include "quant/pipeline/calibrate.h"

/* Gives each tensor of the finished plan to a share, and makes the plan write only that of `share`. A
 * calibrated job gives its `calibration`, and is divided between layers. */
bool shares_divide(quant_plan *plan, gguf_share share, const gguf_source *source,
                   const calibration *calibration, gguf_error *err);

#endif
