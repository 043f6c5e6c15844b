/* The CPU as a device. Its handles are addresses, and attaching host memory copies nothing. */
#ifndef QUANT_COMPUTE_CPU_DEVICE_H
#define QUANT_COMPUTE_CPU_DEVICE_H

#include "libgguf/support/pool.h"
#include "quant/compute/ops.h"

/* For products of at most `tokens` rows, and for inputs and symmetric matrices of at most `columns`. */
uint64_t quant_cpu_device_bytes(size_t tokens, size_t columns);
quant_device *quant_cpu_device_create(gguf_pool *pool, quant_precision precision, size_t tokens,
                                      size_t columns, gguf_error *err);

#endif
