/* Activation functions and gates, and their gradients. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_gelu_header, "quant/kernels/gelu.h");
GGUF_EMBED_TEXT(gpu_activation_header, "quant/compute/activation.h");
GGUF_EMBED_TEXT(gpu_activation_template, "quant/compute/activation_tmpl.h");
GGUF_EMBED_TEXT(gpu_activations_source, "gpu/ops/activations.cl");
static const gpu_module module = {
    "activations", { gpu_gelu_header, gpu_activation_header, gpu_activation_template, gpu_activations_source }
};

static void activate(quant_device *d, quant_buffer out, quant_buffer gate, quant_buffer up,
                     quant_activation kind) {
    GPU_LAUNCH(d, &module, "activate", gpu_each_value(out), gpu_rows(out), gpu_rows(gate), gpu_rows(up),
               gpu_size(kind));
}

static void activate_backward(quant_device *d, quant_buffer d_gate, quant_buffer d_up, quant_buffer d_out,
                              quant_buffer gate, quant_buffer up, quant_activation kind) {
    GPU_LAUNCH(d, &module, "activate_backward", gpu_groups(d_up.rows), gpu_rows(d_gate), gpu_rows(d_up),
               gpu_rows(d_out), gpu_rows(gate), gpu_rows(up), gpu_size(kind));
}

void gpu_add_activations(quant_device *table) {
    table->activate = activate;
    table->activate_backward = activate_backward;
}
