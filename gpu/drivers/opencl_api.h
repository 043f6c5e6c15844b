/* What is used of OpenCL 1.2 and CLBlast, so that the build needs neither. A test compares it with their
 * headers. */
#ifndef GPU_DRIVERS_OPENCL_API_H
#define GPU_DRIVERS_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* clang-format off */
#define OPENCL_CONSTANTS(X) \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
    X(CL_OUT_OF_HOST_MEMORY, -6) \
    X(CL_BUILD_PROGRAM_FAILURE, -11) \
    X(CL_DEVICE_TYPE_CPU, 2) \
    X(CL_DEVICE_TYPE_GPU, 4) \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8) \
    X(CL_DEVICE_TYPE, 0x1000) \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B) \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
    X(CL_DEVICE_NAME, 0x102B) \
    X(CL_DRIVER_VERSION, 0x102D) \
    X(CL_DEVICE_VERSION, 0x102F) \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
    X(CL_MEM_READ_WRITE, 1) \
    X(CL_MEM_ALLOC_HOST_PTR, 16) \
    X(CL_MAP_READ, 1) \
    X(CL_MAP_WRITE, 2) \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165) \
    X(CL_PROGRAM_BINARIES, 0x1166) \
    X(CL_PROGRAM_BUILD_LOG, 0x1183) \
    X(CLBlastLayoutRowMajor, 101) \
    X(CLBlastTransposeNo, 111) \
    X(CLBlastTransposeYes, 112)

#define OPENCL_EVENTS uint32_t, const cl_event *, cl_event *
#define OPENCL_RECTANGLE const size_t *, const size_t *, const size_t *, size_t, size_t, size_t, size_t

#define OPENCL_FUNCTIONS(X) \
    X(int, clGetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *) \
    X(int, clGetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *) \
    X(int, clGetDeviceInfo, cl_device_id, uint32_t, size_t, void *, size_t *) \
    X(cl_context, clCreateContext, const intptr_t *, uint32_t, const cl_device_id *, \
      void (*)(const char *, const void *, size_t, void *), void *, int *) \
    X(int, clReleaseContext, cl_context) \
    X(cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, uint64_t, int *) \
    X(int, clReleaseCommandQueue, cl_command_queue) \
    X(int, clFlush, cl_command_queue) \
    X(int, clFinish, cl_command_queue) \
    X(cl_mem, clCreateBuffer, cl_context, uint64_t, size_t, void *, int *) \
    X(int, clReleaseMemObject, cl_mem) \
    X(void *, clEnqueueMapBuffer, cl_command_queue, cl_mem, uint32_t, uint64_t, size_t, size_t, OPENCL_EVENTS, \
      int *) \
    X(int, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, OPENCL_EVENTS) \
    X(int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, const void *, OPENCL_EVENTS) \
    X(int, clEnqueueReadBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *, OPENCL_EVENTS) \
    X(int, clEnqueueWriteBufferRect, cl_command_queue, cl_mem, uint32_t, OPENCL_RECTANGLE, const void *, \
      OPENCL_EVENTS) \
    X(int, clEnqueueReadBufferRect, cl_command_queue, cl_mem, uint32_t, OPENCL_RECTANGLE, void *, OPENCL_EVENTS) \
    X(int, clEnqueueMarkerWithWaitList, cl_command_queue, OPENCL_EVENTS) \
    X(int, clEnqueueBarrierWithWaitList, cl_command_queue, OPENCL_EVENTS) \
    X(int, clWaitForEvents, uint32_t, const cl_event *) \
    X(int, clReleaseEvent, cl_event) \
    X(cl_program, clCreateProgramWithSource, cl_context, uint32_t, const char **, const size_t *, int *) \
    X(cl_program, clCreateProgramWithBinary, cl_context, uint32_t, const cl_device_id *, const size_t *, \
      const unsigned char **, int *, int *) \
    X(int, clBuildProgram, cl_program, uint32_t, const cl_device_id *, const char *, \
      void (*)(cl_program, void *), void *) \
    X(int, clGetProgramBuildInfo, cl_program, cl_device_id, uint32_t, size_t, void *, size_t *) \
    X(int, clGetProgramInfo, cl_program, uint32_t, size_t, void *, size_t *) \
    X(int, clReleaseProgram, cl_program) \
    X(cl_kernel, clCreateKernel, cl_program, const char *, int *) \
    X(int, clReleaseKernel, cl_kernel) \
    X(int, clSetKernelArg, cl_kernel, uint32_t, size_t, const void *) \
    X(int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, \
      const size_t *, OPENCL_EVENTS)

#define CLBLAST_FUNCTIONS(X) \
    X(int, CLBlastSgemm, unsigned, unsigned, unsigned, size_t, size_t, size_t, float, cl_mem, size_t, size_t, \
      cl_mem, size_t, size_t, float, cl_mem, size_t, size_t, cl_command_queue *, cl_event *)
/* clang-format on */

#endif
