/* Dot products of any format with a few tokens: two rows are expanded, a piece at a time, and meet four
 * tokens at a time. Needs spans_tmpl.h. */
#include "quant/kernels/two_rows.h"

/* A piece of every token's inputs stays in the level 1 cache while a band of rows passes by. */
enum { PIECE = 4 * SPAN, BAND = 16, TOKEN_TILE = 4 };

typedef struct {
    alignas(64) uint8_t levels[2][PIECE];
    alignas(64) float steps[2][PIECE / 16], offsets[2][PIECE / 16];
    size_t column, count;
    int zero; /* Of signed codes. */
} expanded_piece;

static bool is_read_signed(const quant_format *f) {
#define CASE(type) case GGUF_##type:
    switch (f->dtype) {
        EACH_COMMON_TYPE(CASE) return has_signed_codes(f->dtype);
    default: return true; /* None of the others has a min. */
    }
#undef CASE
}

/* The whole spans of a piece. The first three arguments are constants. */
CODES_INLINE void dot_piece_as(size_t tokens, bool is_signed, size_t group, const expanded_piece *w,
                               const quant_bytes *x, vtwo *totals) {
    size_t groups = SPAN / group, columns = x->columns;
    vtwo sums[TOKEN_TILE], steps[TOKEN_TILE][QUANT_MAX_GROUPS / LANES];
#define FOR_EACH_TOKEN(t) _Pragma("GCC unroll 4") for (size_t t = 0; (t) < tokens; (t)++)
    FOR_EACH_TOKEN(t) { sums[t] = totals[t]; }
    for (size_t start = 0; start + SPAN <= w->count; start += SPAN) {
        for (size_t g = start / group, i = 0; i < groups / LANES; i++, g += LANES) {
            FOR_EACH_TOKEN(t) {
                size_t at = (t * columns + w->column) / group + g;
                steps[t][i] = two_times(two_load(w->steps[0] + g, w->steps[1] + g), x->steps + at);
                if (!is_signed)
                    sums[t] = two_less_product(sums[t], two_load(w->offsets[0] + g, w->offsets[1] + g),
                                               x->sums + at);
            }
        }
        __asm__("" : "+m"(steps));
        const int8_t *in = x->levels + w->column + start;
#pragma GCC unroll 8
        for (size_t i = 0; i < SPAN; i += 32) {
            vtwo_codes codes =
                two_codes(w->levels[0] + start + i, w->levels[1] + start + i, is_signed ? -w->zero : 0);
            FOR_EACH_TOKEN(t) {
                sums[t] = two_dot(sums[t], codes, is_signed, in + t * columns + i,
                                  &steps[t][i / group / LANES], i / group % LANES, (i + 16) / group % LANES);
            }
        }
    }
    FOR_EACH_TOKEN(t) { totals[t] = sums[t]; }
#undef FOR_EACH_TOKEN
}

/* The small blocks after the last span, for one token. */
static void dot_tail(const quant_format *f, const expanded_piece *w, const quant_bytes *x, vtwo *total) {
    bool is_signed = is_read_signed(f);
    size_t shift = f->group == 16 ? 4 : 5, first = w->column >> shift;
    vfloat totals[2];
    memcpy(totals, total, sizeof totals);
    for (size_t i = w->count / SPAN * SPAN; i < w->count; i += 32) {
        size_t g = i >> shift, last = (i + 16) >> shift;
        for (size_t row = 0; row < 2; row++) {
            float steps[2] = { w->steps[row][g] * x->steps[first + g],
                               w->steps[row][last] * x->steps[first + last] };
            float offset = is_signed ? 0 : -w->offsets[row][g];
            totals[row] += codes_dot(v_set(offset * x->sums[first + g] / LANES),
                                     codes_plus(codes_load(w->levels[row] + i), is_signed ? -w->zero : 0),
                                     true, x->levels + w->column + i, steps, steps + (last - g));
        }
    }
    memcpy(total, totals, sizeof totals);
}

static void dot_piece(const quant_format *f, const expanded_piece *w, const quant_bytes *x, size_t tokens,
                      vtwo *totals) {
    bool is_signed = is_read_signed(f);
#define AS_FORMAT(taken, is_signed)                                                                          \
    (f->group == 16 ? dot_piece_as(taken, is_signed, 16, w, &from, totals + t)                               \
                    : dot_piece_as(taken, is_signed, 32, w, &from, totals + t))
    for (size_t t = 0, taken; t < tokens; t += taken) {
        quant_bytes from = quant_bytes_of_token(f, x, t);
        taken = tokens - t >= TOKEN_TILE ? TOKEN_TILE : 1;
        if (taken == TOKEN_TILE)
            is_signed ? AS_FORMAT(TOKEN_TILE, true) : AS_FORMAT(TOKEN_TILE, false);
        else
            is_signed ? AS_FORMAT(1, true) : AS_FORMAT(1, false);
    }
#undef AS_FORMAT
    for (size_t t = 0; w->count % SPAN && t < tokens; t++) {
        quant_bytes from = quant_bytes_of_token(f, x, t);
        dot_tail(f, w, &from, totals + t);
    }
}

static void dot_band(const quant_format *f, const uint8_t *weights, size_t rows, const quant_bytes *x,
                     size_t tokens, vtwo totals[BAND / 2][QUANT_MOST_DOTTED]) {
    size_t row_bytes = x->columns / f->block * f->bytes, ahead = rows * row_bytes;
    expanded_piece w;
    w.zero = f->zero;
    for (size_t pair = 0; pair < BAND / 2; pair++) memset(totals[pair], 0, tokens * sizeof(vtwo));
    for (w.column = 0; w.column < x->columns; w.column += PIECE) {
        w.count = GGUF_MIN(PIECE, x->columns - w.column);
        size_t at = w.column / f->block * f->bytes, bytes = w.count / f->block * f->bytes;
        for (size_t row = 0; row < rows; row += 2) {
            for (size_t i = 0; i < 2; i++) {
                /* The next band comes in as one stream. */
                for (size_t end = ahead + bytes; ahead < end; ahead += 64) quant_prefetch(weights, ahead);
                expand(f, weights + GGUF_MIN(row + i, rows - 1) * row_bytes + at, w.count, w.levels[i],
                       w.steps[i], w.offsets[i]);
            }
            dot_piece(f, &w, x, tokens, totals[row / 2]);
        }
    }
}

static void dot_expanded(const quant_format *f, const uint8_t *weights, size_t rows, const quant_bytes *x,
                         size_t tokens, float *y, size_t y_row) {
    for (size_t first = 0; first < rows; first += BAND) {
        vtwo totals[BAND / 2][QUANT_MOST_DOTTED];
        size_t count = GGUF_MIN(BAND, rows - first);
        dot_band(f, weights + first * (x->columns / f->block * f->bytes), count, x, tokens, totals);
        for (size_t t = 0; t < tokens; t++)
            for (size_t row = 0; row < count; row++)
                y[t * y_row + first + row] =
                    v_sum(v_load((const float *)&totals[row / 2][t] + row % 2 * LANES));
    }
}
