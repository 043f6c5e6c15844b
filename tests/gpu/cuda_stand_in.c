/* Stands in for libcuda and libcublas, so that the CUDA driver's host side runs, with the real NVRTC, where
 * there is no card. Kernels are looked up in their cubin, and do nothing. Copies and products are done, but
 * as late as the rules of streams allow, so that a missing wait gives wrong values.
 *
 * STAND_IN_CAPABILITY is the card's, as in 90, and STAND_IN_MEGABYTES its free memory. With
 * STAND_IN_MULTIPLIES=0, products do nothing either. */
#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/drivers/cuda_api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);
#define CONSTANT(name, value) name = (value),
CUDA_FUNCTIONS(DECLARE)
CUBLAS_FUNCTIONS(DECLARE)
enum { CUDA_CONSTANTS(CONSTANT) INVALID_VALUE = 1, NOT_FOUND = 500, HEADER = 256 };

/* By columns, as in cuBLAS. */
typedef struct {
    const float *x;
    long long stride, step;
    bool is_transposed;
} matrix;

typedef struct {
    matrix a, b, c;
    int m, n, k, batch;
    float alpha, beta;
} product;

struct CUevent_st {
    CUstream stream;
    size_t place;
};

typedef struct {
    struct CUevent_st awaited;
    cuda_copy copy;
    product product;
} command;

struct CUstream_st {
    command *commands;
    size_t count, done;
};

struct cublasContext {
    CUstream stream;
};

static _Thread_local CUcontext current;
static size_t allocated;

static size_t setting(const char *name, size_t usual) {
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}
static size_t all_bytes(void) { return setting("STAND_IN_MEGABYTES", 4096) << 20; }

static void *need(void *pointer) {
    if (!pointer) abort();
    return pointer;
}

static float *at(matrix x, int index, int row, int column) {
    return (float *)x.x + index * x.step +
           (x.is_transposed ? column + row * x.stride : row + column * x.stride);
}

static void multiply(const product *p) {
    for (int index = 0; index < p->batch; index++)
        for (int j = 0; j < p->n; j++)
            for (int i = 0; i < p->m; i++) {
                float sum = 0, *c = at(p->c, index, i, j);
                for (int k = 0; k < p->k; k++) sum += *at(p->a, index, i, k) * *at(p->b, index, k, j);
                *c = p->alpha * sum + (p->beta != 0 ? p->beta * *c : 0);
            }
}

static char *row_of(const cuda_copy_side *side, size_t row) {
    char *start =
        side->memory_type == CU_MEMORYTYPE_HOST ? (char *)side->host : (char *)(uintptr_t)side->device;
    return start + (side->y + row) * side->pitch + side->x;
}

static void run_until(struct CUevent_st end) {
    while (end.stream && end.stream->done < end.place) {
        const command *c = &end.stream->commands[end.stream->done++];
        run_until(c->awaited);
        for (size_t row = 0; row < c->copy.height; row++)
            memcpy(row_of(&c->copy.to, row), row_of(&c->copy.from, row), c->copy.width);
        multiply(&c->product);
    }
}

static unsigned enqueue(CUstream stream, command c) {
    need(current);
    if (!(stream->count & (stream->count + 1)))
        stream->commands = need(realloc(stream->commands, (2 * stream->count + 1) * sizeof c));
    stream->commands[stream->count++] = c;
    return 0;
}

/* NVRTC asks any driver for this. */
unsigned cuGetExportTable(const void **table, const void *id);
unsigned cuGetExportTable(const void **table, const void *id) { return NOT_FOUND; }

unsigned cuInit(unsigned flags) { return 0; }
unsigned cuDriverGetVersion(int *version) { return *version = 13000, 0; }
unsigned cuGetErrorString(unsigned status, const char **text) { return *text = "refused by the stand-in", 0; }
unsigned cuDeviceGetCount(int *count) { return *count = 1, 0; }
unsigned cuDeviceGet(int *device, int index) { return *device = index, 0; }
unsigned cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, (size_t)size, "Stand-in"), 0;
}
unsigned cuDeviceTotalMem_v2(size_t *bytes, int device) {
    return *bytes = 2 * all_bytes(), 0;
} /* Others have half. */

unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    int capability = (int)setting("STAND_IN_CAPABILITY", 90);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return 0;
}

unsigned cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    return *context = (CUcontext)&allocated, 0;
}
unsigned cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
unsigned cuCtxSetCurrent(CUcontext context) { return current = context, 0; }

unsigned cuStreamCreate(CUstream *stream, unsigned flags) {
    return *stream = need(calloc(1, sizeof **stream)), 0;
}
unsigned cuStreamDestroy_v2(CUstream stream) { return free(stream->commands), free(stream), 0; }
unsigned cuStreamSynchronize(CUstream stream) {
    return run_until((struct CUevent_st){ stream, stream->count }), 0;
}
unsigned cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return enqueue(stream, (command){ *event });
}

unsigned cuEventCreate(CUevent *event, unsigned flags) { return *event = need(calloc(1, sizeof **event)), 0; }
unsigned cuEventDestroy_v2(CUevent event) { return free(event), 0; }
unsigned cuEventRecord(CUevent event, CUstream stream) {
    return *event = (struct CUevent_st){ stream, stream->count }, 0;
}
unsigned cuEventSynchronize(CUevent event) { return run_until(*event), 0; }

unsigned cuMemGetInfo_v2(size_t *unused, size_t *all) {
    return *unused = all_bytes() - allocated, cuDeviceTotalMem_v2(all, 0);
}

unsigned cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    need(current);
    if (!bytes) return INVALID_VALUE;
    if (bytes > all_bytes() - allocated) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t *header = need(calloc(1, HEADER + bytes));
    allocated += *header = bytes;
    *address = (uintptr_t)header + HEADER;
    return 0;
}

unsigned cuMemFree_v2(CUdeviceptr address) {
    size_t *header = (size_t *)(uintptr_t)(address - HEADER);
    allocated -= *header;
    free(header);
    return 0;
}

unsigned cuMemAllocHost_v2(void **host, size_t bytes) { return *host = need(malloc(bytes)), 0; }
unsigned cuMemFreeHost(void *host) { return free(host), 0; }

unsigned cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return enqueue(
        stream,
        (command){
            .copy = { { .memory_type = CU_MEMORYTYPE_HOST, .host = from }, { .device = to }, size, 1 } });
}

unsigned cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue(
        stream,
        (command){
            .copy = { { .device = from }, { .memory_type = CU_MEMORYTYPE_HOST, .host = to }, size, 1 } });
}

unsigned cuMemcpy2DAsync_v2(const struct CUDA_MEMCPY2D_st *description, CUstream stream) {
    const cuda_copy *copy = (const void *)description;
    if (copy->from.pitch < copy->width || copy->to.pitch < copy->width) return INVALID_VALUE;
    return enqueue(stream, (command){ .copy = *copy });
}

/* A module is the cubin's table of strings, which has the kernels' names. */
struct CUmod_st {
    size_t size;
    char names[];
};

unsigned cuModuleLoadData(CUmodule *module, const void *cubin) {
    const Elf64_Ehdr *header = cubin;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_machine != EM_CUDA) return INVALID_VALUE;
    Elf64_Shdr strings;
    memcpy(&strings, (const char *)cubin + header->e_shoff + header->e_shstrndx * sizeof strings,
           sizeof strings);
    *module = need(malloc(sizeof **module + strings.sh_size));
    (*module)->size = strings.sh_size;
    memcpy((*module)->names, (const char *)cubin + strings.sh_offset, strings.sh_size);
    return 0;
}

unsigned cuModuleUnload(CUmodule module) { return free(module), 0; }

unsigned cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)module;
    for (const char *section = module->names; section < module->names + module->size;
         section += strlen(section) + 1)
        if (strncmp(section, ".text.", 6) == 0 && strcmp(section + 6, name) == 0) return 0;
    return NOT_FOUND;
}

unsigned cuLaunchKernel(CUfunction function, unsigned groups, unsigned groups_y, unsigned groups_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **values, void **extra) {
    need(current);
    return groups && threads && threads <= 1024 ? 0 : INVALID_VALUE;
}

unsigned cublasCreate_v2(cublasHandle_t *handle) { return *handle = need(calloc(1, sizeof **handle)), 0; }
unsigned cublasDestroy_v2(cublasHandle_t handle) { return free(handle), 0; }
unsigned cublasSetStream_v2(cublasHandle_t handle, CUstream stream) { return handle->stream = stream, 0; }

unsigned cublasGemmStridedBatchedEx(cublasHandle_t handle, unsigned a_form, unsigned b_form, int m, int n,
                                    int k, const void *alpha, const void *a, unsigned a_type, int a_stride,
                                    long long a_step, const void *b, unsigned b_type, int b_stride,
                                    long long b_step, const void *beta, void *c, unsigned c_type,
                                    int c_stride, long long c_step, int batch, unsigned arithmetic,
                                    int algorithm) {
    if (a_stride < (a_form ? k : m) || b_stride < (b_form ? n : k) || c_stride < m) return INVALID_VALUE;
    product p = { { a, a_stride, a_step, a_form },
                  { b, b_stride, b_step, b_form },
                  { c, c_stride, c_step },
                  m,
                  n,
                  k,
                  batch,
                  *(const float *)alpha,
                  *(const float *)beta };
    return setting("STAND_IN_MULTIPLIES", 1) ? enqueue(handle->stream, (command){ .product = p }) : 0;
}

unsigned cublasGemmEx(cublasHandle_t handle, unsigned a_form, unsigned b_form, int m, int n, int k,
                      const void *alpha, const void *a, unsigned a_type, int a_stride, const void *b,
                      unsigned b_type, int b_stride, const void *beta, void *c, unsigned c_type, int c_stride,
                      unsigned arithmetic, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, a_type, a_stride, 0, b,
                                      b_type, b_stride, 0, beta, c, c_type, c_stride, 0, 1, arithmetic,
                                      algorithm);
}
