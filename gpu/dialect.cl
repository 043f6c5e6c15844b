/* Kernels are written once, in what CUDA C and OpenCL C 1.2 share, with these names for the rest. They use no
 * doubles, which many GPUs lack, and no atomic sums of floats, whose order would change from run to run.
 * gpu/launch.h has the host's side. */

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF

typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define KERNEL __kernel void
#define GLOBAL __global
#define CONSTANT __constant    /* Declares a table outside any function. */
#define IN_CONSTANT __constant /* For a pointer into one. */
#define SHARED __local         /* Declares a work-group's array, at the top of a kernel, */
#define LOCAL __local          /* and this is for a pointer to one. */
#define THREAD ((uint32_t)get_local_id(0))
#define THREADS ((uint32_t)get_local_size(0))
#define GROUP ((uint64_t)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define copysignf copysign
#define erff erf
#define expf exp
#define fabsf fabs
#define floorf floor
#define fmaf fma
#define fmaxf fmax
#define fminf fmin
#define log1pf log1p
#define logf log
#define rintf rint
#define sqrtf sqrt
#define tanhf tanh

static inline float float_of(uint32_t bits) { return as_float(bits); }
static inline uint32_t bits_of(float x) { return as_uint(x); }
static inline float from_f16(uint16_t bits) { return vload_half(0, (const __private half *)&bits); }
static inline uint16_t to_f16(float x) {
    uint16_t bits;
    vstore_half_rte(x, 0, (__private half *)&bits);
    return bits;
}
#else
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define KERNEL extern "C" __global__ void
#define GLOBAL
#define CONSTANT __device__ const
#define IN_CONSTANT
#define SHARED __shared__
#define LOCAL
#define THREAD threadIdx.x
#define THREADS blockDim.x
#define GROUP ((uint64_t)blockIdx.x)
#define BARRIER() __syncthreads()

#define INFINITY __uint_as_float(0x7F800000)
#define FLT_MAX 0x1.fffffep127f

static inline float float_of(uint32_t bits) { return __uint_as_float(bits); }
static inline uint32_t bits_of(float x) { return __float_as_uint(x); }
static inline float from_f16(uint16_t bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
static inline uint16_t to_f16(float x) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

#define INDEX (GROUP * THREADS + THREAD)

/* A quant_buffer. ROWS(x) declares one, which then has x.rows and x.columns. */
typedef struct {
    uint64_t offset, rows, columns, stride;
} view;

#define ROWS(x) GLOBAL float *x##_memory, const view x
#define ROW(x, row) (x##_memory + x.offset + (row)*x.stride)
#define HAS(x) (x##_memory != 0)
#define PASS(x) x##_memory, x /* To a function that declares ROWS. */

#define BYTES(x) GLOBAL uint8_t *x##_memory, const uint64_t x##_offset
#define START(x) (x##_memory + x##_offset)

/* Gives each thread its row t and column i, and ends those beyond the last. */
#define EACH_VALUE(rows, columns)                                                                            \
    const uint64_t t = INDEX / (columns), i = INDEX % (columns);                                             \
    if (t >= (rows)) return

/* The threads of a work-group share out the numbers below `count`. */
#define FOR_SHARE(i, count) for (uint64_t i = THREAD; i < (count); i += THREADS)

#define GROUP_THREADS 256 /* GPU_THREADS */

/* All GROUP_THREADS threads call these, and all get the result. `shared` has a float for each. */
static inline float group_reduce(float x, bool takes_max, LOCAL float *shared) {
    shared[THREAD] = x;
    BARRIER();
    if (THREAD < 16) {
        for (uint32_t i = THREAD + 16; i < GROUP_THREADS; i += 16)
            x = takes_max ? fmaxf(x, shared[i]) : x + shared[i];
        shared[THREAD] = x;
    }
    BARRIER();
    x = shared[0];
    for (uint32_t i = 1; i < 16; i++) x = takes_max ? fmaxf(x, shared[i]) : x + shared[i];
    BARRIER();
    return x;
}
static inline float group_sum(float x, LOCAL float *shared) { return group_reduce(x, false, shared); }
static inline float group_max(float x, LOCAL float *shared) { return group_reduce(x, true, shared); }
