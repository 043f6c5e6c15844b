/* A work-group takes a row of logits, or of two models' states. The structs are those of quant/compute/ops.h.
 */

typedef struct {
    float largest, total, log_total, loss, top_loss;
    uint32_t top, is_finite;
} softmax;

typedef struct {
    float aa, bb, ab, dd, units[2], peaks[2];
    uint32_t is_broken[2];
} comparison;

/* Kahan's sum. A plain one would drop the many unlikely tokens that follow a likely one. */
static inline float add_keeping(float sum, float term, float *excess) {
    float wanted = term - *excess, next = sum + wanted;
    *excess = next - sum - wanted;
    return next;
}

/* The least of the threads' numbers. */
static inline uint32_t group_least(uint32_t x, LOCAL float *shared) {
    /* Floats hold each half exactly. */
    uint32_t high = (uint32_t)-group_max(-(float)(x >> 16), shared);
    return high << 16 | (uint32_t)-group_max(x >> 16 == high ? -(float)(x & 0xFFFF) : -65535.0f, shared);
}

KERNEL softmax_rows(ROWS(out), ROWS(logits), ROWS(targets)) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL const float *row = ROW(logits, GROUP);
    float own = -INFINITY, sum = 0, excess = 0;
    uint32_t top = 0;
    FOR_SHARE(i, logits.columns) {
        float x = is_finite(row[i]) ? row[i] : INFINITY;
        if (x > own) own = x, top = (uint32_t)i;
    }
    const float largest = group_max(own, shared);
    top = group_least(own == largest ? top : 0xFFFFFFFF, shared);
    /* The top token's 1 comes last, so that it rounds the sum of the others only once. */
    FOR_SHARE(i, logits.columns) sum = add_keeping(sum, i == top ? 0 : expf(row[i] - largest), &excess);
    const float total = 1 + group_sum(sum, shared), log_total = logf(total);
    if (THREAD) return;
    softmax found = { 0, 0, 0, 0, 0, 0, 0 };
    if (is_finite(largest)) {
        found.largest = largest, found.total = total, found.top_loss = found.log_total = log_total;
        found.loss = log_total - (row[bits_of(*ROW(targets, GROUP))] - largest);
        found.top = top, found.is_finite = 1;
    }
    *(GLOBAL softmax *)ROW(out, GROUP) = found;
}

KERNEL divergence_rows(ROWS(out), ROWS(logits), ROWS(softmaxes), ROWS(their_logits), ROWS(their_softmaxes)) {
    SHARED float shared[GROUP_THREADS];
    const softmax ours = *(GLOBAL const softmax *)ROW(softmaxes, GROUP),
                  theirs = *(GLOBAL const softmax *)ROW(their_softmaxes, GROUP);
    /* log(ours.total / theirs.total). The two are close, and the difference of their logarithms is coarse. */
    const float gap = ours.total - theirs.total,
                shift = copysignf(log1pf(fabsf(gap) / fminf(ours.total, theirs.total)), gap);
    float sum = 0, excess = 0;
    FOR_SHARE(i, logits.columns) {
        float a = ROW(their_logits, GROUP)[i] - theirs.largest, b = ROW(logits, GROUP)[i] - ours.largest;
        sum = add_keeping(sum, expf(a) * (a - b + shift), &excess);
    }
    sum = group_sum(sum, shared);
    if (THREAD == 0) *ROW(out, GROUP) = sum / theirs.total;
}

/* Of this thread's share. Sets `*broken` to 1 if a value is not finite. */
static inline float peak_of(GLOBAL const float *row, uint64_t count, float *broken) {
    float peak = 0;
    FOR_SHARE(i, count) {
        peak = fmaxf(peak, is_finite(row[i]) ? fabsf(row[i]) : 0);
        *broken = is_finite(row[i]) ? *broken : 1;
    }
    return peak;
}

static inline float unit_of(float peak) {
    return float_of(bits_of(fminf(fmaxf(peak, 0x1p-100f), 0x1p100f)) & 0x7F800000);
}

/* Exact for a power of two, which a division need not be in OpenCL. */
static inline float inverse_of(float unit) { return float_of(0x7F000000 - bits_of(unit)); }

KERNEL compare_rows(ROWS(out), ROWS(a), ROWS(b)) {
    SHARED float shared[GROUP_THREADS];
    comparison c;
    float broken_a = 0, broken_b = 0;
    c.peaks[0] = group_max(peak_of(ROW(a, GROUP), a.columns, &broken_a), shared);
    c.peaks[1] = group_max(peak_of(ROW(b, GROUP), a.columns, &broken_b), shared);
    c.is_broken[0] = group_max(broken_a, shared) > 0;
    c.is_broken[1] = group_max(broken_b, shared) > 0;
    c.units[0] = unit_of(c.peaks[0]), c.units[1] = unit_of(c.peaks[1]);
    const float per_a = inverse_of(c.units[0]), per_b = inverse_of(c.units[1]), per_gap = fminf(per_a, per_b);
    const uint64_t count = c.is_broken[0] || c.is_broken[1] ? 0 : a.columns;
    float aa = 0, bb = 0, ab = 0, dd = 0;
    FOR_SHARE(i, count) {
        float x = ROW(a, GROUP)[i], y = ROW(b, GROUP)[i], gap = y * per_gap - x * per_gap;
        x *= per_a, y *= per_b;
        aa = fmaf(x, x, aa), bb = fmaf(y, y, bb), ab = fmaf(x, y, ab), dd = fmaf(gap, gap, dd);
    }
    c.aa = group_sum(aa, shared);
    c.bb = group_sum(bb, shared);
    c.ab = group_sum(ab, shared);
    c.dd = group_sum(dd, shared);
    if (THREAD == 0) *(GLOBAL comparison *)ROW(out, GROUP) = c;
}

/* gguf_random_sign(), with no need for the signs before. */
static inline float random_sign(uint64_t seed, uint64_t index) {
    uint64_t z = seed + (index / 64 + 1) * 0x9E3779B97F4A7C15UL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9UL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBUL;
    return (float)((z ^ z >> 31) >> index % 64 & 1) * 2 - 1;
}

/* See the CPU's seed_row(). A thread has the same values in every loop. */
KERNEL seed_rows(ROWS(variances), ROWS(logits), uint64_t seed, float scale, float cap) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL float *row = ROW(logits, GROUP);
    float largest = -INFINITY, total = 0, sum = 0, variance = 0;
    FOR_SHARE(i, logits.columns) largest = fmaxf(largest, row[i]);
    largest = group_max(largest, shared);
    FOR_SHARE(i, logits.columns) {
        row[i] = expf((row[i] - largest) * 0.5f);
        total = fmaf(row[i], row[i], total);
    }
    total = group_sum(total, shared);
    FOR_SHARE(i, logits.columns) {
        row[i] = row[i] > 1e-6f ? row[i] / sqrtf(total) * random_sign(seed + GROUP, i) : 0;
        sum += row[i];
    }
    sum = group_sum(sum, shared);
    FOR_SHARE(i, logits.columns) {
        float p = row[i] * row[i], fraction_of_cap = cap > 0 && p > 0 ? (largest + logf(p * total)) / cap : 0;
        float slope = scale * (1 - fraction_of_cap * fraction_of_cap);
        variance += slope * slope * p * (1 - p);
        row[i] = slope * (row[i] - p * sum);
    }
    variance = group_sum(variance, shared);
    if (THREAD == 0) *ROW(variances, GROUP) = fmaxf(variance, 0);
}
