/* Plain C: what every other level is checked against. */
#include <xxhash.h>

#include "quant/formats/decode.h"
#include "quant/kernels/vector_scalar.h"

#include "quant/kernels/common_tmpl.h"
#include "quant/kernels/narrow_pack_tmpl.h"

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

/* A group of a row, on either side of the integer GEMM. Compilers vectorize products of 16 bits best. */
typedef struct {
    float step, offset; /* For inputs, the offset is their sum. */
    int16_t levels[];
} short_group;

static size_t group_bytes(const quant_format *f) { return sizeof(short_group) + f->group * sizeof(int16_t); }

static quant_byte_sizes byte_sizes(const quant_format *f) {
    return (quant_byte_sizes){ QUANT_STRIP * group_bytes(f), PANEL * group_bytes(f) };
}

static void pack_strip(const quant_format *f, const float *in, size_t rows, size_t columns, void *strip) {
    int8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS], sums[QUANT_MAX_GROUPS];
    for (size_t i = 0; i < rows; i++) {
        char *out = (char *)strip + i * group_bytes(f);
        for (size_t column = 0; column < columns; column += f->block) {
            round_to_bytes(f, in + i * columns + column, &(quant_bytes){ levels, steps, sums, f->block });
            for (size_t g = 0; g < f->block / f->group; g++, out += byte_sizes(f).strip) {
                short_group *group = (void *)out;
                group->step = steps[g], group->offset = sums[g];
                for (size_t k = 0; k < f->group; k++) group->levels[k] = (int16_t)levels[g * f->group + k];
            }
        }
    }
}

static void pack_panel(const quant_format *f, const void *weights, size_t row_bytes, size_t rows,
                       size_t depth, void *panel) {
    uint8_t levels[QUANT_BYTE_DEPTH];
    float steps[QUANT_BYTE_DEPTH / 16], offsets[QUANT_BYTE_DEPTH / 16];
    if (rows < PANEL) memset(panel, 0, depth / f->group * byte_sizes(f).panel);
    for (size_t j = 0; j < rows; j++) {
        quant_expand(f, (const char *)weights + j * row_bytes, depth, levels, steps, offsets);
        for (size_t g = 0; g < depth / f->group; g++) {
            short_group *group = (void *)((char *)panel + (g * PANEL + j) * group_bytes(f));
            group->step = steps[g], group->offset = offsets[g];
            for (size_t k = 0; k < f->group; k++) group->levels[k] = levels[g * f->group + k];
        }
    }
}

static inline int32_t dot_of_16(const int16_t *a, const int16_t *b) {
    int32_t sum = 0;
#pragma GCC unroll 2 /* Any more, and gcc does not vectorize it. */
    for (size_t k = 0; k < 16; k++) sum += a[k] * b[k];
    return sum;
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const void *strip, size_t ahead,
                        const void *panel, float *c, size_t c_row, bool add) {
    (void)ahead;
    for (size_t i = 0; i < rows; i++, c += c_row) {
        float totals[PANEL] = { 0 };
        for (size_t g = 0; g < depth / f->group; g++) {
            const short_group *x =
                (const void *)((const char *)strip + (g * QUANT_STRIP + i) * group_bytes(f));
            for (size_t j = 0; j < PANEL; j++) {
                const short_group *w = (const void *)((const char *)panel + (g * PANEL + j) * group_bytes(f));
                int32_t sum = dot_of_16(w->levels, x->levels);
                if (f->group == 32) sum += dot_of_16(w->levels + 16, x->levels + 16);
                totals[j] += (float)sum * x->step * w->step - x->offset * w->offset;
            }
        }
        for (size_t j = 0; j < PANEL; j++) c[j] = add ? c[j] + totals[j] : totals[j];
    }
}

static void widen_line(const quant_narrow_block *block, size_t line, size_t depth, int16_t *out) {
    const int8_t *levels = block->levels + narrow_levels_at(line);
    if (block->has_shorts)
        memcpy(out, levels, depth * sizeof *out);
    else
        for (size_t k = 0; k < depth; k++) out[k] = (int16_t)levels[k];
}

static void narrow_tile(size_t rows, size_t depth, const quant_narrow_block *left,
                        const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    int16_t a[QUANT_NARROW_LINES][QUANT_NARROW_DEPTH], b[QUANT_NARROW_DEPTH];
    for (size_t i = 0; i < rows; i++) widen_line(left, i, depth, a[i]);
    for (size_t j = 0; j < QUANT_NARROW_PANEL; j++) {
        const quant_narrow_block *block = right + j / QUANT_NARROW_LINES;
        widen_line(block, j % QUANT_NARROW_LINES, depth, b);
        for (size_t i = 0; i < rows; i++) {
            int32_t sum = 0;
            for (size_t k = 0; k < depth; k++) sum += a[i][k] * b[k];
            float *to = c + i * c_row + j;
            *to = (float)sum * block->steps[j % QUANT_NARROW_LINES] * left->steps[i] + (add ? *to : 0);
        }
    }
}

static void pack_dotted(const quant_format *f, const float *in, size_t columns, quant_dotted *out,
                        size_t stride) {
    for (size_t column = 0; column < columns; column += QUANT_MAX_BLOCK, out += stride)
        round_to_bytes(f, in + column,
                       &(quant_bytes){ out->levels, out->steps, out->sums,
                                       GGUF_MIN(QUANT_MAX_BLOCK, columns - column) });
}

static void dot_row(const quant_format *f, const uint8_t *weights, const quant_dotted_rows *x, float *y,
                    size_t y_row) {
    uint8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS], totals[QUANT_MOST_DOTTED] = { 0 };
    for (size_t column = 0; column < x->columns; column += QUANT_MAX_BLOCK) {
        size_t count = GGUF_MIN(QUANT_MAX_BLOCK, x->columns - column);
        quant_expand(f, weights + column / f->block * f->bytes, count, levels, steps, offsets);
        const quant_dotted *in = x->blocks + column / QUANT_MAX_BLOCK * x->stride;
        for (size_t t = 0; t < x->tokens; t++, in++) {
            for (size_t g = 0; g < count / f->group; g++) {
                int32_t sum = 0;
                for (size_t i = g * f->group; i < (g + 1) * f->group; i++) sum += levels[i] * in->levels[i];
                totals[t] += (float)sum * in->steps[g] * steps[g] - in->sums[g] * offsets[g];
            }
        }
    }
    for (size_t t = 0; t < x->tokens; t++) y[t * y_row] = totals[t];
}

static void dot_bytes(const quant_format *f, const void *weights, size_t rows, const quant_dotted_rows *x,
                      float *y, size_t y_row) {
    for (size_t row = 0; row < rows; row++)
        dot_row(f, (const uint8_t *)weights + row * (x->columns / f->block * f->bytes), x, y + row, y_row);
}

static uint64_t checksum(const void *bytes, size_t size) { return XXH3_64bits(bytes, size); }

void quant_kernels_add_scalar(quant_kernels *kernels) {
    add_common_kernels(kernels);
    kernels->transpose = transpose;
    kernels->panel = PANEL;
    kernels->strip = strip;
    kernels->byte_sizes = byte_sizes;
    kernels->pack_strip = pack_strip;
    kernels->pack_panel = pack_panel;
    kernels->strip_bytes = strip_bytes;
    kernels->pack_narrow = pack_narrow;
    kernels->narrow_tile = kernels->narrow_tile_of_shorts = narrow_tile;
    kernels->expand = quant_expand;
    kernels->decode = quant_decode_plain;
    kernels->pack_dotted = pack_dotted;
    kernels->dot_bytes = dot_bytes;
    kernels->checksum = checksum;
}
