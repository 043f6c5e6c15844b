/* An open GPU, as the files share it that implement gpu.h and launch.h. */
#ifndef GPU_STATE_H
#define GPU_STATE_H

#include "gpu/drivers/driver.h"
#include "gpu/launch.h"
#include "gpu/registry.h"

/* What a quant_memory is on a GPU. */
typedef struct gpu_block gpu_block;
struct gpu_block {
    gpu_address address;
    uint64_t size, capacity;
    /* Of a large block: the end of the copy into it, and once it is released, of the work that used it. */
    gpu_event *event;
    bool is_arriving;        /* The work queue has yet to wait for that copy. */
    uint64_t release_number; /* 0 while it is in use. */
    gpu_block *next;         /* In its bin. */
    size_t index;            /* Among all blocks. */
};

enum { GPU_BINS = 1024, GPU_LARGE_BYTES = 1 << 20 };

typedef struct {
    uint64_t limit, held, used, most_used, releases;
    struct {
        gpu_block *first, *last;
    } bins[GPU_BINS]; /* Released blocks by capacity, the oldest first. */
    gpu_block **blocks;
    size_t count, capacity;
} gpu_heap;

enum { GPU_SLOTS = 4 };

/* The pinned memory that a queue's copies go through. Its slots are filled in turn. */
typedef struct {
    struct {
        gpu_pinned memory;
        gpu_event *event; /* After its last copy. */
    } slots[GPU_SLOTS];
    size_t current, used;
} gpu_ring;

typedef struct gpu_profile gpu_profile;

struct gguf_gpu {
    gpu_driver *driver;
    const gguf_env *env;
    gpu_info info;
    gguf_error error; /* The first failure. */
    gpu_counts counts;
    gpu_heap heap;
    gpu_ring rings[GPU_QUEUE_COUNT];
    gpu_registry programs, kernels, constants, used_keys;
    gpu_profile *profile; /* Or NULL. */
};

static inline gpu_block *gpu_block_of(quant_memory *memory) { return (gpu_block *)memory; }
static inline bool gpu_has_failed(const gguf_gpu *gpu) { return gpu->error.status != GGUF_OK; }

/* Passes on the result of a call to the driver, and keeps the cause if it is the first failure. */
static inline bool gpu_ok(gguf_gpu *gpu, bool result) {
    if (!result && !gpu_has_failed(gpu)) gpu->error = gpu->driver->error;
    return result;
}

/* Waits for both queues, also after a failure. */
void gpu_drain(gguf_gpu *gpu);

/* heap.c. Too little memory is no failure of the GPU, unless `err` is its own. */
bool gpu_heap_init(gguf_gpu *gpu, gguf_error *err);
gpu_block *gpu_heap_take(gguf_gpu *gpu, uint64_t bytes, gguf_error *err);
void gpu_heap_give(gguf_gpu *gpu, gpu_block *block);
uint64_t gpu_heap_room(gguf_gpu *gpu);
void gpu_heap_free(gguf_gpu *gpu);
/* Comes before any work on the block's bytes below `end`. `user` is for a message. */
bool gpu_use(gguf_gpu *gpu, gpu_block *block, uint64_t end, const char *user);

/* In floats. */
static inline uint64_t gpu_end_of(quant_buffer x) {
    return x.rows && x.columns ? x.offset + (x.rows - 1) * x.stride + x.columns : 0;
}

/* copies.c */
void gpu_add_copies(quant_device *table);
void gpu_rings_free(gguf_gpu *gpu);

/* modules.c */
gpu_kernel *gpu_find_kernel(gguf_gpu *gpu, const gpu_module *module, const char *name);
void gpu_name_kernel(gguf_gpu *gpu, const char *name); /* In the message of the failure. */
void gpu_modules_free(gguf_gpu *gpu);

/* profile.c. The steps between a begin and its end are waited for, and timed under the name. */
bool gpu_profile_init(gguf_gpu *gpu, gguf_error *err);
void gpu_profile_begin(gguf_gpu *gpu);
void gpu_profile_end(gguf_gpu *gpu, const char *format, ...) GGUF_PRINTF(2);
void gpu_profile_close(gguf_gpu *gpu);

#endif
