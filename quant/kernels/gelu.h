/* GELU in its tanh form is x logistic(SCALE x (1 + CUBIC x^2)). The kernel and its gradient share these. */
#ifndef QUANT_KERNELS_GELU_H
#define QUANT_KERNELS_GELU_H

#define QUANT_GELU_SCALE 1.59576912f /* 2 sqrt(2 / pi) */
#define QUANT_GELU_CUBIC 0.044715f

#endif
