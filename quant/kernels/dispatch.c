#include <pthread.h>
#include <strings.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"
#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"

enum { AVX2 = 1, AVX2_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, NEON = 16, DOTPROD = 32 };

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned detect(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6, HAS_AVX_VNNI = 1 << 4 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 0;
    unsigned found = AVX2;
    if (has_all(saved, SAVES_ZMM) &&
        has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | (unsigned)bit_AVX512VL))
        found |= AVX512 | (c & bit_AVX512VNNI ? AVX512_VNNI : 0);
    if (a < 1 || !__get_cpuid_count(7, 1, &a, &b, &c, &d)) return found;
    return found | (a & HAS_AVX_VNNI ? AVX2_VNNI : 0);
}
#elif defined(__aarch64__)
static unsigned detect(void) { return NEON | (gguf_platform_has_dotprod() ? DOTPROD : 0); }
#else
static unsigned detect(void) { return 0; }
#endif

typedef struct {
    const char *name;
    unsigned needs;
    void (*add)(quant_kernels *kernels);
} level;

static const level levels[] = {
    { "scalar", 0, quant_kernels_add_scalar },
#ifdef __x86_64__
    { "avx2", AVX2, quant_kernels_add_avx2 },
    { "avx2+vnni", AVX2_VNNI, quant_kernels_add_avx2_vnni },
    { "avx512", AVX512, quant_kernels_add_avx512 },
    { "avx512+vnni", AVX512_VNNI, quant_kernels_add_avx512_vnni },
#elif defined(__aarch64__)
    { "neon", NEON, quant_kernels_add_neon },
    { "neon+dotprod", DOTPROD, quant_kernels_add_neon_dotprod },
#endif
};

/* False if the value of GGUF_CPU is not known. */
static bool allowed_by(const char *value, unsigned *allowed) {
    static const struct {
        const char *name;
        unsigned allowed;
    } caps[] = { { "", ~0u },
                 { "scalar", 0 },
                 { "avx2", AVX2 },
                 { "avx512", ~(unsigned)(NEON | DOTPROD) },
                 { "neon", NEON | DOTPROD } };
    for (size_t i = 0; i < GGUF_COUNT_OF(caps); i++) {
        *allowed = caps[i].allowed;
        if (strcasecmp(value ? value : "", caps[i].name) == 0) return true;
    }
    *allowed = 0;
    return false;
}

bool quant_check_environment(gguf_error *err) {
    const char *value = getenv("GGUF_CPU");
    return allowed_by(value, &(unsigned){ 0 }) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "GGUF_CPU is \"%s\"; set it to scalar, avx2, avx512 or neon",
                     value);
}

static pthread_once_t chosen = PTHREAD_ONCE_INIT;
static const level *usable[GGUF_COUNT_OF(levels)];
static quant_cpu best;
static quant_kernels active;

static void fill(quant_cpu cpu) {
    active = (quant_kernels){ 0 };
    for (quant_cpu i = 0; i <= cpu; i++) usable[i]->add(&active);
}

static void choose(void) {
    unsigned allowed, count = 0;
    allowed_by(getenv("GGUF_CPU"), &allowed);
    allowed &= detect();
    for (size_t i = 0; i < GGUF_COUNT_OF(levels); i++)
        if ((levels[i].needs & allowed) == levels[i].needs) usable[count++] = &levels[i];
    best = count - 1;
    fill(best);
}

quant_cpu quant_cpu_best(void) {
    pthread_once(&chosen, choose);
    return best;
}

const char *quant_cpu_name(quant_cpu cpu) { return cpu <= quant_cpu_best() ? usable[cpu]->name : NULL; }

const quant_kernels *quant_active(void) {
    pthread_once(&chosen, choose);
    return &active;
}

void quant_activate(quant_cpu cpu) { fill(GGUF_MIN(cpu, quant_cpu_best())); }
