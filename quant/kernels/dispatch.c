#include <pthread.h>
#include <strings.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/kernels.h"
#include "quant/quant.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static quant_cpu detect(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return QUANT_CPU_SCALAR;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2))
        return QUANT_CPU_SCALAR;
    if (!has_all(saved, SAVES_ZMM) ||
        !has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | (unsigned)bit_AVX512VL))
        return QUANT_CPU_AVX2;
    if (!(c & bit_AVX512VNNI)) return QUANT_CPU_AVX512;
    return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVX512BF16) ? QUANT_CPU_AVX512_BF16
                                                                                     : QUANT_CPU_AVX512_VNNI;
}
#else
static quant_cpu detect(void) { return QUANT_CPU_SCALAR; }
#endif

static const struct {
    const char *name;
    void (*add)(quant_kernels *kernels);
} levels[QUANT_CPU_COUNT] = {
    { "scalar", quant_kernels_add_scalar },
#ifdef __x86_64__
    { "avx2", quant_kernels_add_avx2 },
    { "avx512", quant_kernels_add_avx512 },
    { "avx512+vnni", quant_kernels_add_avx512_vnni },
    { "avx512+bf16", quant_kernels_add_avx512_bf16 },
#endif
};

const char *quant_cpu_name(quant_cpu cpu) { return levels[cpu].name; }

/* QUANT_CPU_COUNT if the value is not known. */
static quant_cpu cap(const char *value) {
    if (!value || !*value || strcasecmp(value, "avx512") == 0) return QUANT_CPU_COUNT - 1;
    if (strcasecmp(value, "avx2") == 0) return QUANT_CPU_AVX2;
    return strcasecmp(value, "scalar") == 0 || strcasecmp(value, "neon") == 0 ? QUANT_CPU_SCALAR
                                                                              : QUANT_CPU_COUNT;
}

bool quant_check_environment(gguf_error *err) {
    const char *value = getenv("GGUF_CPU");
    return cap(value) < QUANT_CPU_COUNT ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "GGUF_CPU is \"%s\"; set it to scalar, avx2, avx512 or neon",
                     value);
}

quant_cpu quant_cpu_best(void) {
    quant_cpu found = detect(), allowed = cap(getenv("GGUF_CPU"));
    return GGUF_MIN(found, allowed);
}

static quant_kernels active;
static pthread_once_t chosen = PTHREAD_ONCE_INIT;

static void fill(quant_cpu cpu) {
    active = (quant_kernels){ 0 };
    for (quant_cpu level = 0; level <= cpu; level++) levels[level].add(&active);
}

static void choose(void) { fill(quant_cpu_best()); }

const quant_kernels *quant_active(void) {
    pthread_once(&chosen, choose);
    return &active;
}

void quant_activate(quant_cpu cpu) {
    pthread_once(&chosen, choose);
    fill(cpu);
}
