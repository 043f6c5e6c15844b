/* The kernels of narrow.h. Needs a vector_*.h with operations on bytes. */
#include "quant/kernels/narrow_pack_tmpl.h"

/* The sums in registers. Only AVX2 has so few as 16. */
enum { NARROW_ROWS = 4, NARROW_VECTORS = LANES == 8 ? 2 : 4 };

#define EACH_NARROW_SUM(i, j) NARROW_EACH(i, NARROW_ROWS) NARROW_EACH(j, NARROW_VECTORS)

static inline vint add_narrow_products(vint sum, vint right, vword left) {
#ifdef VI_HAS_QUADS
    sum = vi_add_quads(sum, right, left);
#else
    sum = vi_add16(sum, vi_multiply_pairs(right, left));
#endif
#ifdef __x86_64__
    __asm__("" : "+v"(sum)); /* Or gcc reorders the sums, and spills them. */
#endif
    return sum;
}

static inline vint end_narrow_run(vint total, vint sum) {
#ifdef VI_HAS_QUADS
    (void)total;
    return sum;
#else
    return vi_add32(total, vi_widen_pairs(sum));
#endif
}

static inline const int8_t *narrow_levels(const quant_narrow_block *blocks, size_t line) {
    return blocks[line / QUANT_NARROW_LINES].levels + narrow_levels_at(line % QUANT_NARROW_LINES);
}

/* `right` is the block of the first column. */
static inline void narrow_sums(size_t depth, const quant_narrow_block *left, size_t row,
                               const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    const int8_t *levels = narrow_levels(left, row);
    vint totals[NARROW_ROWS][NARROW_VECTORS], sums[NARROW_ROWS][NARROW_VECTORS];
    EACH_NARROW_SUM(i, j) totals[i][j] = vi_set(0);
    size_t k = 0;
    do {
        EACH_NARROW_SUM(i, j) sums[i][j] = vi_set(left->starts[k / NARROW_RUN][row + i]);
        size_t end = NARROW_IN_HALVES ? k + NARROW_RUN : depth;
#pragma GCC unroll 4
        for (; k < end; k += 4) {
            vint columns[NARROW_VECTORS];
            NARROW_EACH(j, NARROW_VECTORS) columns[j] = vi_load(narrow_levels(right, j * LANES) + k * LANES);
            NARROW_EACH(i, NARROW_ROWS) {
                vword word = vi_word(levels + k * LANES + 4 * i);
                NARROW_EACH(j, NARROW_VECTORS) sums[i][j] = add_narrow_products(sums[i][j], columns[j], word);
            }
        }
        EACH_NARROW_SUM(i, j) totals[i][j] = end_narrow_run(totals[i][j], sums[i][j]);
    } while (NARROW_IN_HALVES && k < depth);
    EACH_NARROW_SUM(i, j) {
        float *to = c + i * c_row + j * LANES;
        vfloat steps = v_load(right[j * LANES / QUANT_NARROW_LINES].steps + j * LANES % QUANT_NARROW_LINES);
        v_store(to, v_muladd(vi_to_float(totals[i][j]) * steps, v_set(left->steps[row + i]),
                             add ? v_load(to) : v_set(0)));
    }
}

static void narrow_tile(size_t rows, size_t depth, const quant_narrow_block *left,
                        const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    for (size_t column = 0; column < QUANT_NARROW_PANEL; column += NARROW_VECTORS * LANES)
        for (size_t row = 0; row < rows; row += NARROW_ROWS)
            narrow_sums(depth, left, row, right + column / QUANT_NARROW_LINES, c + row * c_row + column,
                        c_row, add);
}

static void add_narrow_kernels(quant_kernels *kernels) {
    kernels->pack_narrow = pack_narrow;
    kernels->narrow_tile = narrow_tile;
}
