#include "quant/kernels/narrow.h"

#include <string.h>

#include "quant/kernels/values.h"

enum { LINES = QUANT_NARROW_LINES, PANEL = QUANT_NARROW_PANEL };

/* Without these, the rotation would turn a line of equal values into a spike. A hash of k picks each. */
#define SCRAMBLED(k) ((uint32_t)(k)*0x9E3779B1u)
#define SIGN(k) ((SCRAMBLED(k) ^ SCRAMBLED(k) >> 15) * 0x85EBCA6Bu >> 31 ? -1.0f : 1.0f)
#define SIGNS_4(k) SIGN(k), SIGN((k) + 1), SIGN((k) + 2), SIGN((k) + 3)
#define SIGNS_16(k) SIGNS_4(k), SIGNS_4((k) + 4), SIGNS_4((k) + 8), SIGNS_4((k) + 12)
#define SIGNS_64(k) SIGNS_16(k), SIGNS_16((k) + 16), SIGNS_16((k) + 32), SIGNS_16((k) + 48)
static const float signs[QUANT_NARROW_DEPTH] = { SIGNS_64(0), SIGNS_64(64), SIGNS_64(128), SIGNS_64(192) };

/* BF16 is transposed as it is, at half the cost, if its rows are whole words. */
static gguf_dtype gathered_type(const quant_rowset *x) {
    return x->dtype == GGUF_BF16 && x->size % 2 == 0 && x->stride % 4 == 0 ? GGUF_BF16 : GGUF_F32;
}

static void gather_rows(const quant_rowset *x, size_t first, size_t count, float (*words)[LINES]) {
    enum { AT_ONCE = 8 };
    alignas(64) float decoded[AT_ONCE][QUANT_NARROW_DEPTH];
    const char *row = (const char *)x->data + first * x->stride;
    if (x->dtype == gathered_type(x)) {
        quant_active()->transpose(row, x->stride / 4, count, gguf_dtype_bytes(x->dtype, x->size) / 4, words,
                                  LINES);
        return;
    }
    for (size_t done = 0; done < count; done += AT_ONCE) {
        size_t part = GGUF_MIN(AT_ONCE, count - done);
        for (size_t i = 0; i < part; i++, row += x->stride) quant_decode(x->dtype, row, decoded[i], x->size);
        quant_active()->transpose(decoded, QUANT_NARROW_DEPTH, part, x->size, *words + done, LINES);
    }
}

static void gather_columns(const quant_rowset *x, size_t first, size_t count, float (*words)[LINES]) {
    const char *row = (const char *)x->data + first * sizeof(float);
    for (size_t k = 0; k < x->count; k++, row += x->stride)
        if (count == LINES) /* Which needs no call. */
            memcpy(words[k], row, sizeof *words);
        else
            memcpy(words[k], row, count * sizeof(float));
}

static void pack(quant_side side, const quant_rowset *x, bool by_columns, const float *scales,
                 quant_narrow_block *out) {
    alignas(64) float words[QUANT_NARROW_DEPTH][LINES], factors[QUANT_NARROW_DEPTH] = { 0 };
    size_t lines = by_columns ? x->size : x->count, depth = by_columns ? x->count : x->size;
    size_t padded = gguf_round_up(depth, QUANT_NARROW_ROTATION), filled = gguf_div_up(lines, LINES);
    for (size_t k = 0; k < depth; k++) factors[k] = signs[k] * (scales ? scales[k] : 1);
    for (size_t i = 0; i < filled; i++) {
        size_t count = GGUF_MIN(LINES, lines - i * LINES);
        if (count < LINES || depth < padded) memset(words, 0, padded * sizeof *words);
        (by_columns ? gather_columns : gather_rows)(x, i * LINES, count, words);
        quant_active()->pack_narrow(side, gathered_type(x), words, factors, padded, out + i);
    }
    memset(out + filled, 0, (quant_narrow_blocks(side, lines) - filled) * sizeof *out);
}

void quant_narrow_pack_rows(quant_side side, const quant_rowset *rows, const float *scales,
                            quant_narrow_block *out) {
    pack(side, rows, false, scales, out);
}

void quant_narrow_pack(quant_side side, quant_view x, size_t lines, size_t depth, const float *scales,
                       quant_narrow_block *out) {
    quant_rowset rows = { GGUF_F32, x.data, x.row * sizeof(float), lines, depth },
                 columns = { GGUF_F32, x.data, x.step * sizeof(float), depth, lines };
    pack(side, x.step == 1 ? &rows : &columns, x.step != 1, scales, out);
}

void quant_narrow_product(size_t rows, size_t columns, size_t depth, const quant_narrow_block *left,
                          const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    if (!rows) return;
    quant_narrow_kernel *tile =
        left->has_shorts ? quant_active()->narrow_tile_of_shorts : quant_active()->narrow_tile;
    depth = gguf_round_up(depth, QUANT_NARROW_ROTATION);
    for (size_t column = 0; column < columns; column += PANEL, right += PANEL / LINES)
        for (size_t row = 0; row < rows; row += LINES) {
            size_t height = GGUF_MIN(LINES, rows - row), width = GGUF_MIN(PANEL, columns - column);
            float *to = c + row * c_row + column;
            if (height == LINES && width == PANEL) {
                tile(height, depth, left + row / LINES, right, to, c_row, add);
                continue;
            }
            float edge[LINES][PANEL] = { 0 };
            for (size_t i = 0; add && i < height; i++) memcpy(edge[i], to + i * c_row, width * sizeof *to);
            tile(height, depth, left + row / LINES, right, edge[0], PANEL, add);
            for (size_t i = 0; i < height; i++) memcpy(to + i * c_row, edge[i], width * sizeof *to);
        }
}
