/* The parts of solving with a factor that are no products. A row of x has a value for each position. */

#define POSITIONS(order) ((GLOBAL const uint32_t *)ROW(order, 0))

KERNEL columns_to_positions(ROWS(out), ROWS(x), ROWS(order)) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] = ROW(x, t)[POSITIONS(order)[i]];
}

KERNEL positions_to_columns(ROWS(out), ROWS(x), ROWS(order)) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[POSITIONS(order)[i]] = ROW(x, t)[i];
}

KERNEL divide_columns(ROWS(x), ROWS(divisors)) {
    EACH_VALUE(x.rows, x.columns);
    ROW(x, t)[i] /= ROW(divisors, 0)[i];
}

/* A thread takes a row. The corner has ones on its diagonal, and is read only above that. */
KERNEL substitute_forward(ROWS(x), ROWS(corner)) {
    if (INDEX >= x.rows) return;
    GLOBAL float *row = ROW(x, INDEX);
    for (uint64_t p = 1; p < x.columns; p++) {
        float sum = row[p];
        for (uint64_t k = 0; k < p; k++) sum = fmaf(-row[k], ROW(corner, k)[p], sum);
        row[p] = sum;
    }
}

KERNEL substitute_back(ROWS(x), ROWS(corner)) {
    if (INDEX >= x.rows) return;
    GLOBAL float *row = ROW(x, INDEX);
    for (uint64_t p = x.columns; p-- > 0;) {
        float sum = row[p];
        for (uint64_t k = p + 1; k < x.columns; k++) sum = fmaf(-row[k], ROW(corner, p)[k], sum);
        row[p] = sum;
    }
}
