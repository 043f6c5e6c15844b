/* The little that differs between CUDA and OpenCL. A call that fails leaves its cause and remedy in `error`.
 */
#ifndef GPU_DRIVERS_DRIVER_H
#define GPU_DRIVERS_DRIVER_H

#include "gpu/gpu.h"
#include "libgguf/support/memory.h"

/* Of a block of the device's memory. All zeros is none. */
typedef union {
    uint64_t cuda;
    void *opencl;
} gpu_address;

typedef struct {
    gpu_address block;
    size_t offset, width, rows, pitch; /* In bytes, but for `rows`. */
} gpu_span;

typedef struct {
    const void *value;
    size_t size; /* 0 for a gpu_address. */
} gpu_parameter;

enum { GPU_MOST_PARAMETERS = 64 };

typedef struct {
    gpu_address block;
    size_t offset, stride, step; /* In floats. */
    bool is_transposed;
} gpu_matrix;

/* out = alpha a b + beta out, by rows. `out` is m x n, and no size is 0 or above INT_MAX. */
typedef struct {
    gpu_matrix out, a, b;
    size_t m, n, k, batch;
    float alpha, beta;
    bool is_rough;
} gpu_gemm;

/* Each runs in order. Only large copies to the device take the second. */
typedef enum { GPU_WORK_QUEUE, GPU_COPY_QUEUE, GPU_QUEUE_COUNT } gpu_queue;

typedef struct gpu_event gpu_event;
typedef struct gpu_program gpu_program;
typedef struct gpu_kernel gpu_kernel;

typedef struct {
    void *bytes, *handle;
} gpu_pinned;

typedef struct gpu_driver gpu_driver;
struct gpu_driver {
    gguf_error error;
    uint64_t largest_block;
    char compiler[1024]; /* All but the source that a binary depends on. */

    bool (*allocate)(gpu_driver *d, uint64_t bytes, gpu_address *block);
    void (*free)(gpu_driver *d, gpu_address block); /* Nothing that is queued may use it. */
    uint64_t (*available)(gpu_driver *d);           /* UINT64_MAX if the driver does not tell. */

    /* Host memory that the device copies from and to by itself. Neither copy waits. */
    bool (*pin)(gpu_driver *d, size_t bytes, gpu_pinned *pinned);
    void (*unpin)(gpu_driver *d, gpu_pinned pinned);
    bool (*send)(gpu_driver *d, gpu_queue queue, const gpu_span *to, const void *pinned);
    bool (*receive)(gpu_driver *d, void *pinned, const gpu_span *from);

    /* Moves the event, which starts as NULL, to the end of the queue. */
    bool (*record)(gpu_driver *d, gpu_queue queue, gpu_event **event);
    bool (*queue_wait)(gpu_driver *d, gpu_queue queue, gpu_event *event);
    bool (*host_wait)(gpu_driver *d, gpu_event *event);
    void (*free_event)(gpu_driver *d, gpu_event *event);
    bool (*drain)(gpu_driver *d, gpu_queue queue);

    /* Also appends what load() takes to `binary`, unless the driver has a better cache of its own. If the
     * source is refused, the error is GGUF_ERR_UNSUPPORTED and has only the compiler's log. */
    gpu_program *(*compile)(gpu_driver *d, const char *source, gguf_buffer *binary);
    gpu_program *(*load)(gpu_driver *d, const void *binary, size_t size);
    void (*free_program)(gpu_driver *d, gpu_program *program);
    gpu_kernel *(*find_kernel)(gpu_driver *d, gpu_program *program, const char *name);
    void (*free_kernel)(gpu_driver *d, gpu_kernel *kernel);

    bool (*launch)(gpu_driver *d, gpu_kernel *kernel, size_t groups, size_t threads,
                   const gpu_parameter *parameters, size_t count);
    bool (*multiply)(gpu_driver *d, const gpu_gemm *gemm);
    void (*close)(gpu_driver *d);
};

/* `index` is one that the list has. */
size_t gpu_cuda_list(gpu_info found[GPU_MOST_LISTED], gguf_error *err);
gpu_driver *gpu_cuda_open(unsigned index, gguf_error *err);
size_t gpu_opencl_list(gpu_info found[GPU_MOST_LISTED], gguf_error *err);
gpu_driver *gpu_opencl_open(unsigned index, gguf_error *err);

#define GPU_MEMORY_REMEDY "close other programs that use it, or choose another --device"
#define GPU_FAULT_REMEDY "try again, or use --device cpu"
#define GPU_COMPILER_REMEDY "update its driver, or use --device cpu"

/* For the lists in cuda_api.h and opencl_api.h. The functions go in a struct named `api`. */
#define GPU_API_CONSTANT(name, value) name = (value),
#define GPU_API_POINTER(result, name, ...) result (*(name))(__VA_ARGS__);
#define GPU_API_SYMBOL(result, name, ...) { #name, &api.name },

#endif
