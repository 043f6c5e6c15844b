/* A library to preload into a program that uses OpenCL. It brings about the fault that GPU_FAULT names:
 *
 *   lost:N    from the Nth launch on, launches and waits fail
 *   full:N    the Nth launch and those after it find no memory, as on a driver that allocates late
 *   wrong:K   the kernel K does nothing
 *   compile   no source compiles
 *   nameless  PoCL does not tell its name, and so is treated as any other driver
 *   missing:L no library whose name has L in it can be loaded
 *
 * Launches are counted from 1, CLBlast's too. If GPU_LAUNCHES names a file, their number is written there. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/drivers/opencl_api.h"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);
#define CONSTANT(name, value) name = (value),
OPENCL_FUNCTIONS(DECLARE)

enum { OPENCL_CONSTANTS(CONSTANT) CL_OUT_OF_RESOURCES = -5, CL_KERNEL_FUNCTION_NAME = 0x1190 };

static void *opencl;
static unsigned long launches;

/* What follows the fault's name, or NULL. */
static const char *fault(const char *name) {
    const char *setting = getenv("GPU_FAULT");
    return setting && strncmp(setting, name, strlen(name)) == 0 ? setting + strlen(name) : NULL;
}

static bool has_begun(const char *name) { return fault(name) && launches >= strtoul(fault(name), NULL, 10); }

#define NEXT(name, library) (__extension__(__typeof__(name) *) dlsym(library, #name))
#define REAL(name) NEXT(name, opencl)

/* For OpenCL it gives the whole program's handle, in which the functions below come first. */
void *dlopen(const char *file, int mode) {
    if (file && fault("missing:") && strstr(file, fault("missing:"))) return NULL;
    if (file && strcmp(file, "libOpenCL.so.1") == 0 &&
        (opencl = NEXT(dlopen, RTLD_NEXT)(file, mode | RTLD_GLOBAL)))
        file = NULL;
    return NEXT(dlopen, RTLD_NEXT)(file, mode);
}

int clGetKernelInfo(cl_kernel kernel, uint32_t property, size_t size, void *value, size_t *used);

int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, uint32_t dimensions,
                           const size_t *offset, const size_t *all, const size_t *threads, uint32_t count,
                           const cl_event *events, cl_event *event) {
    char name[128] = "";
    launches++;
    if (has_begun("lost:")) return CL_OUT_OF_RESOURCES;
    if (has_begun("full:")) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    REAL(clGetKernelInfo)(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    if (fault("wrong:") && strcmp(fault("wrong:"), name) == 0) return 0;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, all, threads, count, events,
                                        event);
}

int clGetDeviceInfo(cl_device_id device, uint32_t property, size_t size, void *value, size_t *used) {
    int status = REAL(clGetDeviceInfo)(device, property, size, value, used);
    char *name =
        !status && value && property == CL_DEVICE_VERSION && fault("nameless") ? strstr(value, "PoCL") : NULL;
    if (name) *name = 0;
    return status;
}

int clFinish(cl_command_queue queue) {
    int status = REAL(clFinish)(queue);
    return has_begun("lost:") ? CL_OUT_OF_RESOURCES : status;
}

int clWaitForEvents(uint32_t count, const cl_event *events) {
    int status = REAL(clWaitForEvents)(count, events);
    return has_begun("lost:") ? CL_OUT_OF_RESOURCES : status;
}

cl_program clCreateProgramWithSource(cl_context context, uint32_t count, const char **texts,
                                     const size_t *sizes, int *status) {
    if (!fault("compile")) return REAL(clCreateProgramWithSource)(context, count, texts, sizes, status);
    return REAL(clCreateProgramWithSource)(context, 1, &(const char *){ "#error a broken compiler\n" }, NULL,
                                           status);
}

__attribute__((destructor)) static void report(void) {
    FILE *file = getenv("GPU_LAUNCHES") ? fopen(getenv("GPU_LAUNCHES"), "w") : NULL;
    if (file) fprintf(file, "%lu\n", launches), fclose(file);
}
