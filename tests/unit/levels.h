/* Loops over the instruction sets that this CPU has, and over the tensor types. */
#ifndef TESTS_UNIT_LEVELS_H
#define TESTS_UNIT_LEVELS_H

#include "quant/encode/encode.h"
#include "quant/kernels/kernels.h"
#include "tests/unit/check.h"

/* Switches the library to `cpu`. False if there is no such level here. */
static inline bool use_level(check *t, quant_cpu cpu) {
    if (cpu > quant_cpu_best()) return false;
    quant_activate(cpu);
    t->level = quant_cpu_name(cpu);
    return true;
}

/* Plain C comes first. */
#define FOR_EACH_LEVEL(t, cpu) for (quant_cpu cpu = QUANT_CPU_SCALAR; use_level(t, cpu); (cpu)++)

#define FOR_EACH_TYPE(dtype)                                                                                 \
    for (gguf_dtype dtype = 0; (dtype) < GGUF_DTYPE_COUNT; (dtype)++)                                        \
        if (quant_can_decode(dtype))

#define FOR_EACH_BLOCK_TYPE(dtype) FOR_EACH_TYPE(dtype) if (quant_format_of(dtype))

#define FOR_EACH_ENCODER(dtype) FOR_EACH_BLOCK_TYPE(dtype) if (quant_can_encode(dtype))

/* A pass says nothing about the levels that are not in this line. */
static inline void print_levels(check *t) {
    printf("levels:");
    FOR_EACH_LEVEL(t, cpu) printf(" %s", t->level);
    putchar('\n');
}

#endif
