#include <pthread.h>
#include <stdio.h>

#include "gpu/drivers/driver.h"
#include "gpu/drivers/opencl_api.h"
#include "libgguf/support/shared_library.h"
#include "libgguf/support/str.h"

enum { OPENCL_CONSTANTS(GPU_API_CONSTANT) };

static struct {
    OPENCL_FUNCTIONS(GPU_API_POINTER)
    CLBLAST_FUNCTIONS(GPU_API_POINTER)
    bool has_opencl, has_clblast;
} api;

static void load_opencl(void) {
    static const gguf_symbol symbols[] = { OPENCL_FUNCTIONS(GPU_API_SYMBOL){ NULL } };
    static const char *const files[] = { "libOpenCL.so.1",
                                         "/System/Library/Frameworks/OpenCL.framework/OpenCL", NULL };
    api.has_opencl = gguf_library_load(files, symbols);
}

static void load_clblast(void) {
    static const gguf_symbol symbols[] = { CLBLAST_FUNCTIONS(GPU_API_SYMBOL){ NULL } };
    static const char *const files[] = { "libclblast.so.1", "libclblast.1.dylib", NULL };
    api.has_clblast = gguf_library_load(files, symbols);
}

typedef struct {
    gpu_driver table;
    cl_device_id device;
    cl_context context;
    cl_command_queue queues[GPU_QUEUE_COUNT];
    const char *options;
} opencl;

static opencl *opencl_of(gpu_driver *d) { return (opencl *)d; }
static cl_command_queue queue_of(gpu_driver *d, gpu_queue queue) { return opencl_of(d)->queues[queue]; }

static bool check(gpu_driver *d, int status, const char *action) {
    if (status == CL_OUT_OF_HOST_MEMORY) return gguf_fail_memory(&d->error);
    /* Most drivers find memory for a block only when it is first used. */
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return gguf_fail(&d->error, GGUF_ERR_MEMORY,
                         "the GPU has too little memory to %s; " GPU_MEMORY_REMEDY, action);
    return !status || gguf_fail(&d->error, GGUF_ERR_IO,
                                "the GPU failed to %s (OpenCL error %d); " GPU_FAULT_REMEDY, action, status);
}

static bool allocate(gpu_driver *d, uint64_t bytes, gpu_address *block) {
    int status;
    block->opencl =
        api.clCreateBuffer(opencl_of(d)->context, CL_MEM_READ_WRITE, (size_t)bytes, NULL, &status);
    return check(d, status, "allocate memory");
}

static void free_block(gpu_driver *d, gpu_address block) {
    (void)d;
    api.clReleaseMemObject(block.opencl);
}

static uint64_t available(gpu_driver *d) {
    (void)d;
    return UINT64_MAX;
}

/* Drivers pin a buffer of theirs that stays mapped, and know its address when it is copied from. */
static bool pin(gpu_driver *d, size_t bytes, gpu_pinned *pinned) {
    int status;
    cl_mem buffer = api.clCreateBuffer(opencl_of(d)->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                       bytes, NULL, &status);
    if (!check(d, status, "pin memory")) return false;
    void *mapped = api.clEnqueueMapBuffer(queue_of(d, GPU_COPY_QUEUE), buffer, true,
                                          CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &status);
    if (status)
        api.clReleaseMemObject(buffer);
    else
        *pinned = (gpu_pinned){ mapped, buffer };
    return check(d, status, "pin memory");
}

static void unpin(gpu_driver *d, gpu_pinned pinned) {
    api.clEnqueueUnmapMemObject(queue_of(d, GPU_COPY_QUEUE), pinned.handle, pinned.bytes, 0, NULL, NULL);
    api.clFinish(queue_of(d, GPU_COPY_QUEUE));
    api.clReleaseMemObject(pinned.handle);
}

#define RECTANGLE(span)                                                                                      \
    (size_t[]){ (span)->offset % (span)->pitch, (span)->offset / (span)->pitch, 0 }, (size_t[]){ 0, 0, 0 },  \
        (size_t[]){ (span)->width, (span)->rows, 1 }, (span)->pitch, 0, (span)->width, 0

static bool send(gpu_driver *d, gpu_queue queue, const gpu_span *to, const void *pinned) {
    cl_command_queue q = queue_of(d, queue);
    int status = to->rows == 1 ? api.clEnqueueWriteBuffer(q, to->block.opencl, false, to->offset, to->width,
                                                          pinned, 0, NULL, NULL)
                               : api.clEnqueueWriteBufferRect(q, to->block.opencl, false, RECTANGLE(to),
                                                              pinned, 0, NULL, NULL);
    return check(d, status, "take data");
}

static bool receive(gpu_driver *d, void *pinned, const gpu_span *from) {
    cl_command_queue q = queue_of(d, GPU_WORK_QUEUE);
    int status = from->rows == 1 ? api.clEnqueueReadBuffer(q, from->block.opencl, false, from->offset,
                                                           from->width, pinned, 0, NULL, NULL)
                                 : api.clEnqueueReadBufferRect(q, from->block.opencl, false, RECTANGLE(from),
                                                               pinned, 0, NULL, NULL);
    return check(d, status, "return data");
}

static void free_event(gpu_driver *d, gpu_event *event) {
    (void)d;
    api.clReleaseEvent((cl_event)event);
}

/* Another queue may only wait for an event that has been flushed. */
static bool record(gpu_driver *d, gpu_queue queue, gpu_event **event) {
    cl_event marker;
    if (!check(d, api.clEnqueueMarkerWithWaitList(queue_of(d, queue), 0, NULL, &marker), "queue work"))
        return false;
    if (*event) free_event(d, *event);
    *event = (gpu_event *)marker;
    return check(d, api.clFlush(queue_of(d, queue)), "start work");
}

static bool queue_wait(gpu_driver *d, gpu_queue queue, gpu_event *event) {
    return check(
        d, api.clEnqueueBarrierWithWaitList(queue_of(d, queue), 1, &(cl_event){ (cl_event)event }, NULL),
        "queue work");
}

static bool host_wait(gpu_driver *d, gpu_event *event) {
    return check(d, api.clWaitForEvents(1, &(cl_event){ (cl_event)event }), "finish its work");
}

static bool drain(gpu_driver *d, gpu_queue queue) {
    return check(d, api.clFinish(queue_of(d, queue)), "finish its work");
}

static void explain_build(opencl *cl, cl_program program) {
    size_t size = 0;
    api.clGetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = gguf_alloc(size + 1, 1, &cl->table.error);
    if (!log) return;
    api.clGetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    gguf_error_set(&cl->table.error, GGUF_ERR_UNSUPPORTED, "%s", log);
    free(log);
}

/* `status` is that of the program's creation. */
static gpu_program *build(opencl *cl, cl_program program, int status) {
    if (!status) status = api.clBuildProgram(program, 1, &cl->device, cl->options, NULL, NULL);
    if (check(&cl->table, status, "build a program")) return (gpu_program *)program;
    if (status == CL_BUILD_PROGRAM_FAILURE) explain_build(cl, program);
    if (program) api.clReleaseProgram(program);
    return NULL;
}

static void append_binary(cl_program program, gguf_buffer *binary) {
    size_t size = 0;
    api.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    void *bytes = size ? malloc(size) : NULL;
    if (bytes && !api.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL))
        gguf_buffer_append(binary, bytes, size);
    free(bytes);
}

static gpu_program *compile(gpu_driver *d, const char *source, gguf_buffer *binary) {
    int status;
    cl_program created = api.clCreateProgramWithSource(opencl_of(d)->context, 1, &source, NULL, &status);
    gpu_program *program = build(opencl_of(d), created, status);
    /* PoCL would compile every kernel a second time for a binary, and it has a cache of its own. */
    if (program && !strstr(d->compiler, "PoCL")) append_binary(created, binary);
    return program;
}

static gpu_program *load(gpu_driver *d, const void *binary, size_t size) {
    opencl *cl = opencl_of(d);
    int status;
    cl_program created = api.clCreateProgramWithBinary(cl->context, 1, &cl->device, &size,
                                                       &(const unsigned char *){ binary }, NULL, &status);
    return build(cl, created, status);
}

static void free_program(gpu_driver *d, gpu_program *program) {
    (void)d;
    api.clReleaseProgram((cl_program)program);
}

static gpu_kernel *find_kernel(gpu_driver *d, gpu_program *program, const char *name) {
    int status;
    cl_kernel kernel = api.clCreateKernel((cl_program)program, name, &status);
    return check(d, status, "find a kernel") ? (gpu_kernel *)kernel : NULL;
}

static void free_kernel(gpu_driver *d, gpu_kernel *kernel) {
    (void)d;
    api.clReleaseKernel((cl_kernel)kernel);
}

static bool launch(gpu_driver *d, gpu_kernel *kernel, size_t groups, size_t threads,
                   const gpu_parameter *parameters, size_t count) {
    for (uint32_t i = 0; i < count; i++) {
        size_t size = parameters[i].size ? parameters[i].size : sizeof(void *);
        if (!check(d, api.clSetKernelArg((cl_kernel)kernel, i, size, parameters[i].value),
                   "take a kernel's argument"))
            return false;
    }
    size_t all = groups * threads;
    return check(d,
                 api.clEnqueueNDRangeKernel(queue_of(d, GPU_WORK_QUEUE), (cl_kernel)kernel, 1, NULL, &all,
                                            &threads, 0, NULL, NULL),
                 "launch a kernel");
}

static unsigned transposition(const gpu_matrix *x) {
    return x->is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

#define MATRIX(x, i) (x).block.opencl, (x).offset + (i) * (x).step, (x).stride

/* CLBlast would compile all its kernels a second time for its batched routine. */
static bool multiply(gpu_driver *d, const gpu_gemm *g) {
    int status = 0;
    for (size_t i = 0; i < g->batch && !status; i++)
        status = api.CLBlastSgemm(CLBlastLayoutRowMajor, transposition(&g->a), transposition(&g->b), g->m,
                                  g->n, g->k, g->alpha, MATRIX(g->a, i), MATRIX(g->b, i), g->beta,
                                  MATRIX(g->out, i), &opencl_of(d)->queues[GPU_WORK_QUEUE], NULL);
    return check(d, status, "multiply with CLBlast");
}

static void close_device(gpu_driver *d) {
    opencl *cl = opencl_of(d);
    for (size_t i = 0; i < GPU_QUEUE_COUNT; i++)
        if (cl->queues[i]) api.clReleaseCommandQueue(cl->queues[i]);
    if (cl->context) api.clReleaseContext(cl->context);
    free(cl);
}

/* GPUs come first, so that device 0 is one if there is any. */
static size_t find_devices(cl_device_id devices[GPU_MOST_LISTED]) {
    static const uint64_t types[] = { CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU };
    cl_platform_id platforms[16];
    uint32_t platform_count = 0, count = 0;
    if (api.clGetPlatformIDs(GGUF_COUNT_OF(platforms), platforms, &platform_count)) return 0;
    for (size_t t = 0; t < GGUF_COUNT_OF(types); t++)
        for (size_t p = 0; p < GGUF_MIN(platform_count, GGUF_COUNT_OF(platforms)); p++) {
            uint32_t more, left = GPU_MOST_LISTED - count;
            if (left && !api.clGetDeviceIDs(platforms[p], types[t], left, devices + count, &more))
                count += GGUF_MIN(more, left);
        }
    return count;
}

static uint64_t number_of(cl_device_id device, uint32_t property) {
    uint64_t number = 0;
    api.clGetDeviceInfo(device, property, sizeof number, &number, NULL);
    return number;
}

typedef struct {
    char text[256];
} property_text;

static property_text text_of(cl_device_id device, uint32_t property) {
    property_text result = { "" };
    api.clGetDeviceInfo(device, property, sizeof result.text - 1, result.text, NULL);
    return result;
}

size_t gpu_opencl_list(gpu_info found[GPU_MOST_LISTED], gguf_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_opencl);
    if (!api.has_opencl)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "cannot load libOpenCL.so.1; install it (Debian's ocl-icd-libopencl1) and the GPU's "
                         "OpenCL driver, or use --device cpu");
    cl_device_id devices[GPU_MOST_LISTED];
    size_t count = find_devices(devices);
    if (!count)
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "OpenCL finds no device; install the GPU's OpenCL driver, or use --device cpu");
    for (unsigned i = 0; i < count; i++) {
        found[i] = (gpu_info){ GPU_OPENCL, i, .bytes = number_of(devices[i], CL_DEVICE_GLOBAL_MEM_SIZE),
                               .is_cpu = number_of(devices[i], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU };
        snprintf(found[i].name, sizeof found[i].name, "%.127s", text_of(devices[i], CL_DEVICE_NAME).text);
    }
    return count;
}

static bool start(opencl *cl) {
    gpu_driver *d = &cl->table;
    bool can_round = number_of(cl->device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    /* Some drivers print warnings. */
    cl->options = can_round ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    snprintf(d->compiler, sizeof d->compiler, "%s, %s, %s, %s", text_of(cl->device, CL_DEVICE_NAME).text,
             text_of(cl->device, CL_DEVICE_VERSION).text, text_of(cl->device, CL_DRIVER_VERSION).text,
             cl->options);
    /* CLBlast indexes floats by an int. */
    d->largest_block =
        GGUF_MIN(number_of(cl->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), (uint64_t)INT32_MAX * sizeof(float));
    int status;
    cl->context = api.clCreateContext(NULL, 1, &cl->device, NULL, NULL, &status);
    for (size_t i = 0; i < GPU_QUEUE_COUNT && !status; i++)
        cl->queues[i] = api.clCreateCommandQueue(cl->context, cl->device, 0, &status);
    return check(d, status, "start");
}

gpu_driver *gpu_opencl_open(unsigned index, gguf_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_clblast);
    if (!api.has_clblast) {
        gguf_error_set(
            err, GGUF_ERR_UNSUPPORTED,
            "cannot load libclblast.so.1; install CLBlast (Debian's libclblast1), or use --device cpu");
        return NULL;
    }
    opencl *cl = gguf_alloc(1, sizeof *cl, err);
    if (!cl) return NULL;
    cl->table = (gpu_driver){ .allocate = allocate,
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
    cl_device_id devices[GPU_MOST_LISTED] = { 0 };
    find_devices(devices);
    cl->device = devices[index];
    if (start(cl)) return &cl->table;
    *err = cl->table.error;
    close_device(&cl->table);
    return NULL;
}
