/* The tokens' weights, the passes over a Hessian that is being factored, and folding. */

KERNEL weigh_rows(ROWS(weights), ROWS(roots), ROWS(x), float epsilon) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL const float *row = ROW(x, GROUP);
    float sum = 0;
    FOR_SHARE(i, x.columns) sum = fmaf(row[i], row[i], sum);
    sum = group_sum(sum, shared);
    if (THREAD == 0) {
        float weight = *ROW(weights, GROUP) / (sum / (float)x.columns + epsilon + 1e-12f);
        *ROW(weights, GROUP) = weight;
        *ROW(roots, GROUP) = sqrtf(weight);
    }
}

/* It reads only above the diagonal and writes only below, so `out` may be `h`. */
KERNEL permute_below(ROWS(out), ROWS(h), ROWS(order), ROWS(roots)) {
    const uint64_t p = GROUP;
    GLOBAL const uint32_t *column = (GLOBAL const uint32_t *)ROW(order, 0);
    GLOBAL const float *root = ROW(roots, 0);
    const uint64_t a = column[p];
    FOR_SHARE(q, p) {
        const uint64_t b = column[q];
        ROW(out, p)[q] = (a < b ? ROW(h, a)[b] : ROW(h, b)[a]) / (root[p] * root[q]);
    }
}

KERNEL mirror_above(ROWS(out)) {
    const uint64_t p = GROUP;
    FOR_SHARE(i, out.columns - p) ROW(out, p)[p + i] = i ? ROW(out, p + i)[p] : 1;
}

KERNEL scale_factor_rows(ROWS(u), ROWS(scales)) {
    GLOBAL float *row = ROW(u, GROUP) + GROUP;
    GLOBAL const float *scale = ROW(scales, 0) + GROUP;
    const float inverse = 1 / (row[0] * scale[0]);
    BARRIER(); /* All have read the diagonal. */
    FOR_SHARE(i, u.columns - GROUP) row[i] = i ? row[i] * (scale[i] * inverse) : 1;
}

KERNEL fold_rows(ROWS(x), ROWS(scales), ROWS(divisors)) {
    EACH_VALUE(x.rows, x.columns);
    float value = ROW(x, t)[i] * (HAS(scales) ? ROW(scales, 0)[i] : 1);
    ROW(x, t)[i] = HAS(divisors) ? value / *ROW(divisors, t) : value;
}
