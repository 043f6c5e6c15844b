/* Needs quant/compute/activation.h. */

static inline float activated(quant_activation kind, float gate, float up) {
    float x = quant_has_gate(kind) ? gate : up, factor = quant_has_gate(kind) ? up : 1;
    if (kind == QUANT_SIGMOID_GATE) return up * sigmoid(gate);
    if (kind == QUANT_EXACT_GEGLU || kind == QUANT_EXACT_GELU) return x * normal_share_below(x) * factor;
    if (kind == QUANT_CLAMPED_SWIGLU) factor = at_most(at_least(up, -QUANT_CLAMP), QUANT_CLAMP) + 1;
    return activation_at(kind, x).value * factor;
}

KERNEL activate(ROWS(out), ROWS(gate), ROWS(up), uint64_t kind) {
    EACH_VALUE(out.rows, out.columns);
    float open = quant_has_gate((quant_activation)kind) ? ROW(gate, t)[gate.columns == 1 ? 0 : i] : 0;
    ROW(out, t)[i] = activated((quant_activation)kind, open, ROW(up, t)[i]);
}

/* A work-group takes a row, since a gate of one column sums its gradients. */
KERNEL activate_backward(ROWS(d_gate), ROWS(d_up), ROWS(d_out), ROWS(gate), ROWS(up), uint64_t kind) {
    SHARED float shared[GROUP_THREADS];
    const bool has_gate = quant_has_gate((quant_activation)kind), is_single = has_gate && gate.columns == 1;
    float sum = 0;
    FOR_SHARE(i, d_up.columns) {
        activation_gradients g =
            activation_backward((quant_activation)kind, ROW(d_out, GROUP)[i],
                                has_gate ? ROW(gate, GROUP)[is_single ? 0 : i] : 0, ROW(up, GROUP)[i]);
        if (has_gate && !is_single) ROW(d_gate, GROUP)[i] = g.gate;
        ROW(d_up, GROUP)[i] = g.up;
        sum += g.gate;
    }
    sum = group_sum(sum, shared);
    if (is_single && THREAD == 0) *ROW(d_gate, GROUP) = sum;
}
