/* The kernels of narrow.h. Needs a vector_*.h with operations on bytes. */
#include "quant/kernels/narrow_pack_tmpl.h"

/* The sums in registers. Only AVX2 has so few as 16. */
enum { NARROW_ROWS = 4, NARROW_VECTORS = LANES == 8 ? 2 : 4 };

#define EACH_NARROW_SUM(i, j) NARROW_EACH(i, NARROW_ROWS) NARROW_EACH(j, NARROW_VECTORS)

/* Sums have the type that their instruction takes, or gcc copies them at every step. */
typedef int32_t vwords __attribute__((vector_size(sizeof(vint))));
typedef uint16_t vhalves __attribute__((vector_size(sizeof(vint))));
/* And without this it reorders additions, and runs out of registers. */
#define IN_THIS_ORDER(sum) __asm__("" : "+v"(sum))

static inline const int8_t *narrow_levels(const quant_narrow_block *blocks, size_t line) {
    return blocks[line / QUANT_NARROW_LINES].levels + narrow_levels_at(line % QUANT_NARROW_LINES);
}

/* The operands of the sums in registers. `right` is the block of their first column. */
typedef struct {
    const quant_narrow_block *left, *right;
    size_t row;
} narrow_corner;

/* Runs the statement for each word from byte `first` to `end` of the lines, with `left` and `right` set. The
 * block's rows share out the fetching of the next block. */
#define FOR_EACH_PRODUCT(at, first, end, statement)                                                          \
    for (size_t k = (first); k < (end); k += 16) {                                                           \
        quant_prefetch((at).left + 1, (at).row * QUANT_NARROW_DEPTH + NARROW_ROWS * k);                      \
        NARROW_EACH(word, 4) EACH_NARROW_SUM(i, j) {                                                         \
            vword left = vi_word(narrow_levels((at).left, (at).row) + (k + 4 * word) * LANES + 4 * i);       \
            vint right = vi_load(narrow_levels((at).right, j * LANES) + (k + 4 * word) * LANES);             \
            statement;                                                                                       \
        }                                                                                                    \
    }

static inline __attribute__((always_inline)) void sum_bytes(narrow_corner at, size_t depth,
                                                            vwords sums[][NARROW_VECTORS]) {
#ifdef VI_HAS_QUADS
    EACH_NARROW_SUM(i, j) sums[i][j] = (vwords)vi_set(at.left->starts[0][at.row + i]);
    FOR_EACH_PRODUCT(at, 0, depth, sums[i][j] = (vwords)vi_add_quads((vint)sums[i][j], right, left))
#else
    for (size_t run = 0; run < depth; run += NARROW_RUN) {
        vhalves halves[NARROW_ROWS][NARROW_VECTORS];
        EACH_NARROW_SUM(i, j) halves[i][j] = (vhalves)vi_set(at.left->starts[run / NARROW_RUN][at.row + i]);
        FOR_EACH_PRODUCT(at, run, run + NARROW_RUN, halves[i][j] += (vhalves)vi_multiply_pairs(right, left);
                         IN_THIS_ORDER(halves[i][j]))
        EACH_NARROW_SUM(i, j) sums[i][j] += (vwords)vi_widen_pairs((vint)halves[i][j]);
    }
#endif
}

typedef void narrow_adder(narrow_corner at, size_t depth, vwords sums[][NARROW_VECTORS]);

static inline __attribute__((always_inline)) void narrow_tile_by(narrow_adder *adder, size_t rows,
                                                                 size_t depth, const quant_narrow_block *left,
                                                                 const quant_narrow_block *right, float *c,
                                                                 size_t c_row, bool add) {
    if (!depth) return;
    for (size_t column = 0; column < QUANT_NARROW_PANEL; column += NARROW_VECTORS * LANES)
        for (narrow_corner at = { left, right + column / QUANT_NARROW_LINES, 0 }; at.row < rows;
             at.row += NARROW_ROWS) {
            vwords sums[NARROW_ROWS][NARROW_VECTORS];
            EACH_NARROW_SUM(i, j) sums[i][j] = (vwords)vi_set(0);
            adder(at, depth, sums);
            EACH_NARROW_SUM(i, j) {
                float *to = c + (at.row + i) * c_row + column + j * LANES;
                vfloat steps =
                    v_load(at.right[j * LANES / QUANT_NARROW_LINES].steps + j * LANES % QUANT_NARROW_LINES);
                v_store(to, v_muladd(vi_to_float((vint)sums[i][j]) * steps, v_set(left->steps[at.row + i]),
                                     add ? v_load(to) : v_set(0)));
            }
        }
}

static void narrow_tile(size_t rows, size_t depth, const quant_narrow_block *left,
                        const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    narrow_tile_by(sum_bytes, rows, depth, left, right, c, c_row, add);
}

#ifdef __x86_64__
static inline __attribute__((always_inline)) void sum_shorts(narrow_corner at, size_t depth,
                                                             vwords sums[][NARROW_VECTORS]) {
#ifdef VI_HAS_QUADS
    FOR_EACH_PRODUCT(at, 0, 2 * depth, sums[i][j] = (vwords)vi_add_shorts((vint)sums[i][j], right, left))
#else
    FOR_EACH_PRODUCT(at, 0, 2 * depth, sums[i][j] += (vwords)vi_multiply_shorts(right, left);
                     IN_THIS_ORDER(sums[i][j]))
#endif
}

static void narrow_tile_of_shorts(size_t rows, size_t depth, const quant_narrow_block *left,
                                  const quant_narrow_block *right, float *c, size_t c_row, bool add) {
    narrow_tile_by(sum_shorts, rows, depth, left, right, c, c_row, add);
}
#else
static quant_narrow_kernel *const narrow_tile_of_shorts = NULL;
#endif

static void add_narrow_kernels(quant_kernels *kernels) {
    kernels->pack_narrow = pack_narrow;
    kernels->narrow_tile = narrow_tile;
    kernels->narrow_tile_of_shorts = narrow_tile_of_shorts;
}
