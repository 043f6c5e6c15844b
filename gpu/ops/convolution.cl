/* The short causal convolution. A thread takes a value. */

/* Counted from the oldest row that the first token reads. Without a state, the rows before `x` are zeros. */
static inline float input_at(ROWS(x), ROWS(state), uint64_t kept, uint64_t index, uint64_t column) {
    return index >= kept ? ROW(x, index - kept)[column] : HAS(state) ? ROW(state, index)[column] : 0;
}

static inline float sum_taps(ROWS(x), ROWS(state), ROWS(weights), ROWS(bias), uint64_t t, uint64_t i) {
    float sum = HAS(bias) ? ROW(bias, 0)[i] : 0;
    for (uint64_t tap = 0; tap < weights.columns; tap++)
        sum += ROW(weights, i)[tap] * input_at(PASS(x), PASS(state), weights.columns - 1, t + tap, i);
    return sum;
}

/* With `d_out`, the result is the gradient of the sums. */
KERNEL convolve_rows(ROWS(out), ROWS(d_out), ROWS(x), ROWS(state), ROWS(weights), ROWS(bias),
                     uint64_t is_linear) {
    EACH_VALUE(out.rows, out.columns);
    const float sum = sum_taps(PASS(x), PASS(state), PASS(weights), PASS(bias), t, i), gate = sigmoid(sum);
    if (HAS(d_out))
        ROW(out, t)[i] = ROW(d_out, t)[i] * (is_linear ? 1 : gate * (1 + sum - sum * gate));
    else
        ROW(out, t)[i] = is_linear ? sum : sum * gate;
}

/* Here it takes a column, since the rows may move within the state. */
KERNEL keep_last_rows(ROWS(state), ROWS(x)) {
    const uint64_t i = INDEX;
    if (i >= x.columns) return;
    for (uint64_t t = 0; t < state.rows; t++)
        ROW(state, t)[i] = input_at(PASS(x), PASS(state), state.rows, x.rows + t, i);
}

KERNEL convolve_rows_backward(ROWS(d_x), ROWS(d_sums), ROWS(weights)) {
    EACH_VALUE(d_x.rows, d_x.columns);
    float sum = 0;
    for (uint64_t ahead = 0; ahead < weights.columns && t + ahead < d_x.rows; ahead++)
        sum += ROW(weights, i)[weights.columns - 1 - ahead] * ROW(d_sums, t + ahead)[i];
    ROW(d_x, t)[i] = sum;
}
