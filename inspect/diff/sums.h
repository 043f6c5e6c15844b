/* How far apart two lists of numbers are. */
#ifndef INSPECT_DIFF_SUMS_H
#define INSPECT_DIFF_SUMS_H

#include <stddef.h>
#include <stdint.h>

/* Start from { 0 }. Places where either side is NaN or infinite stay out of the sums. */
typedef struct {
    double aa, bb, ab, dd; /* Sums of products, with d = b - a. */
    double largest;        /* The largest |d|. */
    uint64_t largest_at;   /* Its first index. */
    uint64_t non_finite;   /* Places where the sides differ, and one is NaN or infinite. */
} diff_sums;

/* `first` is the place of a[0] in the whole. */
void diff_sums_add(diff_sums *sums, const float *a, const float *b, size_t count, uint64_t first);
void diff_sums_merge(diff_sums *sums, const diff_sums *later);

/* The RMS of the difference over that of A, or 1 if only A is all zeros. */
double diff_relative(const diff_sums *sums);
/* 1 if both are all zeros, and 0 if one is. */
double diff_cosine(const diff_sums *sums);
/* The same as diff_relative() for two short lists. */
double diff_distance(const float *a, const float *b, size_t count);

#endif
