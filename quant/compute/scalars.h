/* Functions of one value. It is also a GPU's source, where it follows gpu/dialect.cl. */
#ifndef QUANT_COMPUTE_SCALARS_H
#define QUANT_COMPUTE_SCALARS_H

#ifndef KERNEL
#include <math.h>
#include <stdbool.h>
#endif

/* Unlike fmaxf() these keep a NaN, by which damaged weights are noticed. */
static inline float at_least(float x, float least) { return x < least ? least : x; }
static inline float at_most(float x, float most) { return x > most ? most : x; }

static inline bool is_finite(float x) { return fabsf(x) < INFINITY; }
static inline float sigmoid(float x) { return 1 / (1 + expf(-at_least(x, -60))); }
static inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

#endif
