/* Keys and values in pages. */
#ifndef GPU_OPS_PAGES_H
#define GPU_OPS_PAGES_H

#include "gpu/launch.h"

/* Fills `out` with a row of all KV heads for each position from `first_position` on. */
void gpu_load_pages(quant_device *d, quant_buffer out, const quant_history *history, size_t first_position,
                    size_t head_size);

#endif
