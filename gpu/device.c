/* Opening a GPU, and the devices on it. */
#include <signal.h>
#include <stdio.h>

#include "gpu/ops/table.h"
#include "gpu/state.h"

typedef struct {
    quant_device table;
    gguf_gpu *gpu;
    quant_precision precision;
} gpu_device;

static const struct {
    const char *name;
    size_t (*list)(gpu_info found[GPU_MOST_LISTED], gguf_error *err);
    gpu_driver *(*open)(unsigned index, gguf_error *err);
} apis[GPU_API_COUNT] = { [GPU_CUDA] = { "cuda", gpu_cuda_list, gpu_cuda_open },
                          [GPU_OPENCL] = { "opencl", gpu_opencl_list, gpu_opencl_open } };

const char *gpu_api_name(gpu_api api) { return apis[api].name; }

/* The threads that a driver starts inherit this mask, so handlers run on the caller's thread, as with a pool.
 */
static sigset_t block_interrupts(void) {
    static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGSEGV };
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < GGUF_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    return before;
}

size_t gpu_list(gpu_api api, gpu_info found[GPU_MOST_LISTED], gguf_error *err) {
    sigset_t before = block_interrupts();
    size_t count = apis[api].list(found, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

static bool find(gpu_api api, unsigned index, gpu_info *info, gguf_error *err) {
    gpu_info found[GPU_MOST_LISTED];
    size_t count = gpu_list(api, found, err);
    if (!count) return false;
    if (index >= count)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "there is no device %s:%u, since the last is %s:%zu; see --list-devices",
                         apis[api].name, index, apis[api].name, count - 1);
    *info = found[index];
    return true;
}

gguf_gpu *gpu_open(gpu_api api, unsigned index, const gguf_env *env, gguf_error *err) {
    gguf_gpu *gpu = gguf_alloc(1, sizeof *gpu, err);
    if (!gpu) return NULL;
    gpu->env = env;
    sigset_t before = block_interrupts();
    if (find(api, index, &gpu->info, err)) gpu->driver = apis[api].open(index, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (gpu->driver && gpu_heap_init(gpu, err) && gpu_profile_init(gpu, err)) return gpu;
    gpu_close(gpu);
    return NULL;
}

void gpu_drain(gguf_gpu *gpu) {
    for (gpu_queue queue = 0; queue < GPU_QUEUE_COUNT; queue++)
        gpu_ok(gpu, gpu->driver->drain(gpu->driver, queue));
}

void gpu_close(gguf_gpu *gpu) {
    if (gpu && gpu->driver) {
        gpu_drain(gpu);
        gpu_profile_close(gpu);
        gpu_modules_free(gpu);
        gpu_rings_free(gpu);
        gpu_heap_free(gpu);
        gpu_registry_free(&gpu->constants);
        gpu_registry_free(&gpu->used_keys);
        gpu->driver->close(gpu->driver);
    }
    free(gpu);
}

const gpu_info *gpu_info_of(const gguf_gpu *gpu) { return &gpu->info; }
gpu_counts gpu_counts_of(const gguf_gpu *gpu) { return gpu->counts; }

void gpu_reset_counts(gguf_gpu *gpu) { gpu->counts = (gpu_counts){ .peak_bytes = gpu->heap.held }; }

static bool report(const gguf_gpu *gpu, gguf_error *err) {
    if (gpu_has_failed(gpu)) *err = gpu->error;
    return !gpu_has_failed(gpu);
}

static quant_memory *allocate(quant_device *d, uint64_t bytes, gguf_error *err) {
    return report(gpu_of(d), err) ? (quant_memory *)gpu_heap_take(gpu_of(d), bytes, err) : NULL;
}

static void release(quant_device *d, quant_memory *memory) {
    if (memory) gpu_heap_give(gpu_of(d), gpu_block_of(memory));
}

static uint64_t room(quant_device *d) { return gpu_heap_room(gpu_of(d)); }

static bool finish(quant_device *d, gguf_error *err) {
    gguf_gpu *gpu = gpu_of(d);
    gpu->counts.waits++;
    if (!gpu_has_failed(gpu)) gpu_ok(gpu, gpu->driver->drain(gpu->driver, GPU_WORK_QUEUE));
    return report(gpu, err);
}

static void destroy(quant_device *d) { free(d); }

quant_device *gpu_device_create(gguf_gpu *gpu, quant_precision precision, gguf_error *err) {
    gpu_device *device = gguf_alloc(1, sizeof *device, err);
    if (!device) return NULL;
    *device = (gpu_device){ { .allocate = allocate,
                              .release = release,
                              .room = room,
                              .detach = release,
                              .finish = finish,
                              .destroy = destroy },
                            gpu,
                            precision };
    gpu_add_copies(&device->table);
    gpu_add_operations(&device->table);
    return &device->table;
}

gguf_gpu *gpu_of(const quant_device *d) { return ((const gpu_device *)d)->gpu; }
quant_precision gpu_precision(const quant_device *d) { return ((const gpu_device *)d)->precision; }

quant_buffer gpu_temporary(quant_device *d, size_t rows, size_t columns) {
    gguf_gpu *gpu = gpu_of(d);
    gpu_block *block = gpu_has_failed(gpu)
                           ? NULL
                           : gpu_heap_take(gpu, (uint64_t)rows * columns * sizeof(float), &gpu->error);
    return quant_buffer_of((quant_memory *)block, rows, columns);
}

static void **place_of(gguf_gpu *gpu, gpu_registry *registry, const void *key) {
    char name[32];
    snprintf(name, sizeof name, "%p", key);
    return gpu_has_failed(gpu) ? NULL : gpu_registry_at(registry, name, &gpu->error);
}

quant_memory *gpu_constant(quant_device *d, const void *host, size_t bytes) {
    void **memory = place_of(gpu_of(d), &gpu_of(d)->constants, host);
    if (memory && !*memory) *memory = d->attach(d, host, bytes);
    return memory ? *memory : NULL;
}

bool gpu_is_first_use(quant_device *d, const void *key) {
    void **user = place_of(gpu_of(d), &gpu_of(d)->used_keys, key);
    if (!user || *user) return false;
    *user = gpu_of(d);
    return true;
}

void gpu_set_failure(quant_device *d, const gguf_error *cause) {
    if (!gpu_has_failed(gpu_of(d))) gpu_of(d)->error = *cause;
}
