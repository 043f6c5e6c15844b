/* Decoding of weights, and products with them. It follows blocks.cl. */

/* As in weights.c. */
#define DECODED_COLUMNS (8 * GROUP_THREADS)
#define DOTTED_ROWS 4
#define DOTTED_TOKENS 8

#define ROW_THREADS (GROUP_THREADS / DOTTED_ROWS)

static inline uint64_t row_bytes(weight_format f, uint64_t columns) {
    return (columns >> f.block_shift) * f.block_bytes;
}

/* A work-group takes a run of one row. Octets pass through shared memory, so that stores are coalesced. */
KERNEL decode_weights(ROWS(out), BYTES(w), BYTES(table), weight_format f) {
    SHARED float decoded[DECODED_COLUMNS];
    const uint64_t runs = (out.columns + DECODED_COLUMNS - 1) / DECODED_COLUMNS;
    const uint64_t row = GROUP / runs, first = GROUP % runs * DECODED_COLUMNS;
    const uint64_t count = out.columns - first < DECODED_COLUMNS ? out.columns - first : DECODED_COLUMNS;
    stored weights = START(w) + row * row_bytes(f, out.columns);
    if (f.block_shift && 8 * THREAD < count) {
        const octet o = read_octet(f, START(table), weights, (uint32_t)first + 8 * THREAD);
        for (uint32_t k = 0; k < 8; k++) decoded[8 * THREAD + k] = octet_weight(f, o, k);
    }
    BARRIER();
    GLOBAL float *run = ROW(out, row) + first;
    FOR_SHARE(i, count) run[i] = f.block_shift ? decoded[i] : plain_weight(f.dtype, weights, first + i);
}

/* The values that the CPU's 8-bit inputs stand for. Neither buffer has gaps, and `block` is 32 or 256. Sizes
 * are compared by their bits, so that a value that is not finite turns its block into NaN. */
KERNEL round_inputs(ROWS(out), ROWS(x), uint64_t block) {
    SHARED uint32_t sizes[GROUP_THREADS], peaks[GROUP_THREADS / 8];
    const bool exists = INDEX < x.rows * x.columns;
    const float value = exists ? ROW(x, 0)[INDEX] : 0;
    sizes[THREAD] = bits_of(value) & 0x7FFFFFFF;
    BARRIER();
    if (THREAD < GROUP_THREADS / 8) {
        uint32_t most = 0;
        for (uint32_t k = 0; k < 8; k++) most = max(most, sizes[8 * THREAD + k]);
        peaks[THREAD] = most;
    }
    BARRIER();
    const uint32_t octets = (uint32_t)block / 8, first = THREAD / 8 & ~(octets - 1);
    uint32_t peak = 0;
    for (uint32_t k = 0; k < octets; k++) peak = max(peak, peaks[first + k]);
    const float step = float_of(peak) / 127 + float_of(peak) * 0;
    if (exists) ROW(out, 0)[INDEX] = step * rintf(fminf(fmaxf(value * (1 / step), -127.0f), 127.0f));
}

static inline float add_quad(float sum, const float *weights, GLOBAL const float *x) {
    float4 v;
    if ((size_t)x % sizeof v)
        v.x = x[0], v.y = x[1], v.z = x[2], v.w = x[3];
    else
        v = *(GLOBAL const float4 *)x;
    return fmaf(weights[3], v.w, fmaf(weights[2], v.z, fmaf(weights[1], v.y, fmaf(weights[0], v.x, sum))));
}

/* A work-group takes a few rows of weights and a few tokens. The order of a sum depends on neither. */
KERNEL dot_weights(ROWS(out), ROWS(x), BYTES(w), BYTES(table), weight_format f) {
    SHARED float parts[DOTTED_TOKENS * DOTTED_ROWS][ROW_THREADS + 1];
    const uint64_t batches = (x.rows + DOTTED_TOKENS - 1) / DOTTED_TOKENS;
    const uint64_t first_row = GROUP / batches * DOTTED_ROWS, first_token = GROUP % batches * DOTTED_TOKENS;
    const uint32_t tokens = x.rows - first_token < DOTTED_TOKENS ? x.rows - first_token : DOTTED_TOKENS;
    const uint32_t row = THREAD / ROW_THREADS, lane = THREAD % ROW_THREADS;
    const uint32_t columns = first_row + row < out.columns ? x.columns : 0;
    stored weights = START(w) + (first_row + row) * row_bytes(f, x.columns);
    GLOBAL const float *inputs = ROW(x, first_token);
    float sums[DOTTED_TOKENS] = { 0 }, some[8];

    /* Loops over tokens have a fixed length, which keeps the sums in registers. */
    if (f.block_shift) {
        for (uint32_t i = 8 * lane; i < columns; i += 8 * ROW_THREADS) {
            const octet o = read_octet(f, START(table), weights, i);
            for (uint32_t k = 0; k < 8; k++) some[k] = octet_weight(f, o, k);
            for (uint32_t t = 0; t < DOTTED_TOKENS; t++) {
                GLOBAL const float *at = inputs + t * x.stride + i;
                if (t < tokens) sums[t] = add_quad(add_quad(sums[t], some, at), some + 4, at + 4);
            }
        }
    } else {
        for (uint32_t first = lane; first < columns; first += 8 * ROW_THREADS) {
            /* Eight loads are under way at once. */
            for (uint32_t k = 0, i = first; k < 8; k++, i += ROW_THREADS)
                some[k] = plain_weight(f.dtype, weights, min(i, columns - 1));
            for (uint32_t t = 0; t < DOTTED_TOKENS; t++) {
                if (t >= tokens) continue;
                for (uint32_t k = 0, i = first; k < 8; k++, i += ROW_THREADS)
                    if (i < columns) sums[t] = fmaf(some[k], inputs[t * x.stride + i], sums[t]);
            }
        }
    }
    for (uint32_t t = 0; t < DOTTED_TOKENS; t++) parts[t * DOTTED_ROWS + row][lane] = sums[t];
    BARRIER();
    if (THREAD < tokens * DOTTED_ROWS && first_row + THREAD % DOTTED_ROWS < out.columns) {
        float sum = 0;
        for (uint32_t i = 0; i < ROW_THREADS; i++) sum += parts[THREAD][i];
        ROW(out, first_token + THREAD / DOTTED_ROWS)[first_row + THREAD % DOTTED_ROWS] = sum;
    }
}
