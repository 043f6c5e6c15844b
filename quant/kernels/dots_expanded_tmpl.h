/* Dot products of any format with a few tokens: two rows are expanded, a piece at a time, and meet each token
 * in turn. Needs superblocks_tmpl.h. */
#include "quant/kernels/two_rows.h"

/* A piece of every token's inputs stays in the level 1 cache while a band of rows passes by. */
enum { PIECE = 4 * SUPERBLOCK, PIECE_GROUPS = PIECE / 16, BAND = 32, FOUR_CODES = 4 * 32 };

typedef struct {
    alignas(64) uint8_t levels[2][PIECE];
    float steps[2][PIECE_GROUPS], offsets[2][PIECE_GROUPS];
    size_t count;
    bool is_signed;
    int zero; /* What makes the levels signed. */
} piece_of_rows;

/* The levels of its whole superblocks are interleaved. */
typedef struct {
    alignas(64) int8_t levels[PIECE];
    float steps[PIECE_GROUPS], sums[PIECE_GROUPS];
} piece_of_token;

static bool is_read_signed(const quant_format *f) {
#define IS(type) || f->dtype == GGUF_##type
    bool is_common = false EACH_COMMON_TYPE(IS);
#undef IS
    return !is_common || has_signed_codes(f->dtype); /* None of the others has a min. */
}

static void take_piece(const quant_format *f, quant_bytes x, size_t column, size_t count,
                       piece_of_token *out) {
    size_t whole = count / SUPERBLOCK * SUPERBLOCK, first = column / f->group,
           bytes = count / f->group * sizeof(float);
    for (size_t start = 0; start < whole; start += FOUR_CODES) {
        vcodes codes[4];
        for (size_t i = 0; i < 4; i++) codes[i] = codes_load(x.levels + column + start + 32 * i);
        codes_interleave(codes);
        for (size_t i = 0; i < 4; i++) codes_store((uint8_t *)out->levels + start + 32 * i, codes[i]);
    }
    memcpy(out->levels + whole, x.levels + column + whole, count - whole);
    memcpy(out->steps, x.steps + first, bytes);
    memcpy(out->sums, x.sums + first, bytes);
}

/* The first two arguments are constants. */
CODES_INLINE void dot_whole_superblocks(bool is_signed, size_t group, const piece_of_rows *w,
                                        const piece_of_token *x, size_t tokens, vtwo *restrict totals) {
    for (size_t superblock = 0; superblock + SUPERBLOCK <= w->count; superblock += SUPERBLOCK) {
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++) {
            size_t at = superblock + half * FOUR_CODES, g = at / group,
                   vectors = is_signed || half ? 0 : SUPERBLOCK / group / LANES;
            vtwo_weights weights =
                two_weights(w->levels[0] + at, w->levels[1] + at, is_signed ? -w->zero : 0,
                            steps_load(w->steps[0] + g, group), steps_load(w->steps[1] + g, group));
            vtwo offsets[QUANT_MAX_GROUPS / LANES];
            for (size_t i = 0; i < vectors; i++)
                offsets[i] =
                    two_of(v_load(w->offsets[0] + g + i * LANES), v_load(w->offsets[1] + g + i * LANES));
            for (size_t t = 0; t < tokens; t++) {
                vtwo total = totals[t];
                for (size_t i = 0; i < vectors; i++)
                    total = two_less_product(total, offsets[i], x[t].sums + g + i * LANES);
                totals[t] = two_dot(total, &weights, is_signed, group, x[t].levels + at, x[t].steps + g);
            }
        }
    }
}

/* The small blocks after the last superblock. */
static void dot_tail(size_t group, const piece_of_rows *w, const piece_of_token *x, vtwo *total) {
    size_t shift = group == 16 ? 4 : 5;
    vfloat totals[2];
    memcpy(totals, total, sizeof totals);
    for (size_t i = w->count / SUPERBLOCK * SUPERBLOCK; i < w->count; i += 32) {
        size_t g = i >> shift, last = (i + 16) >> shift;
        for (size_t row = 0; row < 2; row++) {
            float offset = w->is_signed ? 0 : -w->offsets[row][g];
            totals[row] += codes_dot(
                v_set(offset * x->sums[g] / LANES), codes_plus(codes_load(w->levels[row] + i), -w->zero),
                true, x->levels + i, w->steps[row][g] * x->steps[g], w->steps[row][last] * x->steps[last]);
        }
    }
    memcpy(total, totals, sizeof totals);
}

static void dot_piece(size_t group, const piece_of_rows *w, const piece_of_token *x, size_t tokens,
                      vtwo *totals) {
#define SUPERBLOCKS(is_signed, group) dot_whole_superblocks(is_signed, group, w, x, tokens, totals)
    if (w->is_signed)
        group == 16 ? SUPERBLOCKS(true, 16) : SUPERBLOCKS(true, 32);
    else
        group == 16 ? SUPERBLOCKS(false, 16) : SUPERBLOCKS(false, 32);
#undef SUPERBLOCKS
    for (size_t t = 0; w->count % SUPERBLOCK && t < tokens; t++) dot_tail(group, w, x + t, totals + t);
}

static void dot_band(const quant_format *f, const uint8_t *weights, size_t rows, const quant_bytes *x,
                     size_t tokens, vtwo *totals) {
    size_t row_bytes = x->columns / f->block * f->bytes;
    piece_of_token inputs[QUANT_MOST_DOTTED];
    piece_of_rows w;
    w.is_signed = is_read_signed(f);
    w.zero = w.is_signed ? f->zero : 0;
    memset(totals, 0, BAND / 2 * tokens * sizeof *totals);
    for (size_t column = 0, ahead = rows * row_bytes; column < x->columns; column += PIECE) {
        w.count = GGUF_MIN(PIECE, x->columns - column);
        size_t at = column / f->block * f->bytes, bytes = w.count / f->block * f->bytes;
        for (size_t t = 0; t < tokens; t++)
            take_piece(f, quant_bytes_of_token(f, x, t), column, w.count, inputs + t);
        for (size_t row = 0; row < rows; row += 2) {
            for (size_t i = 0; i < 2; i++) {
                /* The next band comes into the level 2 cache as one stream. */
                for (size_t end = ahead + bytes; ahead < end; ahead += 64) quant_prefetch_far(weights, ahead);
                expand(f, weights + GGUF_MIN(row + i, rows - 1) * row_bytes + at, w.count, w.levels[i],
                       w.steps[i], w.offsets[i]);
            }
            dot_piece(f->group, &w, inputs, tokens, totals + row / 2 * tokens);
        }
    }
}

static void dot_expanded(const quant_format *f, const uint8_t *weights, size_t rows, const quant_bytes *x,
                         size_t tokens, float *y, size_t y_row) {
    for (size_t first = 0; first < rows; first += BAND) {
        vtwo totals[BAND / 2 * QUANT_MOST_DOTTED];
        size_t count = GGUF_MIN(BAND, rows - first);
        dot_band(f, weights + first * (x->columns / f->block * f->bytes), count, x, tokens, totals);
        for (size_t t = 0; t < tokens; t++)
            for (size_t row = 0; row < count; row++)
                y[t * y_row + first + row] =
                    v_sum(v_load((const float *)&totals[row / 2 * tokens + t] + row % 2 * LANES));
    }
}
