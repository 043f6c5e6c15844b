/* The kinds of activation function. It is also a GPU's source. */
#ifndef QUANT_COMPUTE_ACTIVATION_H
#define QUANT_COMPUTE_ACTIVATION_H

#ifndef KERNEL
#include <stdbool.h>
#endif

typedef enum {
    QUANT_SWIGLU,         /* silu(gate) up */
    QUANT_GEGLU,          /* gelu(gate) up */
    QUANT_GELU,           /* gelu(up), with no gate */
    QUANT_EXACT_GEGLU,    /* Those two approximate GELU by tanh, */
    QUANT_EXACT_GELU,     /* and these use erf. */
    QUANT_RELU2,          /* max(up, 0)^2, with no gate */
    QUANT_PRODUCT,        /* gate up */
    QUANT_CLAMPED_SWIGLU, /* gate sigmoid(1.702 gate) (up + 1), with gate and |up| clamped to 7 */
    QUANT_SIGMOID_GATE,   /* sigmoid(gate) up. A gate of one column serves the whole row. */
} quant_activation;

static inline bool quant_has_gate(quant_activation kind) {
    return kind != QUANT_GELU && kind != QUANT_EXACT_GELU && kind != QUANT_RELU2;
}

#endif
