/* What the C tests share: counted checks, seeded inputs, and buffers that notice a stray write.
 *
 * A program lists its suites and hands them to check_main(). `--seed N` gives them other inputs. */
#ifndef TESTS_UNIT_CHECK_H
#define TESTS_UNIT_CHECK_H

#include <inttypes.h>
#include <math.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/random.h"

/* AddressSanitizer also sees stray reads, but only if nothing follows the buffer. */
#ifdef __has_feature
#define CHECK_HAS_FEATURE __has_feature
#else
#define CHECK_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || CHECK_HAS_FEATURE(address_sanitizer)
enum { CHECK_TAIL_BYTES = 0 };
#else
enum { CHECK_TAIL_BYTES = 128 };
#endif

enum { CACHE_LINE = 64, CHECK_FAILURES_SHOWN = 40 };

typedef struct check_buffer {
    struct check_buffer *older;
    size_t head_bytes, size;
    uint8_t canary;
    alignas(double) uint8_t bytes[];
} check_buffer;

typedef struct {
    uint64_t seed, random;
    unsigned passed, failed;
    bool aligns;       /* Buffers start on a cache line, as timings need. */
    const char *level; /* The instruction set in use, if it matters. */
    char subject[160];
    check_buffer *newest;
} check;

typedef void check_suite(check *t);

/* Names what the following checks are about. */
GGUF_PRINTF(2) static inline void check_subject(check *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(t->subject, sizeof t->subject, format, arguments);
    va_end(arguments);
}

/* Returns `holds`. The message says what is wrong if it does not. */
GGUF_PRINTF(3) static inline bool check_that(check *t, bool holds, const char *format, ...) {
    t->passed += holds;
    if (holds || t->failed++ >= CHECK_FAILURES_SHOWN) return holds;
    printf("FAILED with --seed %" PRIu64 "%s%s: %s: ", t->seed, t->level ? " on " : "",
           t->level ? t->level : "", t->subject);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    return false;
}

static inline bool check_same(check *t, const void *got, const void *wanted, size_t size, const char *what) {
    size_t at = memcmp(got, wanted, size) ? 0 : size;
    while (at < size && memcmp((const uint8_t *)got + at, (const uint8_t *)wanted + at, 1) == 0) at++;
    return check_that(t, at == size, "byte %zu of %zu differs from %s", at, size, what);
}

typedef struct {
    double value, tolerance;
} estimate;

static inline bool check_near(check *t, const float *got, const estimate *wanted, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!(fabs(got[i] - wanted[i].value) <= wanted[i].tolerance))
            return check_that(t, false, "value %zu is %.9g, not %.9g within %.3g", i, got[i], wanted[i].value,
                              wanted[i].tolerance);
    t->passed++;
    return true;
}

static inline _Noreturn void check_give_up(const char *what) {
    fprintf(stderr, "cannot go on: %s\n", what);
    exit(EXIT_FAILURE);
}

/* For what a test cannot go on without. A macro, so that the analyzer sees it at any depth. */
#define check_require(holds, what) ((holds) ? (void)0 : check_give_up(what))

static inline size_t check_below(check *t, size_t limit) {
    check_require(limit > 0, "no number is below 0");
    return (size_t)(gguf_random(&t->random) % limit);
}

/* Owned by `t` until check_release(), and aligned no better than an item needs. It is filled and surrounded
 * with bytes that read as huge numbers, and that differ from those of the buffer before. */
static inline void *check_alloc(check *t, size_t count, size_t item_size) {
    size_t head_bytes = t->aligns ? CACHE_LINE : item_size * (1 + check_below(t, 16));
    size_t total = head_bytes + count * item_size + CHECK_TAIL_BYTES;
    check_buffer *b = malloc(sizeof *b + total);
    check_require(b, "out of memory");
    if (t->aligns) head_bytes -= (uintptr_t)b->bytes % CACHE_LINE;
    uint8_t canary = t->newest && t->newest->canary < 0x7E ? (uint8_t)(t->newest->canary + 1) : 0x7C;
    *b = (check_buffer){ t->newest, head_bytes, count * item_size, canary };
    memset(b->bytes, canary, total);
    t->newest = b;
    return b->bytes + head_bytes;
}

static inline void *check_copy(check *t, const void *items, size_t count, size_t item_size) {
    return memcpy(check_alloc(t, count, item_size), items, count * item_size);
}

/* Frees every buffer, and checks that nothing was written beside one. */
static inline void check_release(check *t) {
    size_t damaged = 0;
    for (check_buffer *b; (b = t->newest); free(b)) {
        t->newest = b->older;
        const uint8_t *tail = b->bytes + b->head_bytes + b->size;
        for (size_t i = 0; i < b->head_bytes; i++) damaged += b->bytes[i] != b->canary;
        for (const uint8_t *end = tail + CHECK_TAIL_BYTES; tail < end; tail++) damaged += *tail != b->canary;
    }
    check_that(t, !damaged, "%zu bytes outside the buffers were written", damaged);
}

static inline uint8_t *check_bytes(check *t, size_t count) {
    uint8_t *bytes = check_alloc(t, count, 1);
    for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)gguf_random(&t->random);
    return bytes;
}

/* Close to a standard normal: the sum of four uniform numbers. */
static inline float check_normal(check *t) {
    uint64_t bits = gguf_random(&t->random);
    int sum = (uint16_t)bits + (uint16_t)(bits >> 16) + (uint16_t)(bits >> 32) + (uint16_t)(bits >> 48);
    return (float)(sum - 2 * UINT16_MAX) * (1.7320508f / UINT16_MAX);
}

static inline float *check_floats(check *t, size_t count, float deviation) {
    float *x = check_alloc(t, count, sizeof *x);
    for (size_t i = 0; i < count; i++) x[i] = deviation * check_normal(t);
    return x;
}

static inline int check_main(int argc, char **argv, check_suite *const *suites, size_t count) {
    check t = { .seed = 1 };
    char *end = NULL;
    if (argc == 3 && strcmp(argv[1], "--seed") == 0) t.seed = strtoull(argv[2], &end, 10);
    check_require(argc == 1 || (end && end > argv[2] && !*end), "the option to give is --seed N");
    for (size_t i = 0; i < count; i++) {
        t.random = t.seed;
        t.level = NULL;
        suites[i](&t);
    }
    printf("%u passed, %u failed\n", t.passed, t.failed);
    return t.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* For suites that write files. They must leave none. */
static inline int check_main_in_empty_folder(int argc, char **argv, check_suite *const *suites,
                                             size_t count) {
    char name[] = "ggufkit-test-XXXXXX";
    const char *parent = getenv("TMPDIR");
    check_require(chdir(parent && *parent ? parent : "/tmp") == 0 && mkdtemp(name) && chdir(name) == 0,
                  "no temporary folder");
    int status = check_main(argc, argv, suites, count);
    check_require(chdir("..") == 0 && rmdir(name) == 0, "the temporary folder cannot be removed");
    return status;
}

#endif
