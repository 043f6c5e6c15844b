#include "inspect/diff/sums.h"

#include <math.h>

#include "inspect/scan.h"
#include "quant/kernels/kernels.h"

void diff_sums_merge(diff_sums *sums, const diff_sums *later) {
    sums->aa += later->aa, sums->bb += later->bb, sums->ab += later->ab, sums->dd += later->dd;
    sums->non_finite += later->non_finite;
    if (later->largest <= sums->largest) return;
    sums->largest = later->largest;
    sums->largest_at = later->largest_at;
}

static void add_in_double(diff_sums *sums, const float *a, const float *b, size_t count, uint64_t first) {
    for (size_t i = 0; i < count; i++) {
        double x = a[i], y = b[i], d = y - x;
        if (isfinite(d))
            diff_sums_merge(sums, &(diff_sums){ .aa = x * x,
                                                .bb = y * y,
                                                .ab = x * y,
                                                .dd = d * d,
                                                .largest = fabs(d),
                                                .largest_at = first + i });
        else
            sums->non_finite += x != y && !(isnan(x) && isnan(y));
    }
}

/* In single precision, unless that overflows or underflows. */
static void add_tile(diff_sums *sums, const float *a, const float *b, size_t count, uint64_t first) {
    const quant_kernels *k = quant_active();
    float gaps[INSPECT_TILE];
    for (size_t i = 0; i < count; i++) gaps[i] = fabsf(b[i] - a[i]);
    diff_sums tile = { .aa = k->dot(GGUF_F32, a, a, count),
                       .bb = k->dot(GGUF_F32, b, b, count),
                       .ab = k->dot(GGUF_F32, a, b, count),
                       .dd = k->dot(GGUF_F32, gaps, gaps, count),
                       .largest = k->max(gaps, count) };
    if (!isfinite(tile.aa + tile.bb + tile.dd) || (tile.largest > 0 && tile.largest < 1e-15)) {
        add_in_double(sums, a, b, count, first);
        return;
    }
    if (tile.largest > sums->largest) tile.largest_at = first + quant_index_of_max(gaps, count);
    diff_sums_merge(sums, &tile);
}

void diff_sums_add(diff_sums *sums, const float *a, const float *b, size_t count, uint64_t first) {
    for (size_t at = 0; at < count; at += INSPECT_TILE)
        add_tile(sums, a + at, b + at, GGUF_MIN(count - at, (size_t)INSPECT_TILE), first + at);
}

double diff_relative(const diff_sums *sums) {
    return sums->aa > 0 ? sqrt(sums->dd / sums->aa) : sums->dd > 0;
}

double diff_cosine(const diff_sums *sums) {
    if (sums->dd == 0) return 1;
    return sums->aa > 0 && sums->bb > 0 ? fmax(fmin(sums->ab / sqrt(sums->aa * sums->bb), 1), -1) : 0;
}

double diff_distance(const float *a, const float *b, size_t count) {
    diff_sums sums = { 0 };
    diff_sums_add(&sums, a, b, count, 0);
    return sums.non_finite ? INFINITY : diff_relative(&sums);
}
