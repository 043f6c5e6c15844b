#include "quant/kernels/narrow.h"

#include <string.h>

#include "quant/kernels/values.h"

enum { LINES = QUANT_NARROW_LINES, PANEL = QUANT_NARROW_PANEL };

/* Without these, the rotation would turn a line of equal values into a spike. */
static inline float sign_at(uint32_t k) {
    k *= 0x9E3779B1u;
    return (k ^ k >> 15) * 0x85EBCA6Bu >> 31 ? -1.0f : 1.0f;
}

/* Sets values[k][i] for `count` lines from `first` on. The source's rows are lines, or else hold one value of
 * each. */
typedef void gatherer(const quant_rowset *source, size_t first, size_t count, float (*values)[LINES]);

static void gather_rows(const quant_rowset *x, size_t first, size_t count, float (*values)[LINES]) {
    enum { AT_ONCE = 8 };
    alignas(64) float decoded[AT_ONCE][QUANT_NARROW_DEPTH];
    const char *row = (const char *)x->data + first * x->stride;
    if (x->dtype == GGUF_F32) {
        quant_active()->transpose(row, x->stride / sizeof(float), count, x->size, values, LINES);
        return;
    }
    for (size_t done = 0; done < count; done += AT_ONCE) {
        size_t part = GGUF_MIN(AT_ONCE, count - done);
        for (size_t i = 0; i < part; i++, row += x->stride) quant_decode(x->dtype, row, decoded[i], x->size);
        quant_active()->transpose(decoded, QUANT_NARROW_DEPTH, part, x->size, *values + done, LINES);
    }
}

static void gather_columns(const quant_rowset *x, size_t first, size_t count, float (*values)[LINES]) {
    const char *row = (const char *)x->data + first * sizeof(float);
    for (size_t k = 0; k < x->count; k++, row += x->stride)
        if (count == LINES)
            memcpy(values[k], row, sizeof *values);
        else
            memcpy(values[k], row, count * sizeof(float));
}

static void pack(quant_side side, gatherer *gather, const quant_rowset *source, size_t lines, size_t depth,
                 const float *scales, quant_narrow_block *out) {
    alignas(64) float values[QUANT_NARROW_DEPTH][LINES], factors[QUANT_NARROW_DEPTH] = { 0 };
    size_t padded = gguf_round_up(depth, QUANT_NARROW_ROTATION), filled = gguf_div_up(lines, LINES);
    for (uint32_t k = 0; k < depth; k++) factors[k] = sign_at(k) * (scales ? scales[k] : 1);
    for (size_t i = 0; i < filled; i++) {
        size_t count = GGUF_MIN(LINES, lines - i * LINES), whole = count == LINES ? depth : 0;
        memset(values + whole, 0, (padded - whole) * sizeof *values);
        gather(source, i * LINES, count, values);
        quant_active()->pack_narrow(side, values[0], factors, padded, out + i);
    }
    memset(out + filled, 0, (quant_narrow_blocks(side, lines) - filled) * sizeof *out);
}

void quant_narrow_pack_rows(quant_side side, const quant_rowset *rows, const float *scales,
                            quant_narrow_block *out) {
    pack(side, gather_rows, rows, rows->count, rows->size, scales, out);
}

void quant_narrow_pack(quant_side side, quant_view x, size_t lines, size_t depth, const float *scales,
                       quant_narrow_block *out) {
    if (x.step == 1)
        quant_narrow_pack_rows(side, &(quant_rowset){ GGUF_F32, x.data, x.row * sizeof(float), lines, depth },
                               scales, out);
    else
        pack(side, gather_columns, &(quant_rowset){ GGUF_F32, x.data, x.step * sizeof(float), depth, lines },
             lines, depth, scales, out);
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
