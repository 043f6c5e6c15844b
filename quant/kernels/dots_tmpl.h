/* Quantized rows times the tokens that are being generated. Memory bounds this, so it builds no panel: each
 * superblock is read once, into registers, and meets the tokens in turn. A token takes the same steps alone
 * as in company, or a draft could change what greedy decoding gives. Needs a codes_*.h. */
#include "quant/kernels/superblocks_tmpl.h"

#include "quant/kernels/superblock_dot.h"

/* Rows are taken several at a time, so that inputs are used again while they are in the level 1 cache. They
 * come from different parts of the matrix, since a core draws more from memory through several streams. */
enum { STREAMS = 4, PREFETCH_BYTES = 2048, MOST_SUPERBLOCK_BYTES = 8 * sizeof(block_q8_0) };

/* Unrolled, also so that the CPU's prefetcher sees each stream at an instruction of its own. */
#define FOR_EACH(s, count) _Pragma("GCC unroll 4") for (size_t s = 0; (s) < (count); (s)++)

/* For the types that are not common, by their group. These values name no block format. */
#define OTHER_OF_16 GGUF_F16
#define OTHER_OF_32 GGUF_F32

CODES_INLINE bool is_other(gguf_dtype dtype) { return dtype == OTHER_OF_16 || dtype == OTHER_OF_32; }

static gguf_dtype read_as(const quant_format *f) {
#define IS(type) || f->dtype == GGUF_##type
    return false EACH_COMMON_TYPE(IS) ? f->dtype : f->group == 16 ? OTHER_OF_16 : OTHER_OF_32;
#undef IS
}

/* A bound on the codes, which says how many products add up in 16 bits. */
CODES_INLINE int top_of(gguf_dtype dtype) {
    switch (dtype) {
    case GGUF_Q2_K:
    case GGUF_Q3_K:
    case GGUF_Q4_K:
    case GGUF_Q4_0:
    case GGUF_Q4_1: return 16;
    case GGUF_Q5_K:
    case GGUF_Q5_0:
    case GGUF_Q5_1:
    case GGUF_MXFP4:
    case GGUF_IQ1_S:
    case GGUF_IQ1_M:
    case GGUF_IQ3_S: return 32;
    case GGUF_Q6_K: return 64;
    default: return has_codebook(dtype) ? INT8_MAX : UINT8_MAX;
    }
}

CODES_INLINE dot_kind dot_kind_of(gguf_dtype dtype) {
    return (dot_kind){ dtype == OTHER_OF_16 ? 16 : group_of(dtype), top_of(dtype), top_of(dtype) > CODES_TOP,
                       has_min(dtype) };
}

/* Puts inputs in the order of the lanes. `in` is as round_to_bytes leaves it. */
static void interleave_inputs(dot_kind kind, int zero, const quant_dotted *in, quant_dotted *out) {
    const vcodes one = codes_spread((vuints){ 0 } + 1, 0),
                 ones[8] = { one, one, one, one, one, one, one, one };
    vcodes codes[8];
    for (size_t i = 0; i < 8; i++) codes[i] = runs_at(in->levels + 16 * run_of(i), 128);
    interleave(codes);
    memcpy(out->levels, codes, sizeof codes);
    steps_by_lane(in->steps, kind.group, out->steps);
    if (kind.has_min) {
        memcpy(out->sums, in->sums, sizeof out->sums);
        return;
    }
    for (size_t first = 0; first < SUPERBLOCK / kind.group; first += 8) {
        vfloat sums[8 / LANES];
        if (kind.group == 16)
            codes_dot(ones, 4, false, 1, out->levels + 16 * first, NULL, sums);
        else
            codes_dot(ones, 8, false, 1, out->levels, NULL, sums);
        for (size_t i = 0; i < 8; i++) out->starts[first + i] = -zero * (int32_t)sums[i / LANES][i % LANES];
    }
}

static void pack_dotted(const quant_format *f, const float *in, size_t columns, quant_dotted *out,
                        size_t stride) {
    const quant_kernels *kernels = quant_active();
    dot_kind kind = dot_kind_of(read_as(f));
    alignas(32) quant_dotted x = { 0 };
    for (size_t column = 0; column < columns; column += SUPERBLOCK, out += stride) {
        size_t count = GGUF_MIN(SUPERBLOCK, columns - column);
        if (count < SUPERBLOCK) x = (quant_dotted){ 0 };
        kernels->round_to_bytes(f, in + column, &(quant_bytes){ x.levels, x.steps, x.sums, count });
        interleave_inputs(kind, f->zero, &x, out);
    }
}

/* A call's matrix. A row of small blocks may end within a superblock: what follows is read too, and meets
 * inputs of zero. For the last rows, that is in a copy with zeros behind it. */
typedef struct {
    const quant_format *format;
    codebook_facts book;
    const uint8_t *weights, *copy;
    size_t copied_from, columns;
} dotted_matrix;

static void read_other(const quant_format *f, const uint8_t *blocks, size_t count, int plus,
                       superblock *out) {
    uint8_t levels[SUPERBLOCK];
    if (count < SUPERBLOCK) memset(levels, 0, sizeof levels), memset(out->steps, 0, sizeof out->steps);
    quant_expand(f, blocks, count, levels, out->steps, out->offsets);
    for (size_t i = 0; i < 8; i++) out->codes[i] = codes_plus(runs_at(levels + 16 * run_of(i), 128), plus);
    out->is_interleaved = false;
}

/* The superblock at `column`, which lies `at` bytes into the matrix. */
CODES_INLINE void take_superblock(gguf_dtype dtype, const dotted_matrix *m, size_t at, size_t column,
                                  const octet_indices *indices, superblock *out) {
    const dot_kind kind = dot_kind_of(dtype);
    size_t lines = dtype == GGUF_Q8_0 ? 5 : dtype == GGUF_Q6_K ? 4 : has_codebook(dtype) ? 2 : 3;
#pragma GCC unroll 5
    for (size_t i = 0; i < lines; i++) quant_prefetch(m->weights + at, PREFETCH_BYTES + 64 * i);
    const uint8_t *blocks =
        small_block_bytes(dtype) && at >= m->copied_from ? m->copy + (at - m->copied_from) : m->weights + at;
    int zero = is_other(dtype) ? m->format->zero : dtype == GGUF_Q8_0 ? 128 : 127;
    if (is_other(dtype))
        read_other(m->format, blocks, GGUF_MIN(SUPERBLOCK, m->columns - column), kind.are_signed ? -zero : 0,
                   out);
    else
        read_superblock(dtype, &m->book, blocks, indices, true, kind.are_signed ? -zero : 0, out);
}

/* Adds to totals[token][stream] the products of the rows that lie `starts` bytes into the matrix. */
CODES_INLINE void dot_streams(gguf_dtype dtype, const dotted_matrix *m, const size_t starts[STREAMS],
                              size_t bytes, quant_dotted_rows x, vtotals totals[][STREAMS / HELD_ROWS]) {
    const dot_kind kind = dot_kind_of(dtype);
    for (size_t column = 0, at = 0; column < x.columns;
         column += SUPERBLOCK, at += bytes, x.blocks += x.stride) {
        octet_indices indices[STREAMS];
        FOR_EACH(s, STREAMS) { read_indices(dtype, m->weights + starts[s] + at, indices + s); }
        FOR_EACH(turn, STREAMS / HELD_ROWS / HELD_AT_ONCE) {
            size_t first = turn * HELD_AT_ONCE, t = 0;
            held_rows w[HELD_AT_ONCE];
            FOR_EACH(h, HELD_AT_ONCE) {
                superblock read[HELD_ROWS];
                FOR_EACH(i, HELD_ROWS) {
                    take_superblock(dtype, m, starts[(first + h) * HELD_ROWS + i] + at, column,
                                    indices + (first + h) * HELD_ROWS + i, read + i);
                }
                hold_rows(kind, read, w + h);
            }
            do {
                vtotals sums[HELD_AT_ONCE];
                FOR_EACH(h, HELD_AT_ONCE) {
                    sums[h] = add_held(kind, totals[t][first + h], w + h, x.blocks + t);
                }
                FOR_EACH(h, HELD_AT_ONCE) { totals[t][first + h] = sums[h]; }
            } while (++t < x.tokens);
        }
    }
}

CODES_INLINE void dot_rows_as(gguf_dtype dtype, const quant_format *f, const uint8_t *weights, size_t rows,
                              quant_dotted_rows x, float *y, size_t y_row) {
    const size_t bytes = SUPERBLOCK / f->block * f->bytes, row_bytes = x.columns / f->block * f->bytes;
    const size_t each = gguf_div_up(rows, STREAMS), copied = GGUF_MIN(rows * row_bytes, bytes);
    uint8_t copy[2 * MOST_SUPERBLOCK_BYTES];
    const codebook_facts book = codebook_facts_of(dtype, f);
    const dotted_matrix m = { f, book, weights, copy, rows * row_bytes - copied, x.columns };
    if (small_block_bytes(dtype)) {
        memcpy(copy, weights + m.copied_from, copied);
        memset(copy + copied, 0, bytes);
    }
    for (size_t first = 0; first < each; first++) {
        size_t numbers[STREAMS], starts[STREAMS];
        vtotals totals[QUANT_MOST_DOTTED][STREAMS / HELD_ROWS];
        FOR_EACH(s, STREAMS) { /* One that has run out repeats the last row. */
            numbers[s] = GGUF_MIN(first + s * each, rows - 1);
            starts[s] = numbers[s] * row_bytes;
        }
        memset(totals, 0, x.tokens * sizeof *totals);
        dot_streams(dtype, &m, starts, bytes, x, totals);
        for (size_t t = 0; t < x.tokens; t++) {
            const float *lanes = (const float *)totals[t];
            FOR_EACH(s, STREAMS) { y[t * y_row + numbers[s]] = v_sum(v_load(lanes + s * LANES)); }
        }
    }
}

/* A function for each type, so that their loops do not compete for registers. */
#define APART __attribute__((noinline))
#define DOT_AS(name, dtype)                                                                                  \
    APART static void dot_##name(const quant_format *f, const void *weights, size_t rows,                    \
                                 const quant_dotted_rows *x, float *y, size_t y_row) {                       \
        dot_rows_as(dtype, f, weights, rows, *x, y, y_row);                                                  \
    }
#define DOT(type) DOT_AS(type, GGUF_##type)
EACH_COMMON_TYPE(DOT)
DOT_AS(other_of_16, OTHER_OF_16)
DOT_AS(other_of_32, OTHER_OF_32)
#undef DOT
#undef DOT_AS
#undef APART

static void dot_bytes(const quant_format *f, const void *weights, size_t rows, const quant_dotted_rows *x,
                      float *y, size_t y_row) {
#define DOT(type)                                                                                            \
    case GGUF_##type: dot_##type(f, weights, rows, x, y, y_row); break;
    switch (f->dtype) {
        EACH_COMMON_TYPE(DOT)
    default: (f->group == 16 ? dot_other_of_16 : dot_other_of_32)(f, weights, rows, x, y, y_row);
    }
#undef DOT
}

static void add_superblock_kernels(quant_kernels *kernels) {
    kernels->expand = expand;
    kernels->decode = decode;
    kernels->pack_dotted = pack_dotted;
    kernels->dot_bytes = dot_bytes;
}
