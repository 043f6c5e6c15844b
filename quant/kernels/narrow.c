#include "quant/kernels/narrow.h"

#include <string.h>

enum { LINES = QUANT_NARROW_LINES, PANEL = QUANT_NARROW_PANEL };

/* Without these, the rotation would turn a line of equal values into a spike. */
static inline float sign_at(uint32_t k) {
    k *= 0x9E3779B1u;
    return (k ^ k >> 15) * 0x85EBCA6Bu >> 31 ? -1.0f : 1.0f;
}

static void gather(quant_view x, size_t lines, size_t depth, float (*values)[LINES]) {
    if (x.step == 1)
        quant_active()->transpose(x.data, x.row, lines, depth, values, LINES);
    else if (lines == LINES)
        for (size_t k = 0; k < depth; k++) memcpy(values[k], x.data + k * x.step, sizeof *values);
    else
        for (size_t k = 0; k < depth; k++) memcpy(values[k], x.data + k * x.step, lines * sizeof(float));
}

void quant_narrow_pack(quant_side side, quant_view x, size_t lines, size_t depth, const float *scales,
                       quant_narrow_block *out) {
    alignas(64) float values[QUANT_NARROW_DEPTH][LINES], factors[QUANT_NARROW_DEPTH] = { 0 };
    size_t padded = gguf_round_up(depth, QUANT_NARROW_ROTATION), filled = gguf_div_up(lines, LINES);
    for (uint32_t k = 0; k < depth; k++) factors[k] = sign_at(k) * (scales ? scales[k] : 1);
    for (size_t i = 0; i < filled; i++, x.data += LINES * x.row) {
        size_t count = GGUF_MIN(LINES, lines - i * LINES), whole = count == LINES ? depth : 0;
        memset(values + whole, 0, (padded - whole) * sizeof *values);
        gather(x, count, depth, values);
        quant_active()->pack_narrow(values[0], factors, padded, side == QUANT_RIGHT, out + i);
    }
    memset(out + filled, 0, (quant_narrow_blocks(side, lines) - filled) * sizeof *out);
}

void quant_narrow_product(size_t rows, size_t columns, size_t depth, const quant_narrow_block *left,
                          const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    const quant_kernels *kernels = quant_active();
    depth = gguf_round_up(depth, QUANT_NARROW_ROTATION);
    for (size_t column = 0; column < columns; column += PANEL, right += PANEL / LINES)
        for (size_t row = 0; row < rows; row += LINES) {
            size_t height = GGUF_MIN(LINES, rows - row), width = GGUF_MIN(PANEL, columns - column);
            float *to = c + row * c_row + column, edge[LINES][PANEL];
            if (height == LINES && width == PANEL) {
                kernels->narrow_tile(height, depth, left + row / LINES, right, to, c_row, add);
                continue;
            }
            kernels->narrow_tile(height, depth, left + row / LINES, right, edge[0], PANEL, false);
            for (size_t i = 0; i < height; i++, to += c_row)
                for (size_t j = 0; j < width; j++) to[j] = add ? to[j] + edge[i][j] : edge[i][j];
        }
}
