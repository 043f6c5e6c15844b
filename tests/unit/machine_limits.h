/* Measures what no kernel can beat here: bare multiply-adds in registers, and reading memory. scripts/bench
 * reads the JSON that this prints. */
#ifndef TESTS_UNIT_MACHINE_LIMITS_H
#define TESTS_UNIT_MACHINE_LIMITS_H

#include "libgguf/support/platform.h"
#include "libgguf/support/pool.h"
#include "tests/unit/levels.h"

enum { PEAK_ROUNDS = 1 << 20, PEAK_CHAINS = 12, READ_STREAMS = 4, READ_PIECE = 1 << 20, READ_PIECES = 1024 };

/* An instruction on registers 0 to 11 in turn, which hides its latency. */
#define ON_EACH_CHAIN(instruction) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr"
#ifdef __x86_64__
#define PEAK_REGISTERS                                                                                       \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",        \
        "xmm12", "xmm13", "xmm14", "xmm15"
#define PEAK_TASK(name, instruction)                                                                         \
    static void name(void *context, size_t task, unsigned worker) {                                          \
        size_t rounds = PEAK_ROUNDS;                                                                         \
        (void)context, (void)task, (void)worker;                                                             \
        __asm__ volatile("vzeroall\n1:\n" ON_EACH_CHAIN(instruction) "\ndec %0\njnz 1b\nvzeroupper"          \
                         : "+r"(rounds)                                                                      \
                         :                                                                                   \
                         : "cc", PEAK_REGISTERS);                                                            \
    }
PEAK_TASK(floats_256, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r")
PEAK_TASK(floats_512, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r")
PEAK_TASK(bytes_256, "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\r, %%ymm\\r")
PEAK_TASK(bytes_512, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\r")
#endif

static void read_piece(void *context, size_t task, unsigned worker) {
    const volatile char *piece = (const char *)context + task * READ_PIECE;
    (void)worker;
    for (size_t at = 0; at < READ_PIECE / READ_STREAMS; at += CACHE_LINE)
        for (size_t start = at; start < READ_PIECE; start += READ_PIECE / READ_STREAMS) {
            quant_prefetch(context, task * READ_PIECE + start + 1024);
            (void)piece[start];
        }
}

/* Billions a second, in the best of a few rounds. */
static void print_limit(gguf_pool *pool, const char *name, gguf_task *task, void *context, size_t tasks,
                        double work_per_task) {
    double best = 0;
    for (int round = 0; round < 5; round++) {
        double start = gguf_platform_seconds();
        gguf_pool_run(pool, tasks, task, context);
        best = fmax(best, (double)tasks * work_per_task / (gguf_platform_seconds() - start));
    }
    printf(", \"%s\": %.1f", name, best / 1e9);
}

static void print_peaks(gguf_pool *pool, const char *level) {
#ifdef __x86_64__
    if (!strstr(level, "avx")) return;
    bool wide_floats = strstr(level, "avx512"), wide_bytes = strstr(level, "avx512+");
    size_t tasks = (size_t)32 * gguf_pool_threads(pool);
    double operations = 2.0 * PEAK_ROUNDS * PEAK_CHAINS;
    print_limit(pool, "float_operations", wide_floats ? floats_512 : floats_256, NULL, tasks,
                operations * (wide_floats ? 16 : 8));
    print_limit(pool, "byte_operations", wide_bytes ? bytes_512 : bytes_256, NULL, tasks,
                operations * (wide_bytes ? 64 : 32));
#endif
    (void)pool, (void)level;
}

static int print_machine_limits(unsigned threads) {
    gguf_error err;
    gguf_pool *pool = gguf_pool_create(GGUF_MAX(threads, 1), &err);
    char *memory = gguf_alloc_aligned(READ_PIECES, READ_PIECE, &err);
    check_require(pool && memory, "no threads, or no memory");
    memset(memory, 1, (size_t)READ_PIECES * READ_PIECE);
    printf("{\"level\": \"%s\"", quant_cpu_name(quant_cpu_best()));
    print_peaks(pool, quant_cpu_name(quant_cpu_best()));
    print_limit(pool, "bytes_read", read_piece, memory, READ_PIECES, READ_PIECE);
    puts("}");
    free(memory);
    gguf_pool_destroy(pool);
    return EXIT_SUCCESS;
}

#endif
