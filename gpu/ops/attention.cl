/* What attention does between its products. Packed rows are sorted by KV head, then by token, then by head.
 */

/* As in attention.c. */
typedef struct {
    uint32_t tokens, group;
    int32_t first_seen, end_seen;
    float scale, cap;
} tile_shape;

static inline uint32_t token_of(tile_shape s, uint32_t row) { return row / s.group % s.tokens; }

static inline uint32_t head_of(tile_shape s, uint32_t row) {
    return row / s.group / s.tokens * s.group + row % s.group;
}

KERNEL pack_heads(ROWS(packed), ROWS(x), const tile_shape s) {
    EACH_VALUE(packed.rows, packed.columns);
    ROW(packed, t)[i] = ROW(x, token_of(s, t))[head_of(s, t) * packed.columns + i];
}

/* `softmax` is optional. */
KERNEL unpack_heads(ROWS(x), ROWS(packed), ROWS(softmax), const tile_shape s) {
    EACH_VALUE(packed.rows, packed.columns);
    const float total = HAS(softmax) ? ROW(softmax, t)[1] : 1;
    ROW(x, token_of(s, t))[head_of(s, t) * packed.columns + i] = ROW(packed, t)[i] / total;
}

/* From here on a work-group takes a packed row, and a thread keeps to the same keys throughout. */

/* The softmax of one query so far: `total` and its output are sums of exp(score - largest). */
typedef struct {
    float largest, total;
} running_softmax;

static inline running_softmax start_softmax(ROWS(sinks), tile_shape s) {
    running_softmax softmax = { -FLT_MAX, 0 };
    if (HAS(sinks)) softmax.largest = ROW(sinks, 0)[head_of(s, GROUP)], softmax.total = 1;
    return softmax;
}

/* Turns products into scores, which are -INFINITY for keys that are not seen, and takes them in. */
static inline running_softmax add_scores(running_softmax before, GLOBAL float *row, uint64_t keys,
                                         tile_shape s, LOCAL float *shared) {
    const int32_t token = (int32_t)token_of(s, GROUP);
    float largest = before.largest, sum = 0;
    FOR_SHARE(i, keys) {
        const int32_t key = (int32_t)i - token;
        float score = row[i] * s.scale;
        if (s.cap > 0) score = s.cap * tanhf(score / s.cap);
        row[i] = key >= s.first_seen && key < s.end_seen ? score : -INFINITY;
        largest = fmaxf(largest, row[i]);
    }
    largest = group_max(largest, shared);
    FOR_SHARE(i, keys) sum += expf(row[i] - largest);
    running_softmax after = { largest,
                              before.total * expf(before.largest - largest) + group_sum(sum, shared) };
    return after;
}

/* Turns products into weights, and rescales what earlier keys have added to `mixed` to match them. */
KERNEL weigh_keys(ROWS(products), ROWS(mixed), ROWS(softmax), ROWS(sinks), const tile_shape s,
                  uint64_t goes_on) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL float *row = ROW(products, GROUP), *kept = ROW(softmax, GROUP);
    running_softmax before = start_softmax(PASS(sinks), s);
    if (goes_on) before.largest = kept[0], before.total = kept[1];
    const running_softmax after = add_scores(before, row, products.columns, s, shared);
    FOR_SHARE(i, products.columns) row[i] = expf(row[i] - after.largest);
    if (goes_on) FOR_SHARE(i, mixed.columns) ROW(mixed, GROUP)[i] *= expf(before.largest - after.largest);
    if (THREAD == 0) kept[0] = after.largest, kept[1] = after.total;
}

/* Turns the products with all keys into weights, and the gradients of those into the products'. */
KERNEL weigh_keys_backward(ROWS(products), ROWS(d_weights), ROWS(sinks), const tile_shape s) {
    SHARED float shared[GROUP_THREADS];
    GLOBAL float *row = ROW(products, GROUP), *d = ROW(d_weights, GROUP);
    const running_softmax softmax =
        add_scores(start_softmax(PASS(sinks), s), row, products.columns, s, shared);
    float mean = 0;
    FOR_SHARE(i, products.columns) mean = fmaf(expf(row[i] - softmax.largest), d[i], mean);
    mean = group_sum(mean, shared) / softmax.total;
    FOR_SHARE(i, products.columns) {
        const float capped = s.cap > 0 && is_finite(row[i]) ? row[i] / s.cap : 0;
        row[i] = expf(row[i] - softmax.largest) / softmax.total;
        d[i] = row[i] * (d[i] - mean) * s.scale * (1 - capped * capped);
    }
}
