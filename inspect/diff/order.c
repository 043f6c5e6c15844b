#include "inspect/diff/order.h"

#include <inttypes.h>
#include <math.h>

#include "libgguf/support/random.h"
#include "quant/kernels/kernels.h"

enum {
    SAMPLES = 24,
    LEAST_VALUES = 16, /* Fewer can agree by chance. */
    LARGEST_HEAD = 1024,
};

/* Of the top left corners: how far B is from A, and from A turned over. */
static void compare_corners(const float *a, size_t a_row, const float *b, size_t b_row, size_t size,
                            double *straight, double *turned) {
    float column[DIFF_SAMPLE_VALUES];
    diff_sums along = { 0 }, across = { 0 };
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j < size; j++) column[j] = b[j * b_row + i];
        diff_sums_add(&along, a + i * a_row, b + i * b_row, size, 0);
        diff_sums_add(&across, a + i * a_row, column, size, 0);
    }
    *straight = diff_relative(&along);
    *turned = diff_relative(&across);
}

bool diff_test_transposed(const diff_weights *w, diff_tensor *t, gguf_error *err) {
    size_t a_row = diff_sample_length(t->a), b_row = diff_sample_length(t->b), size = GGUF_MIN(a_row, b_row);
    if (t->a->shape[0] != t->b->shape[1] || t->a->shape[1] != t->b->shape[0] || size < 2) return true;
    float *a = gguf_alloc_aligned(size * (a_row + b_row), sizeof *a, err);
    if (!a) return false;
    float *b = a + size * a_row;
    bool ok = diff_read_rows(w->sources[0], t->a, 0, size, a_row, a, err) &&
              diff_read_rows(w->sources[1], t->b, 0, size, b_row, b, err);
    double straight = 0, turned = 0;
    if (ok) compare_corners(a, a_row, b, b_row, size, &straight, &turned);
    if (turned < DIFF_SAME && turned < straight / 2)
        diff_set_fault(t, "transposed", "B is A transposed");
    else if (ok && !diff_shapes_agree(t) && diff_distance(a, b, size) < DIFF_SAME)
        diff_set_fault(t, "transposed", "its shape is transposed, but its values are in the same order");
    free(a);
    return ok;
}

/* RoPE pairs element i of a head with element i + size/2 in one convention, and 2i with 2i + 1 in the other.
 */
static uint64_t interleaved(uint64_t row, uint64_t head_size) {
    uint64_t i = row % head_size, half = head_size / 2;
    return row - i + (i < half ? 2 * i : 2 * (i - half) + 1);
}

static void name_rope_order(diff_tensor *t, const char *things, uint64_t head_size, bool in_b) {
    diff_set_fault(t, "permuted",
                   "its %s are permuted: %s interleaves the halves of each head of %" PRIu64
                   " for RoPE, once more than %s does",
                   things, in_b ? "B" : "A", head_size, in_b ? "A" : "B");
}

/* A row of A that is not in its place in B. */
typedef struct {
    uint64_t row, found_at;
    double energy, gap; /* The squared distance to the nearest row of B so far. */
    float values[DIFF_SAMPLE_VALUES];
} stray;

typedef struct {
    stray items[SAMPLES];
    size_t count;
} strays;

static bool find_strays(const diff_weights *w, const diff_tensor *t, strays *out, gguf_error *err) {
    size_t length = diff_sample_length(t->a);
    uint64_t seed = 0;
    float in_place[DIFF_SAMPLE_VALUES];
    /* A few misplaced rows show only at the largest difference. */
    for (int i = 0; i < SAMPLES && (i < 1 || diff_relative(&t->sums) > DIFF_SAME / 2); i++) {
        stray *s = &out->items[out->count];
        s->row = i ? gguf_random(&seed) % gguf_tensor_rows(t->a) : t->sums.largest_at / t->a->shape[0];
        if (!diff_read_rows(w->sources[0], t->a, s->row, 1, length, s->values, err) ||
            !diff_read_rows(w->sources[1], t->b, s->row, 1, length, in_place, err))
            return false;
        diff_sums sums = { 0 };
        diff_sums_add(&sums, s->values, in_place, length, 0);
        s->energy = sums.aa;
        s->gap = fmin(DIFF_SAME * DIFF_SAME * sums.aa, sums.dd / 4);
        s->found_at = s->row;
        out->count += sums.aa > 0 && diff_relative(&sums) > DIFF_SAME;
    }
    return true;
}

static bool search_rows(const diff_weights *w, const diff_tensor *t, strays *all, gguf_error *err) {
    const quant_kernels *k = quant_active();
    size_t length = diff_sample_length(t->b), most = diff_rows_at_once(t->b);
    uint64_t rows = gguf_tensor_rows(t->b);
    float *band = gguf_alloc_aligned(most * length, sizeof *band, err);
    bool ok = band != NULL;
    for (uint64_t row = 0; ok && row < rows; row++) {
        if (row % most == 0 && !(ok = diff_read_rows(w->sources[1], t->b, row,
                                                     (size_t)GGUF_MIN(most, rows - row), length, band, err)))
            break;
        const float *values = band + row % most * length;
        double energy = k->dot(GGUF_F32, values, values, length);
        for (stray *s = all->items; s < all->items + all->count; s++) {
            double gap = s->energy + energy - 2.0 * k->dot(GGUF_F32, s->values, values, length);
            if (gap < s->gap) s->gap = gap, s->found_at = row;
        }
    }
    free(band);
    return ok;
}

static bool follow_rope_order(const strays *all, uint64_t head_size, bool in_b) {
    for (const stray *s = all->items; s < all->items + all->count; s++)
        if (s->found_at != s->row &&
            interleaved(in_b ? s->row : s->found_at, head_size) != (in_b ? s->found_at : s->row))
            return false;
    return true;
}

bool diff_test_permuted_rows(const diff_weights *w, diff_tensor *t, gguf_error *err) {
    enum { ENOUGH_FOR_A_PATTERN = 4 };
    if (t->a->shape[0] < LEAST_VALUES) return true;
    strays all = { .count = 0 };
    if (!find_strays(w, t, &all, err) || (all.count && !search_rows(w, t, &all, err))) return false;
    const stray *example = NULL;
    size_t found = 0;
    for (const stray *s = all.items; s < all.items + all.count; s++)
        if (s->found_at != s->row && !found++) example = s;
    if (!example || 4 * found < 3 * all.count) return true;
    diff_set_fault(t, "permuted", "its rows are permuted: row %" PRIu64 " of A is row %" PRIu64 " of B",
                   example->row, example->found_at);
    for (uint64_t size = 4; found >= ENOUGH_FOR_A_PATTERN && size <= LARGEST_HEAD; size += 2)
        for (int in_b = 0; in_b < 2 && t->a->shape[1] % size == 0; in_b++)
            if (follow_rope_order(&all, size, in_b)) name_rope_order(t, "rows", size, in_b);
    return true;
}

static int ascending(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

void diff_test_permuted_values(diff_tensor *t, float *a, float *b) {
    size_t count = (size_t)t->a->shape[0];
    double slack = 1e-2 * t->sums.largest;
    if (count < LEAST_VALUES) return;
    for (uint64_t size = 4; size <= LARGEST_HEAD; size += 2) {
        for (int in_b = 0; in_b < 2 && count % size == 0; in_b++) {
            size_t i = 0;
            while (i < count && fabsf((in_b ? a : b)[i] - (in_b ? b : a)[interleaved(i, size)]) <= slack) i++;
            if (i == count) name_rope_order(t, "values", size, in_b);
        }
    }
    qsort(a, count, sizeof *a, ascending);
    qsort(b, count, sizeof *b, ascending);
    if (!t->fault && diff_distance(a, b, count) < 1e-3 * diff_relative(&t->sums))
        diff_set_fault(t, "permuted", "its values are permuted");
}
