#include "quant/kernels/feedback_bytes.h"

#include <string.h>

enum {
    ROWS = QUANT_FEEDBACK_ROWS,
    LINES = QUANT_NARROW_LINES,
    BLOCK_FLOATS = sizeof(quant_narrow_block) / sizeof(float),
    LEAST_COLUMNS = 6 * QUANT_SEGMENT, /* With fewer, the rows of the lower triangle are too short. */
};

_Static_assert((int)QUANT_SEGMENT == (int)QUANT_NARROW_DEPTH && ROWS % QUANT_NARROW_PANEL == 0 &&
                   BLOCK_FLOATS <= 1200,
               "A segment is one block deep, and block_of() stays below the diagonal");

/* The block for the positions from `p` and the segment from `from`. Blocks lie in the order of their use,
 * from the last row up, in the left half of each row. They take a quarter of the triangle. */
static quant_narrow_block *block_of(const quant_feedback *fb, size_t p, size_t from) {
    size_t n = fb->columns, later = (n - 1) / QUANT_SEGMENT - p / QUANT_SEGMENT;
    size_t square = later * (later - 1) / 2 + from / QUANT_SEGMENT - p / QUANT_SEGMENT - 1;
    size_t index = (square * QUANT_SEGMENT + p % QUANT_SEGMENT) / LINES,
           each = GGUF_MAX(n / 2 / BLOCK_FLOATS, 1);
    return (quant_narrow_block *)(fb->feed + (n - 1 - index / each) * n) + index % each;
}

static size_t depth_of(const quant_feedback *fb, size_t start) {
    return GGUF_MIN(QUANT_SEGMENT, fb->columns - start);
}

/* From one segment to all before it. */
static void pack_segment(void *context, size_t task, unsigned worker) {
    const quant_feedback *fb = context;
    size_t n = fb->columns, from = ((n - 1) / QUANT_SEGMENT - task) * QUANT_SEGMENT,
           depth = depth_of(fb, from);
    float scales[QUANT_SEGMENT];
    (void)worker;
    for (size_t i = 0; i < depth; i++) scales[i] = 1 / sqrtf(fb->weight[from + i]);
    for (size_t p = 0; p < from; p += LINES)
        quant_narrow_pack(QUANT_LEFT, quant_rows(fb->feed + p * n + from, n), LINES, depth, scales,
                          block_of(fb, p, from));
}

void quant_feedback_pack(quant_feedback *fb, gguf_pool *pool) {
    fb->is_packed = fb->feed && fb->columns >= LEAST_COLUMNS;
    if (fb->is_packed) gguf_pool_run(pool, (fb->columns - 1) / QUANT_SEGMENT, pack_segment, fb);
}

void quant_feedback_pack_errors(const quant_feedback *fb, size_t start, float *errors) {
    quant_narrow_block blocks[ROWS / LINES];
    float scales[QUANT_SEGMENT];
    size_t depth = depth_of(fb, start);
    for (size_t i = 0; i < depth; i++) scales[i] = sqrtf(fb->weight[start + i]);
    quant_narrow_pack(QUANT_RIGHT, quant_transposed(errors + start * ROWS, ROWS), ROWS, depth, scales,
                      blocks);
    memcpy(errors + start * ROWS, blocks, sizeof blocks);
}

void quant_feedback_add_packed(const quant_feedback *fb, size_t start, const float *errors, float *targets) {
    for (size_t from = start + QUANT_SEGMENT; from < fb->columns; from += QUANT_SEGMENT) {
        for (size_t p = 0; p < QUANT_SEGMENT; p += LINES) {
            const quant_narrow_block *block = block_of(fb, start + p, from),
                                     *next =
                                         block_of(fb, start + (p + LINES) % QUANT_SEGMENT,
                                                  p + LINES < QUANT_SEGMENT ? from : from + QUANT_SEGMENT);
            /* The kernel itself fetches a block that follows in memory. */
            for (size_t at = 0; next != block + 1 && at < sizeof *next; at += 64)
                quant_prefetch_far(next, at);
            quant_narrow_product(LINES, ROWS, depth_of(fb, from), block,
                                 (const quant_narrow_block *)(errors + from * ROWS), targets + p * ROWS, ROWS,
                                 true);
        }
    }
}
