/* The gated delta rule and the selective scan. The columns of a head's memory change independently, so a
 * work-group walks through the tokens with COLUMNS of them, and SLICES threads share out the rows of each. */

#define COLUMNS 16 /* As in recurrence.c. */
#define SLICES (GROUP_THREADS / COLUMNS)

/* One thread's part of a memory. Beyond the last column it has no rows, but still meets the barriers. */
typedef struct {
    GLOBAL float *values;
    uint32_t head, index, rows, stride;
    uint32_t own; /* Its place in a row of all heads. */
    bool writes;  /* One thread of each column does. */
} column;

static inline column column_of(ROWS(state), uint32_t columns) {
    const uint32_t groups = (columns + COLUMNS - 1) / COLUMNS;
    const uint32_t index = (uint32_t)GROUP % groups * COLUMNS + THREAD % COLUMNS;
    column m;
    m.head = (uint32_t)GROUP / groups;
    m.index = index < columns ? index : 0;
    m.rows = index < columns ? (uint32_t)state.columns / columns : 0;
    m.stride = columns;
    m.own = m.head * columns + m.index;
    m.values = ROW(state, m.head) + m.index;
    m.writes = index < columns && THREAD < COLUMNS;
    return m;
}

#define FOR_SLICE(i, m) for (uint32_t i = THREAD / COLUMNS; i < m.rows; i += SLICES)

/* M = fade M + key value^T */
static inline void remember(column m, float fade, GLOBAL const float *key, float value) {
    FOR_SLICE(i, m) m.values[i * m.stride] = fmaf(key[i], value, fade * m.values[i * m.stride]);
}

/* M^T key. All threads call it, and pass a barrier before `shared` is used again. That one ends each token's
 * turn: after a branch at the very end of such a loop, PoCL 3.1 may send all threads the first one's way. */
static inline float recall(column m, GLOBAL const float *key, LOCAL float *shared) {
    float sum = 0;
    FOR_SLICE(i, m) sum = fmaf(m.values[i * m.stride], key[i], sum);
    shared[THREAD] = sum;
    BARRIER();
    sum = 0;
    for (uint32_t i = 0; i < SLICES; i++) sum += shared[i * COLUMNS + THREAD % COLUMNS];
    return sum;
}

/* As in recurrence.c. */
typedef struct {
    uint32_t size, run;
} sharing;

static inline uint32_t start_of(sharing s, view x, uint32_t head) {
    return head / s.run * s.size % (uint32_t)x.columns;
}

/* A fade, and the weight of what is written: by `beta` if there is one, or else by the step. */
KERNEL find_rates(ROWS(fades), ROWS(weights), ROWS(dt), ROWS(beta), ROWS(steps), ROWS(decay)) {
    EACH_VALUE(dt.rows, dt.columns);
    const float size = softplus(ROW(dt, t)[i] + ROW(steps, 0)[i]);
    ROW(fades, t)[i] = expf(at_least(ROW(decay, 0)[i] * size, -40));
    ROW(weights, t)[i] = HAS(beta) ? sigmoid(ROW(beta, t)[i]) : size;
}

/* As in recurrence.c. */
typedef struct {
    sharing keys, values;
    uint32_t is_reversed;
} walk_shape;

/* Going back, the memory comes to a token through the fade of the next. The last has none, so such a walk
 * forgets the state that it finds. */
static inline float fade_at(ROWS(fades), uint64_t t, uint32_t head) {
    return t < fades.rows ? ROW(fades, t)[head] : 0;
}

static inline float factor_at(ROWS(x), uint64_t t, uint32_t head) { return HAS(x) ? ROW(x, t)[head] : 1; }

/* M = fade M + weight k v^T,  out = gain M^T q + skip v */
KERNEL scan_columns(ROWS(out), ROWS(state), ROWS(q), ROWS(k), ROWS(v), ROWS(fades), ROWS(weights),
                    ROWS(gains), ROWS(skip), const walk_shape s) {
    SHARED float shared[GROUP_THREADS];
    const column m = column_of(PASS(state), s.values.size);
    const uint32_t key = start_of(s.keys, k, m.head), value = start_of(s.values, v, m.head) + m.index;
    for (uint64_t n = 0; n < out.rows; n++) {
        const uint64_t t = s.is_reversed ? out.rows - 1 - n : n;
        const float x = ROW(v, t)[value];
        remember(m, fade_at(PASS(fades), t + s.is_reversed, m.head), ROW(k, t) + key,
                 factor_at(PASS(weights), t, m.head) * x);
        const float y = recall(m, ROW(q, t) + key, shared) * factor_at(PASS(gains), t, m.head);
        if (m.writes) ROW(out, t)[m.own] = HAS(skip) ? y + ROW(skip, 0)[m.head] * x : y;
        BARRIER();
    }
}

/* `errors` is optional, and gets v - fade M^T k. */
KERNEL delta_columns(ROWS(out), ROWS(errors), ROWS(state), ROWS(q), ROWS(k), ROWS(v), ROWS(fades),
                     ROWS(weights), const sharing keys) {
    SHARED float shared[GROUP_THREADS], more[GROUP_THREADS];
    const column m = column_of(PASS(state), keys.size);
    const uint32_t key = start_of(keys, k, m.head);
    for (uint64_t t = 0; t < out.rows; t++) {
        const float fade = ROW(fades, t)[m.head];
        const float error = ROW(v, t)[m.own] - fade * recall(m, ROW(k, t) + key, shared);
        remember(m, fade, ROW(k, t) + key, ROW(weights, t)[m.head] * error);
        const float y = recall(m, ROW(q, t) + key, more);
        if (m.writes) ROW(out, t)[m.own] = y;
        if (m.writes && HAS(errors)) ROW(errors, t)[m.own] = error;
        BARRIER();
    }
}

/* The state is D, the gradient of the memory, which does not depend on the memory itself. */
KERNEL delta_values_backward(ROWS(d_v), ROWS(state), ROWS(d_out), ROWS(q), ROWS(k), ROWS(fades),
                             ROWS(weights), const sharing keys) {
    SHARED float shared[GROUP_THREADS];
    const column m = column_of(PASS(state), keys.size);
    const uint32_t key = start_of(keys, k, m.head);
    for (uint64_t n = 0; n < d_v.rows; n++) {
        const uint64_t t = d_v.rows - 1 - n;
        remember(m, fade_at(PASS(fades), t + 1, m.head), ROW(q, t) + key, ROW(d_out, t)[m.own]);
        const float d = ROW(weights, t)[m.head] * recall(m, ROW(k, t) + key, shared);
        remember(m, 1, ROW(k, t) + key, -d);
        if (m.writes) ROW(d_v, t)[m.own] = d;
        BARRIER();
    }
}

/* With the errors and d_v known, M and then D are made again transposed, so that no token's need be kept.
 * Each value head gets gradients of its own. */
KERNEL delta_keys_backward(ROWS(d_q), ROWS(d_k), ROWS(state), ROWS(d_out), ROWS(d_v), ROWS(errors), ROWS(q),
                           ROWS(k), ROWS(fades), ROWS(weights), const sharing keys) {
    SHARED float shared[GROUP_THREADS], more[GROUP_THREADS];
    const column m = column_of(PASS(state), keys.size);
    const uint32_t key = start_of(keys, k, m.head) + m.index, value = m.head * keys.size;
    for (uint64_t t = 0; t < d_q.rows; t++) {
        const float fade = ROW(fades, t)[m.head], by_reading = -fade * recall(m, ROW(d_v, t) + value, shared);
        remember(m, fade, ROW(errors, t) + value, ROW(weights, t)[m.head] * ROW(k, t)[key]);
        const float d = recall(m, ROW(d_out, t) + value, more);
        if (m.writes) ROW(d_q, t)[m.own] = d, ROW(d_k, t)[m.own] = by_reading;
        BARRIER();
    }
    for (uint64_t n = 0; n < d_q.rows; n++) {
        const uint64_t t = d_q.rows - 1 - n;
        remember(m, fade_at(PASS(fades), t + 1, m.head), ROW(d_out, t) + value, ROW(q, t)[key]);
        const float by_writing = ROW(weights, t)[m.head] * recall(m, ROW(errors, t) + value, shared);
        remember(m, 1, ROW(d_v, t) + value, -ROW(k, t)[key]);
        if (m.writes) ROW(d_k, t)[m.own] += by_writing;
        BARRIER();
    }
}

/* Sums the gradients of the heads that share an operand. `weights` is optional. */
KERNEL sum_heads(ROWS(out), ROWS(x), ROWS(weights), const sharing s) {
    EACH_VALUE(out.rows, out.columns);
    const uint32_t shared_count = out.columns / s.size, heads = x.columns / s.size;
    float sum = 0;
    for (uint32_t first = i / s.size * s.run; first < heads; first += shared_count * s.run)
        for (uint32_t head = first; head < first + s.run; head++)
            sum += factor_at(PASS(weights), t, head) * ROW(x, t)[head * s.size + i % s.size];
    ROW(out, t)[i] = sum;
}

/* For each head, out += factor x . y, where heads may share `y`. */
KERNEL add_head_dots(ROWS(out), ROWS(x), ROWS(y), const sharing s, float factor) {
    EACH_VALUE(out.rows, out.columns);
    GLOBAL const float *a = ROW(x, t) + i * s.size, *b = ROW(y, t) + start_of(s, y, i);
    float sum = 0;
    for (uint32_t j = 0; j < s.size; j++) sum = fmaf(a[j], b[j], sum);
    ROW(out, t)[i] += factor * sum;
}

/* A thread takes a head. A token's fade scales all that passes from earlier tokens to it and later ones: what
 * those read, less what they wrote themselves. `d_dt` comes in as each token's part of that. `d_weights` is
 * the gradient of the steps, or with `beta`, of the weights' logarithms. */
KERNEL find_rates_backward(ROWS(d_dt), ROWS(d_beta), ROWS(d_weights), ROWS(dt), ROWS(beta), ROWS(steps),
                           ROWS(decay)) {
    const uint64_t i = INDEX;
    if (i >= dt.columns) return;
    float d_log_fade = 0;
    for (uint64_t t = dt.rows; t-- > 0;) {
        const float d_weight = ROW(d_weights, t)[i];
        d_log_fade += ROW(d_dt, t)[i];
        const float d_step = ROW(decay, 0)[i] * d_log_fade + (HAS(beta) ? 0 : d_weight);
        ROW(d_dt, t)[i] = d_step * sigmoid(ROW(dt, t)[i] + ROW(steps, 0)[i]);
        if (HAS(beta)) ROW(d_beta, t)[i] = d_weight * (1 - sigmoid(ROW(beta, t)[i]));
    }
}
