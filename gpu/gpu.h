/* A GPU, through CUDA or OpenCL. The libraries of both are loaded on first use. One thread at a time may use
 * a GPU and its devices, which share one queue and one memory. */
#ifndef GPU_GPU_H
#define GPU_GPU_H

#include "libgguf/support/env.h"
#include "quant/compute/ops.h"

typedef enum { GPU_CUDA, GPU_OPENCL, GPU_API_COUNT } gpu_api;

const char *gpu_api_name(gpu_api api); /* As in --device. */

typedef struct {
    gpu_api api;
    unsigned index;
    char name[128];
    uint64_t bytes;
    bool is_cpu; /* OpenCL also runs on those. */
} gpu_info;

enum { GPU_MOST_LISTED = 64 };

/* Returns their number. If that is 0, `err` has the cause and the remedy. */
size_t gpu_list(gpu_api api, gpu_info found[GPU_MOST_LISTED], gguf_error *err);

/* Run gpu_check() before any job. `env` must outlive the GPU. Large copies use its pool, so no task may make
 * one. */
gguf_gpu *gpu_open(gpu_api api, unsigned index, const gguf_env *env, gguf_error *err);
void gpu_close(gguf_gpu *gpu); /* Accepts NULL. */
const gpu_info *gpu_info_of(const gguf_gpu *gpu);

/* Compares each operation with the CPU's, on a small input. */
bool gpu_check(gguf_gpu *gpu, gguf_error *err);
/* The same for the kernel that rounds to a block type. The operation calls this on the type's first use. */
bool gpu_check_rounding(gguf_gpu *gpu, gguf_dtype dtype, gguf_error *err);

/* A handle from one device of a GPU is good for its others. */
quant_device *gpu_device_create(gguf_gpu *gpu, quant_precision precision, gguf_error *err);

/* Since it was opened and checked. */
typedef struct {
    uint64_t bytes_sent, bytes_received, launches, waits;
    uint64_t product_flops;
    uint64_t peak_bytes;
} gpu_counts;

gpu_counts gpu_counts_of(const gguf_gpu *gpu);
void gpu_reset_counts(gguf_gpu *gpu);

#endif
