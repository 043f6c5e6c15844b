/* Plain C: what every other level is checked against. */
#include "quant/kernels/vector_scalar.h"

#include "quant/kernels/common_tmpl.h"

enum { PANEL = 16 };

static void transpose(const void *in, size_t in_row, size_t rows, size_t columns, void *out, size_t out_row) {
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            memcpy((char *)out + 4 * (j * out_row + i), (const char *)in + 4 * (i * in_row + j), 4);
}

static void strip(size_t rows, size_t depth, const float *a, size_t a_row, size_t a_step, const float *panel,
                  float *c, size_t c_row, bool add) {
    for (size_t i = 0; i < rows; i++, a += a_row, c += c_row) {
        float sums[PANEL] = { 0 };
        for (size_t k = 0; k < depth; k++)
#pragma GCC unroll 4 /* Any more, and gcc vectorizes along k instead. */
            for (size_t j = 0; j < PANEL; j++) sums[j] += a[k * a_step] * panel[k * PANEL + j];
        for (size_t j = 0; j < PANEL; j++) c[j] = add ? c[j] + sums[j] : sums[j];
    }
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const quant_bytes *x,
                        const quant_byte_panel *panel, float *c, size_t c_row, bool add) {
    for (size_t i = 0; i < rows; i++, c += c_row) {
        float totals[PANEL] = { 0 };
        for (size_t g = 0, at = i * x->columns / f->group; g < depth / f->group; g++, at++) {
            int32_t sums[PANEL] = { 0 };
            for (size_t k = g * f->group; k < (g + 1) * f->group; k += 4) {
                const int8_t *in = x->levels + i * x->columns + k;
                const uint8_t *w = panel->levels + k * PANEL;
                for (size_t j = 0; j < PANEL; j++, w += 4)
                    sums[j] += w[0] * in[0] + w[1] * in[1] + w[2] * in[2] + w[3] * in[3];
            }
            for (size_t j = 0; j < PANEL; j++)
                totals[j] += (float)sums[j] * x->steps[at] * panel->steps[g * PANEL + j] -
                             x->sums[at] * panel->offsets[g * PANEL + j];
        }
        for (size_t j = 0; j < PANEL; j++) c[j] = add ? c[j] + totals[j] : totals[j];
    }
}

static float dot_bytes(const quant_format *f, const void *weights, const quant_bytes *x, size_t count) {
    uint8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS], total = 0;
    for (size_t start = 0, at = 0; start < count; start += f->block) {
        quant_expand(f, (const uint8_t *)weights + start / f->block * f->bytes, f->block, levels, steps,
                     offsets);
        for (size_t g = 0; g < f->block / f->group; g++, at++) {
            int32_t sum = 0;
            for (size_t i = g * f->group; i < (g + 1) * f->group; i++)
                sum += levels[i] * x->levels[start + i];
            total += (float)sum * x->steps[at] * steps[g] - x->sums[at] * offsets[g];
        }
    }
    return total;
}

void quant_kernels_add_scalar(quant_kernels *kernels) {
    add_common_kernels(kernels);
    kernels->transpose = transpose;
    kernels->panel = PANEL;
    kernels->strip = strip;
    kernels->strip_bytes = strip_bytes;
    kernels->dot_bytes = dot_bytes;
}
