/* The kernels of narrow.h. Needs a vector_*.h with operations on bytes. */
#include "quant/kernels/narrow_pack_tmpl.h"

/* The sums in registers. Only AVX2 has so few as 16. */
enum { NARROW_ROWS = 4, NARROW_VECTORS = LANES == 8 ? 2 : 4 };

#define EACH_NARROW_SUM(i, j) NARROW_EACH(i, NARROW_ROWS) NARROW_EACH(j, NARROW_VECTORS)

/* The sums have the type that their instruction takes, or gcc copies them at every step. */
#ifdef VI_HAS_QUADS
typedef int32_t vsums __attribute__((vector_size(sizeof(vint))));
static inline vsums add_to_run(vsums sum, vint right, vword left) {
    return (vsums)vi_add_quads((vint)sum, right, left);
}
static inline vint end_run(vint total, vsums sum) { return (void)total, (vint)sum; }
#else
typedef uint16_t vsums __attribute__((vector_size(sizeof(vint))));
static inline vsums add_to_run(vsums sum, vint right, vword left) {
    sum += (vsums)vi_multiply_pairs(right, left);
    __asm__("" : "+v"(sum)); /* Or gcc reorders the additions, and runs out of registers. */
    return sum;
}
static inline vint end_run(vint total, vsums sum) { return vi_add32(total, vi_widen_pairs((vint)sum)); }
#endif

static inline const int8_t *narrow_levels(const quant_narrow_block *blocks, size_t line) {
    return blocks[line / QUANT_NARROW_LINES].levels + narrow_levels_at(line % QUANT_NARROW_LINES);
}

/* `right` is the block of the first column. */
static inline void narrow_sums(size_t depth, const quant_narrow_block *left, size_t row,
                               const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    const int8_t *levels = narrow_levels(left, row);
    vint totals[NARROW_ROWS][NARROW_VECTORS];
    vsums sums[NARROW_ROWS][NARROW_VECTORS];
    EACH_NARROW_SUM(i, j) totals[i][j] = vi_set(0);
    size_t k = 0;
    do {
        EACH_NARROW_SUM(i, j) sums[i][j] = (vsums)vi_set(left->starts[k / NARROW_RUN][row + i]);
        size_t end = NARROW_IN_HALVES ? k + NARROW_RUN : depth;
        do {
            NARROW_EACH(quad, 4) {
                size_t at = (k + 4 * quad) * LANES;
                vint columns[NARROW_VECTORS];
                NARROW_EACH(j, NARROW_VECTORS) columns[j] = vi_load(narrow_levels(right, j * LANES) + at);
                EACH_NARROW_SUM(i, j)
                sums[i][j] = add_to_run(sums[i][j], columns[j], vi_word(levels + at + 4 * i));
            }
        } while ((k += 16) < end);
        EACH_NARROW_SUM(i, j) totals[i][j] = end_run(totals[i][j], sums[i][j]);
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
