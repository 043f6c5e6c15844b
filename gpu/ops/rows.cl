/* Row-wise operations. A thread takes a value, or where there is a sum, a work-group takes a run of them. */

KERNEL clear_rows(ROWS(out)) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] = 0;
}

KERNEL copy_rows(ROWS(out), ROWS(x)) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] = ROW(x, t)[i];
}

KERNEL scale_rows(ROWS(x), float factor) {
    EACH_VALUE(x.rows, x.columns);
    ROW(x, t)[i] *= factor;
}

KERNEL add_rows(ROWS(out), ROWS(x), float factor) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] += ROW(x, t)[i] * factor;
}

KERNEL clamp_rows(ROWS(out), ROWS(x), float least, float most) {
    EACH_VALUE(out.rows, out.columns);
    ROW(out, t)[i] = at_most(at_least(ROW(x, t)[i], least), most);
}

KERNEL zip_rows(ROWS(both), ROWS(even), ROWS(odd), uint64_t size, uint64_t unzips) {
    EACH_VALUE(even.rows, even.columns);
    GLOBAL float *pair = ROW(both, t) + 2 * i - i % size;
    if (unzips)
        ROW(even, t)[i] = pair[0], ROW(odd, t)[i] = pair[size];
    else
        pair[0] = ROW(even, t)[i], pair[size] = ROW(odd, t)[i];
}

KERNEL interleave_rows(ROWS(out), ROWS(x), uint64_t size) {
    EACH_VALUE(out.rows, x.columns);
    ROW(out, t)[i % size * (x.columns / size) + i / size] = ROW(x, t)[i];
}

KERNEL rope_rows(ROWS(x), ROWS(table), uint64_t head_size, uint64_t is_interleaved, float direction) {
    const uint64_t pairs = table.columns / 2;
    EACH_VALUE(x.rows, (x.columns + head_size - 1) / head_size * pairs); /* The last head may be cut short. */
    const uint64_t pair = i % pairs, partner = is_interleaved ? 1 : pairs;
    GLOBAL float *value = ROW(x, t) + i / pairs * head_size + (is_interleaved ? 2 * pair : pair);
    float a = value[0], b = value[partner];
    float cosine = ROW(table, t)[2 * pair], sine = direction * ROW(table, t)[2 * pair + 1];
    value[0] = a * cosine - b * sine;
    value[partner] = a * sine + b * cosine;
}

KERNEL gather_rows(ROWS(out), ROWS(x), ROWS(picks), uint64_t is_weighted) {
    EACH_VALUE(picks.rows, out.columns);
    ROW(out, t)[i] = ROW(x, bits_of(ROW(picks, t)[0]))[i] * (is_weighted ? ROW(picks, t)[1] : 1);
}

KERNEL scatter_rows(ROWS(out), ROWS(x), ROWS(picks), uint64_t is_weighted) {
    EACH_VALUE(picks.rows, out.columns);
    ROW(out, bits_of(ROW(picks, t)[0]))[i] += ROW(x, t)[i] * (is_weighted ? ROW(picks, t)[1] : 1);
}

static inline float group_dot(GLOBAL const float *x, GLOBAL const float *y, uint64_t count,
                              LOCAL float *shared) {
    float sum = 0;
    FOR_SHARE(i, count) sum = fmaf(x[i], y[i], sum);
    return group_sum(sum, shared);
}

KERNEL add_dots(ROWS(out), ROWS(x), ROWS(y)) {
    SHARED float shared[GROUP_THREADS];
    float sum = group_dot(ROW(x, GROUP), ROW(y, GROUP), x.columns, shared);
    if (THREAD == 0) *ROW(out, GROUP) += sum;
}

KERNEL center_rows(ROWS(out), ROWS(x)) {
    SHARED float shared[GROUP_THREADS];
    float sum = 0;
    FOR_SHARE(i, out.columns) sum += ROW(x, GROUP)[i];
    float mean = group_sum(sum, shared) / (float)out.columns;
    FOR_SHARE(i, out.columns) ROW(out, GROUP)[i] = ROW(x, GROUP)[i] - mean;
}

KERNEL soft_cap_rows(ROWS(x), float cap) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL float *row = ROW(x, GROUP);
    float broken = 0;
    FOR_SHARE(i, x.columns) broken += is_finite(row[i]) ? 0 : 1;
    if (group_sum(broken, shared) == 0) FOR_SHARE(i, x.columns) row[i] = cap * tanhf(row[i] / cap);
}

KERNEL norm_rows(ROWS(out), ROWS(x), ROWS(weight), uint64_t size, float epsilon) {
    SHARED float shared[GROUP_THREADS];
    const uint64_t t = GROUP / (out.columns / size), first = GROUP % (out.columns / size) * size;
    GLOBAL const float *run = ROW(x, t) + first;
    float factor = 1 / sqrtf(group_dot(run, run, size, shared) / (float)size + epsilon);
    FOR_SHARE(i, size) ROW(out, t)[first + i] = run[i] * factor * (HAS(weight) ? ROW(weight, 0)[i] : 1);
}

KERNEL norm_rows_backward(ROWS(d_x), ROWS(x), ROWS(weight), uint64_t size, float epsilon) {
    SHARED float shared[GROUP_THREADS];
    const uint64_t t = GROUP / (d_x.columns / size), first = GROUP % (d_x.columns / size) * size;
    GLOBAL const float *run = ROW(x, t) + first;
    GLOBAL float *d = ROW(d_x, t) + first;
    FOR_SHARE(i, size) d[i] *= HAS(weight) ? ROW(weight, 0)[i] : 1;
    float square = group_dot(run, run, size, shared) / (float)size + epsilon;
    float along = group_dot(run, d, size, shared) / (float)size / square, scale = 1 / sqrtf(square);
    FOR_SHARE(i, size) d[i] = scale * (d[i] - along * run[i]);
}
