/* Sums of squares, and the parts of Gram matrices and of Cholesky's factorization that are no products. */

/* As in symmetric.c. */
#define SQUARED_COLUMNS 16
#define PIVOT_ROWS 64
#define SOLVED_COLUMNS 32

/* A work-group takes a few columns, and its threads share out the rows. */
KERNEL add_column_squares(ROWS(sums), ROWS(x)) {
    SHARED float parts[GROUP_THREADS];
    const uint64_t column = GROUP * SQUARED_COLUMNS + THREAD % SQUARED_COLUMNS;
    const uint64_t rows = column < x.columns ? x.rows : 0;
    float sum = 0;
#pragma unroll 8
    for (uint64_t t = THREAD / SQUARED_COLUMNS; t < rows; t += GROUP_THREADS / SQUARED_COLUMNS)
        sum = fmaf(ROW(x, t)[column], ROW(x, t)[column], sum);
    parts[THREAD] = sum;
    BARRIER();
    if (THREAD < SQUARED_COLUMNS && rows) {
        for (uint32_t i = THREAD + SQUARED_COLUMNS; i < GROUP_THREADS; i += SQUARED_COLUMNS) sum += parts[i];
        ROW(sums, 0)[column] += sum;
    }
}

KERNEL scale_each_row(ROWS(out), ROWS(x), BYTES(scales)) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] = ROW(x, t)[i] * ((GLOBAL const float *)START(scales))[t];
}

/* In both kernels a thread keeps to column j, and to one row in every few. Step i reads row i and writes only
 * to later rows, so one barrier a step is enough. For that, rows are divided by their pivots at the end. */

/* One work-group factorizes a square of at most PIVOT_ROWS. */
KERNEL factor_corner(ROWS(corner), float least) {
    SHARED float a[PIVOT_ROWS][PIVOT_ROWS];
    const uint32_t size = corner.rows, j = THREAD % PIVOT_ROWS, lane = THREAD / PIVOT_ROWS;
    const uint32_t lanes = GROUP_THREADS / PIVOT_ROWS, end = j < size ? j + 1 : 0;
    for (uint32_t k = lane; k < end; k += lanes) a[k][j] = ROW(corner, k)[j];
    for (uint32_t i = 0; i < size; i++) {
        BARRIER();
        const float ratio = i < end ? a[i][j] / fmaxf(a[i][i], least) : 0;
        for (uint32_t k = i + 1 + lane; k < end; k += lanes) a[k][j] = fmaf(-a[i][k], ratio, a[k][j]);
    }
    BARRIER();
    for (uint32_t k = lane; k < end; k += lanes) {
        const float pivot = sqrtf(fmaxf(a[k][k], least));
        ROW(corner, k)[j] = k == j ? pivot : a[k][j] / pivot;
    }
}

/* Replaces x by the solution y of corner^T y = x. Both have PIVOT_ROWS rows. */
KERNEL solve_columns(ROWS(x), ROWS(corner)) {
    SHARED float u[PIVOT_ROWS][PIVOT_ROWS], y[PIVOT_ROWS][SOLVED_COLUMNS];
    const uint32_t j = THREAD % SOLVED_COLUMNS, lane = THREAD / SOLVED_COLUMNS;
    const uint32_t lanes = GROUP_THREADS / SOLVED_COLUMNS;
    const uint64_t column = GROUP * SOLVED_COLUMNS + j;
    for (uint32_t k = lane; k < PIVOT_ROWS; k += lanes) {
        for (uint32_t i = j; i < PIVOT_ROWS; i += SOLVED_COLUMNS) u[k][i] = ROW(corner, k)[i];
        y[k][j] = column < x.columns ? ROW(x, k)[column] : 0;
    }
    for (uint32_t i = 0; i < PIVOT_ROWS; i++) {
        BARRIER();
        const float solved = y[i][j] / u[i][i];
        for (uint32_t k = i + 1 + lane; k < PIVOT_ROWS; k += lanes) y[k][j] = fmaf(-u[i][k], solved, y[k][j]);
    }
    BARRIER();
    if (column < x.columns)
        for (uint32_t k = lane; k < PIVOT_ROWS; k += lanes) ROW(x, k)[column] = y[k][j] / u[k][k];
}
