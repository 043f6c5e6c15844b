/* Each file fills its own entries of a GPU's table of operations. */
#ifndef GPU_OPS_TABLE_H
#define GPU_OPS_TABLE_H

#include "gpu/launch.h"

/* All of them, but those for memory. */
void gpu_add_operations(quant_device *table);

void gpu_add_rounding(quant_device *table);
void gpu_add_rows(quant_device *table);
void gpu_add_attention(quant_device *table);
void gpu_add_pages(quant_device *table);
void gpu_add_convolution(quant_device *table);
void gpu_add_recurrences(quant_device *table);
void gpu_add_weights(quant_device *table);
void gpu_add_symmetric(quant_device *table);
void gpu_add_least_squares(quant_device *table);
void gpu_add_scores(quant_device *table);
void gpu_add_statistics(quant_device *table);
void gpu_add_activations(quant_device *table);
void gpu_add_routing(quant_device *table);

#endif
