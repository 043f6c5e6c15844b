/* What is used of the CUDA driver, NVRTC and cuBLAS, so that the build needs no toolkit. A test compares it
 * with their headers. Their enums are `unsigned` here. */
#ifndef GPU_DRIVERS_CUDA_API_H
#define GPU_DRIVERS_CUDA_API_H

#include <stddef.h>

typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct _nvrtcProgram
    *nvrtcProgram; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typedef struct cublasContext *cublasHandle_t;
struct CUDA_MEMCPY2D_st;

/* The layout of that struct. */
typedef struct {
    size_t x, y;
    unsigned memory_type;
    const void *host;
    CUdeviceptr device;
    void *array;
    size_t pitch;
} cuda_copy_side;

typedef struct {
    cuda_copy_side from, to;
    size_t width, height;
} cuda_copy;

/* clang-format off */
#define CUDA_CONSTANTS(X) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_MEMORYTYPE_HOST, 1) \
    X(CU_MEMORYTYPE_DEVICE, 2)

#define CUBLAS_CONSTANTS(X) \
    X(CUDA_R_32F, 0) \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3) \
    X(CUBLAS_OP_N, 0) \
    X(CUBLAS_OP_T, 1) \
    X(CUBLAS_COMPUTE_32F, 68) \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
    X(CUBLAS_GEMM_DEFAULT, -1)

#define CUDA_FUNCTIONS(X) \
    X(unsigned, cuInit, unsigned) \
    X(unsigned, cuDriverGetVersion, int *) \
    X(unsigned, cuGetErrorString, unsigned, const char **) \
    X(unsigned, cuDeviceGetCount, int *) \
    X(unsigned, cuDeviceGet, int *, int) \
    X(unsigned, cuDeviceGetName, char *, int, int) \
    X(unsigned, cuDeviceTotalMem_v2, size_t *, int) \
    X(unsigned, cuDeviceGetAttribute, int *, unsigned, int) \
    X(unsigned, cuDevicePrimaryCtxRetain, CUcontext *, int) \
    X(unsigned, cuDevicePrimaryCtxRelease_v2, int) \
    X(unsigned, cuCtxSetCurrent, CUcontext) \
    X(unsigned, cuStreamCreate, CUstream *, unsigned) \
    X(unsigned, cuStreamDestroy_v2, CUstream) \
    X(unsigned, cuStreamSynchronize, CUstream) \
    X(unsigned, cuStreamWaitEvent, CUstream, CUevent, unsigned) \
    X(unsigned, cuEventCreate, CUevent *, unsigned) \
    X(unsigned, cuEventDestroy_v2, CUevent) \
    X(unsigned, cuEventRecord, CUevent, CUstream) \
    X(unsigned, cuEventSynchronize, CUevent) \
    X(unsigned, cuMemGetInfo_v2, size_t *, size_t *) \
    X(unsigned, cuMemAlloc_v2, CUdeviceptr *, size_t) \
    X(unsigned, cuMemFree_v2, CUdeviceptr) \
    X(unsigned, cuMemAllocHost_v2, void **, size_t) \
    X(unsigned, cuMemFreeHost, void *) \
    X(unsigned, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream) \
    X(unsigned, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream) \
    X(unsigned, cuMemcpy2DAsync_v2, const struct CUDA_MEMCPY2D_st *, CUstream) \
    X(unsigned, cuModuleLoadData, CUmodule *, const void *) \
    X(unsigned, cuModuleUnload, CUmodule) \
    X(unsigned, cuModuleGetFunction, CUfunction *, CUmodule, const char *) \
    X(unsigned, cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      CUstream, void **, void **)

#define NVRTC_FUNCTIONS(X) \
    X(unsigned, nvrtcVersion, int *, int *) \
    X(const char *, nvrtcGetErrorString, unsigned) \
    X(unsigned, nvrtcGetNumSupportedArchs, int *) \
    X(unsigned, nvrtcGetSupportedArchs, int *) \
    X(unsigned, nvrtcCreateProgram, nvrtcProgram *, const char *, const char *, int, const char *const *, \
      const char *const *) \
    X(unsigned, nvrtcDestroyProgram, nvrtcProgram *) \
    X(unsigned, nvrtcCompileProgram, nvrtcProgram, int, const char *const *) \
    X(unsigned, nvrtcGetProgramLogSize, nvrtcProgram, size_t *) \
    X(unsigned, nvrtcGetProgramLog, nvrtcProgram, char *) \
    X(unsigned, nvrtcGetCUBINSize, nvrtcProgram, size_t *) \
    X(unsigned, nvrtcGetCUBIN, nvrtcProgram, char *)

#define CUBLAS_FUNCTIONS(X) \
    X(unsigned, cublasCreate_v2, cublasHandle_t *) \
    X(unsigned, cublasDestroy_v2, cublasHandle_t) \
    X(unsigned, cublasSetStream_v2, cublasHandle_t, CUstream) \
    X(unsigned, cublasGemmEx, cublasHandle_t, unsigned, unsigned, int, int, int, const void *, \
      const void *, unsigned, int, const void *, unsigned, int, const void *, void *, unsigned, int, unsigned, int) \
    X(unsigned, cublasGemmStridedBatchedEx, cublasHandle_t, unsigned, unsigned, int, int, int, const void *, \
      const void *, unsigned, int, long long, const void *, unsigned, int, long long, const void *, \
      void *, unsigned, int, long long, int, unsigned, int)
/* clang-format on */

#endif
