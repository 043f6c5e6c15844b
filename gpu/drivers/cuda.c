#include <pthread.h>
#include <stdio.h>

#include "gpu/drivers/cuda_api.h"
#include "gpu/drivers/driver.h"
#include "libgguf/support/shared_library.h"
#include "libgguf/support/str.h"

#define OPTIONS "-default-device", "--fmad=false", "--std=c++17", "-w"
#define TOOLKIT "/usr/local/cuda/lib64/"

enum { CUDA_CONSTANTS(GPU_API_CONSTANT) };
enum { CUBLAS_CONSTANTS(GPU_API_CONSTANT) };
enum { OLDEST_CUDA = 11, NEWEST_CUDA = 13 };

static struct {
    CUDA_FUNCTIONS(GPU_API_POINTER)
    NVRTC_FUNCTIONS(GPU_API_POINTER)
    CUBLAS_FUNCTIONS(GPU_API_POINTER)
    bool has_driver;
    int major;           /* The newest CUDA that both the driver and this file know. */
    const char *missing; /* A library of the toolkit. */
} api;

static void load_driver(void) {
    static const gguf_symbol symbols[] = { CUDA_FUNCTIONS(GPU_API_SYMBOL){ NULL } };
    api.has_driver = gguf_library_load((const char *const[]){ "libcuda.so.1", NULL }, symbols);
}

/* A driver runs what its own major version of CUDA made, or an older one. */
static bool load_newest(const char *name, const char *ending_in_11, const gguf_symbol *symbols) {
    for (int major = api.major; major >= OLDEST_CUDA; major--) {
        char path[96];
        snprintf(path, sizeof path, TOOLKIT "%s.so.%d%s", name, major, major == 11 ? ending_in_11 : "");
        if (gguf_library_load((const char *const[]){ gguf_base_name(path), path, NULL }, symbols))
            return true;
    }
    api.missing = name;
    return false;
}

/* NVRTC asks the loader for this by name, and the loader may not know the toolkit's folder. */
static void load_builtins(void) {
    int major = 0, minor = 0;
    char path[96];
    api.nvrtcVersion(&major, &minor);
    snprintf(path, sizeof path, TOOLKIT "libnvrtc-builtins.so.%d.%d", major, minor);
    gguf_library_load((const char *const[]){ gguf_base_name(path), path, NULL }, &(gguf_symbol){ NULL });
}

static void load_toolkit(void) {
    static const gguf_symbol nvrtc[] = { NVRTC_FUNCTIONS(GPU_API_SYMBOL){ NULL } };
    static const gguf_symbol cublas[] = { CUBLAS_FUNCTIONS(GPU_API_SYMBOL){ NULL } };
    int version = 0;
    api.cuDriverGetVersion(&version);
    api.major = GGUF_MIN(version / 1000, NEWEST_CUDA);
    if (load_newest("libnvrtc", ".2", nvrtc) && load_newest("libcublas", "", cublas)) load_builtins();
}

typedef struct {
    gpu_driver table;
    int device;
    CUcontext context;
    CUstream streams[GPU_QUEUE_COUNT];
    cublasHandle_t cublas;
    char architecture[40];
} cuda;

/* Each thread has its own current context. */
static cuda *enter(gpu_driver *d) {
    api.cuCtxSetCurrent(((cuda *)d)->context);
    return (cuda *)d;
}

static const char *text_of(unsigned status) {
    const char *text = NULL;
    return api.cuGetErrorString(status, &text) || !text ? "unknown error" : text;
}

static bool check(gpu_driver *d, unsigned status, const char *action) {
    if (status == CUDA_ERROR_OUT_OF_MEMORY)
        return gguf_fail(&d->error, GGUF_ERR_MEMORY,
                         "the GPU has too little memory to %s; " GPU_MEMORY_REMEDY, action);
    return !status ||
           gguf_fail(&d->error, GGUF_ERR_IO, "the GPU failed to %s (CUDA error %u: %s); " GPU_FAULT_REMEDY,
                     action, status, text_of(status));
}

static bool check_cublas(gpu_driver *d, unsigned status, const char *action) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) return check(d, CUDA_ERROR_OUT_OF_MEMORY, action);
    return !status || gguf_fail(&d->error, GGUF_ERR_IO,
                                "the GPU failed to %s (cuBLAS error %u); " GPU_FAULT_REMEDY, action, status);
}

static bool allocate(gpu_driver *d, uint64_t bytes, gpu_address *block) {
    CUdeviceptr address = 0;
    enter(d);
    unsigned status = api.cuMemAlloc_v2(&address, (size_t)bytes);
    block->cuda = address;
    return check(d, status, "allocate memory");
}

static void free_block(gpu_driver *d, gpu_address block) {
    enter(d);
    api.cuMemFree_v2(block.cuda);
}

static uint64_t available(gpu_driver *d) {
    size_t unused, all;
    enter(d);
    return api.cuMemGetInfo_v2(&unused, &all) ? UINT64_MAX : unused;
}

static bool pin(gpu_driver *d, size_t bytes, gpu_pinned *pinned) {
    enter(d);
    return check(d, api.cuMemAllocHost_v2(&pinned->bytes, bytes), "pin memory");
}

static void unpin(gpu_driver *d, gpu_pinned pinned) {
    enter(d);
    api.cuMemFreeHost(pinned.bytes);
}

static unsigned copy_rectangle(CUstream stream, const gpu_span *span, const void *pinned, bool sends) {
    cuda_copy_side host = { .memory_type = CU_MEMORYTYPE_HOST, .host = pinned, .pitch = span->width };
    cuda_copy_side device = { .memory_type = CU_MEMORYTYPE_DEVICE,
                              .device = span->block.cuda + span->offset,
                              .pitch = span->pitch };
    cuda_copy copy = { sends ? host : device, sends ? device : host, span->width, span->rows };
    return api.cuMemcpy2DAsync_v2((const void *)&copy, stream);
}

static bool send(gpu_driver *d, gpu_queue queue, const gpu_span *to, const void *pinned) {
    CUstream stream = enter(d)->streams[queue];
    unsigned status = to->rows == 1
                          ? api.cuMemcpyHtoDAsync_v2(to->block.cuda + to->offset, pinned, to->width, stream)
                          : copy_rectangle(stream, to, pinned, true);
    return check(d, status, "take data");
}

static bool receive(gpu_driver *d, void *pinned, const gpu_span *from) {
    CUstream stream = enter(d)->streams[GPU_WORK_QUEUE];
    unsigned status = from->rows == 1 ? api.cuMemcpyDtoHAsync_v2(pinned, from->block.cuda + from->offset,
                                                                 from->width, stream)
                                      : copy_rectangle(stream, from, pinned, false);
    return check(d, status, "return data");
}

/* A stream that already waits for the event keeps to its old place. */
static bool record(gpu_driver *d, gpu_queue queue, gpu_event **event) {
    CUstream stream = enter(d)->streams[queue];
    CUevent own = (CUevent)*event;
    if (!own && !check(d, api.cuEventCreate(&own, CU_EVENT_DISABLE_TIMING), "queue work")) return false;
    *event = (gpu_event *)own;
    return check(d, api.cuEventRecord(own, stream), "queue work");
}

static bool queue_wait(gpu_driver *d, gpu_queue queue, gpu_event *event) {
    return check(d, api.cuStreamWaitEvent(enter(d)->streams[queue], (CUevent)event, 0), "queue work");
}

static bool host_wait(gpu_driver *d, gpu_event *event) {
    enter(d);
    return check(d, api.cuEventSynchronize((CUevent)event), "finish its work");
}

static void free_event(gpu_driver *d, gpu_event *event) {
    enter(d);
    api.cuEventDestroy_v2((CUevent)event);
}

static bool drain(gpu_driver *d, gpu_queue queue) {
    return check(d, api.cuStreamSynchronize(enter(d)->streams[queue]), "finish its work");
}

static gpu_program *load(gpu_driver *d, const void *binary, size_t size) {
    CUmodule module;
    (void)size;
    enter(d);
    return check(d, api.cuModuleLoadData(&module, binary), "load kernels") ? (gpu_program *)module : NULL;
}

/* Appends the log or the cubin. */
static void append_result(nvrtcProgram program, unsigned (*measure)(nvrtcProgram, size_t *),
                          unsigned (*get)(nvrtcProgram, char *), gguf_buffer *out) {
    size_t size = 0;
    char *bytes = measure(program, &size) || !size ? NULL : malloc(size);
    if (bytes && !get(program, bytes)) gguf_buffer_append(out, bytes, size);
    free(bytes);
}

/* To a cubin, since a driver refuses PTX from an NVRTC that is newer than itself. */
static gpu_program *compile(gpu_driver *d, const char *source, gguf_buffer *binary) {
    const char *options[] = { ((cuda *)d)->architecture, OPTIONS };
    nvrtcProgram program = NULL;
    gguf_buffer log = { 0 };
    unsigned status = api.nvrtcCreateProgram(&program, source, "dialect.cl", 0, NULL, NULL);
    if (!status) {
        status = api.nvrtcCompileProgram(program, GGUF_COUNT_OF(options), options);
        if (status)
            append_result(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog, &log);
        else
            append_result(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN, binary);
        api.nvrtcDestroyProgram(&program);
    }
    if (!binary->size)
        gguf_error_set(&d->error, GGUF_ERR_UNSUPPORTED, "%s",
                       log.size > 1 ? log.data : api.nvrtcGetErrorString(status));
    gguf_buffer_free(&log);
    return binary->size ? load(d, binary->data, binary->size) : NULL;
}

static void free_program(gpu_driver *d, gpu_program *program) {
    enter(d);
    api.cuModuleUnload((CUmodule)program);
}

static gpu_kernel *find_kernel(gpu_driver *d, gpu_program *program, const char *name) {
    CUfunction function;
    enter(d);
    return check(d, api.cuModuleGetFunction(&function, (CUmodule)program, name), "find a kernel")
               ? (gpu_kernel *)function
               : NULL;
}

/* It goes with its module. */
static void free_kernel(gpu_driver *d, gpu_kernel *kernel) { (void)d, (void)kernel; }

static bool launch(gpu_driver *d, gpu_kernel *kernel, size_t groups, size_t threads,
                   const gpu_parameter *parameters, size_t count) {
    void *values[GPU_MOST_PARAMETERS];
    for (size_t i = 0; i < count; i++) values[i] = (void *)parameters[i].value;
    CUstream stream = enter(d)->streams[GPU_WORK_QUEUE];
    return check(d,
                 api.cuLaunchKernel((CUfunction)kernel, (unsigned)groups, 1, 1, (unsigned)threads, 1, 1, 0,
                                    stream, values, NULL),
                 "launch a kernel");
}

static unsigned transposition(const gpu_matrix *x) { return x->is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

static void *start_of(const gpu_matrix *x) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)(uintptr_t)(x->block.cuda + x->offset * sizeof(float));
}

#define MATRIX(x) start_of(&(x)), CUDA_R_32F, (int)(x).stride
#define MATRICES(x) MATRIX(x), (long long)(x).step

/* cuBLAS goes by columns, so it is asked for out^T = b^T a^T. On one stream it repeats its results exactly.
 */
static bool multiply(gpu_driver *d, const gpu_gemm *g) {
    cublasHandle_t cublas = enter(d)->cublas;
    unsigned a = transposition(&g->a), b = transposition(&g->b);
    unsigned arithmetic = g->is_rough ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    int m = (int)g->m, n = (int)g->n, k = (int)g->k;
    unsigned status = g->batch == 1
                          ? api.cublasGemmEx(cublas, b, a, n, m, k, &g->alpha, MATRIX(g->b), MATRIX(g->a),
                                             &g->beta, MATRIX(g->out), arithmetic, CUBLAS_GEMM_DEFAULT)
                          : api.cublasGemmStridedBatchedEx(cublas, b, a, n, m, k, &g->alpha, MATRICES(g->b),
                                                           MATRICES(g->a), &g->beta, MATRICES(g->out),
                                                           (int)g->batch, arithmetic, CUBLAS_GEMM_DEFAULT);
    return check_cublas(d, status, "multiply");
}

static void close_device(gpu_driver *d) {
    cuda *c = enter(d);
    if (c->cublas) api.cublasDestroy_v2(c->cublas);
    for (size_t i = 0; i < GPU_QUEUE_COUNT; i++)
        if (c->streams[i]) api.cuStreamDestroy_v2(c->streams[i]);
    if (c->context) api.cuDevicePrimaryCtxRelease_v2(c->device);
    free(c);
}

size_t gpu_cuda_list(gpu_info found[GPU_MOST_LISTED], gguf_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (!api.has_driver)
        return gguf_fail(
            err, GGUF_ERR_UNSUPPORTED,
            "cannot load libcuda.so.1; install NVIDIA's driver for CUDA %d or later, or use --device cpu",
            OLDEST_CUDA);
    int count = 0;
    unsigned status = api.cuInit(0);
    if (!status) status = api.cuDeviceGetCount(&count);
    count = GGUF_MIN(count, GPU_MOST_LISTED);
    for (int i = 0; i < count && !status; i++) {
        int device;
        size_t bytes = 0;
        found[i] = (gpu_info){ GPU_CUDA, (unsigned)i };
        status = api.cuDeviceGet(&device, i);
        if (!status) status = api.cuDeviceGetName(found[i].name, sizeof found[i].name - 1, device);
        if (!status) status = api.cuDeviceTotalMem_v2(&bytes, device);
        found[i].bytes = bytes;
    }
    if (count && !status) return (size_t)count;
    return gguf_fail(
        err, GGUF_ERR_UNSUPPORTED,
        "CUDA finds no device (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu",
        status ? text_of(status) : "none is visible");
}

/* A cubin also runs on later cards of the same major version, so an NVRTC that is older than the card may do.
 */
static bool choose_architecture(cuda *c) {
    int major = 0, minor = 0, version[2] = { 0 }, known[256], count = 0, best = 0;
    api.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, c->device);
    api.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, c->device);
    api.nvrtcVersion(&version[0], &version[1]);
    if (api.nvrtcGetNumSupportedArchs(&count) || count > (int)GGUF_COUNT_OF(known) ||
        api.nvrtcGetSupportedArchs(known))
        count = 0;
    for (int i = 0; i < count; i++)
        if (known[i] / 10 == major && known[i] % 10 <= minor) best = GGUF_MAX(best, known[i]);
    if (!best)
        return gguf_fail(&c->table.error, GGUF_ERR_UNSUPPORTED,
                         "NVRTC %d.%d cannot compile for this GPU, of compute capability %d.%d; install a "
                         "CUDA toolkit that can, or use --device cpu",
                         version[0], version[1], major, minor);
    snprintf(c->architecture, sizeof c->architecture, "--gpu-architecture=sm_%d", best);
    snprintf(c->table.compiler, sizeof c->table.compiler, "NVRTC %d.%d %s %s %s %s %s", version[0],
             version[1], c->architecture, OPTIONS);
    return true;
}

static bool start(cuda *c, unsigned index) {
    gpu_driver *d = &c->table;
    if (!check(d, api.cuDeviceGet(&c->device, (int)index), "start") || !choose_architecture(c) ||
        !check(d, api.cuDevicePrimaryCtxRetain(&c->context, c->device), "start"))
        return false;
    enter(d);
    for (size_t i = 0; i < GPU_QUEUE_COUNT; i++)
        if (!check(d, api.cuStreamCreate(&c->streams[i], CU_STREAM_NON_BLOCKING), "start")) return false;
    return check_cublas(d, api.cublasCreate_v2(&c->cublas), "start cuBLAS") &&
           check_cublas(d, api.cublasSetStream_v2(c->cublas, c->streams[GPU_WORK_QUEUE]), "start cuBLAS");
}

gpu_driver *gpu_cuda_open(unsigned index, gguf_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_toolkit);
    if (api.missing) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "cannot load %s.so.%d or an older one; install the CUDA %d toolkit in "
                       "/usr/local/cuda, add its folder to LD_LIBRARY_PATH, or use --device cpu",
                       api.missing, api.major, api.major);
        return NULL;
    }
    cuda *c = gguf_alloc(1, sizeof *c, err);
    if (!c) return NULL;
    c->table = (gpu_driver){ .largest_block = UINT64_MAX,
                             .allocate = allocate,
                             .free = free_block,
                             .available = available,
                             .pin = pin,
                             .unpin = unpin,
                             .send = send,
                             .receive = receive,
                             .record = record,
                             .queue_wait = queue_wait,
                             .host_wait = host_wait,
                             .free_event = free_event,
                             .drain = drain,
                             .compile = compile,
                             .load = load,
                             .free_program = free_program,
                             .find_kernel = find_kernel,
                             .free_kernel = free_kernel,
                             .launch = launch,
                             .multiply = multiply,
                             .close = close_device };
    if (start(c, index)) return &c->table;
    *err = c->table.error;
    close_device(&c->table);
    return NULL;
}
