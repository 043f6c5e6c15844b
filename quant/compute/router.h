/* How tokens choose their experts. It is also a GPU's source. */
#ifndef QUANT_COMPUTE_ROUTER_H
#define QUANT_COMPUTE_ROUTER_H

#ifndef KERNEL
#include <stdbool.h>
#include <stdint.h>
#endif

/* Both take two columns of a buffer. */
typedef struct {
    uint32_t expert;
    float weight; /* Of its output. */
} quant_choice;

typedef struct {
    uint32_t row;
    float weight;
} quant_pick;

enum { QUANT_MOST_EXPERTS = 512 };

/* What a token's scores become: its affinities to the experts. */
typedef enum {
    QUANT_TOP_SOFTMAX, /* They stay, and the chosen experts are weighed by the softmax of theirs. */
    QUANT_SOFTMAX,
    QUANT_SIGMOID,
} quant_gating;

typedef struct {
    quant_gating gating;
    /* If not 0, the experts form equal groups, ranked by the sum of their two best, and only the first count.
     */
    uint32_t groups, groups_used;
    bool ranks_by_best; /* By their best alone. */
    bool normalizes;    /* The weights are divided by their sum, */
    float scale;        /* and then multiplied by this. */
} quant_router;

#define QUANT_ROUTING_SCRATCH(experts) (4 * (size_t)(experts)) /* The floats that a token's choice takes. */

#endif
