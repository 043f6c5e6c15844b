#include "gpu/ops/table.h"

void gpu_add_operations(quant_device *table) {
    gpu_add_rows(table);
    gpu_add_attention(table);
    gpu_add_pages(table);
    gpu_add_convolution(table);
    gpu_add_recurrences(table);
    gpu_add_weights(table);
    gpu_add_symmetric(table);
    gpu_add_least_squares(table);
    gpu_add_scores(table);
    gpu_add_statistics(table);
    gpu_add_rounding(table);
    gpu_add_activations(table);
    gpu_add_routing(table);
}
