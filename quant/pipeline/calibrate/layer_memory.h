/* What rounding a layer takes beside its statistics. The outputs may be NULL, if none is planned yet. */
#ifndef QUANT_PIPELINE_CALIBRATE_LAYER_MEMORY_H
#define QUANT_PIPELINE_CALIBRATE_LAYER_MEMORY_H

#include "quant/pipeline/calibrate/workload.h"

/* On the device: for a factor, while the statistics are still needed. */
uint64_t layer_spare_bytes(const calibration *c);
/* On the host: the rounded matrices that refits need. */
uint64_t layer_rounded_bytes(const calibration *c);

#endif
