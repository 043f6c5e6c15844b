/* The convolution, the delta rule and the scan: each from a state that is not zeros, and then its gradient.
 */
#include <math.h>

#include "gpu/trials/lists.h"

/* From memories that last to those that are gone in a token. */
static quant_buffer decays(trial *t, size_t heads) {
    float *x = trial_floats(t, heads, 2);
    for (size_t i = 0; i < heads; i++) x[i] = -0.2f * expf(x[i]);
    return trial_copy(t, x, 1, heads);
}

static const struct {
    size_t tokens, columns, taps, head_size, key_heads;
    bool has_bias, is_linear;
} convolutions[] = {
    { 5, 15, 4, 3, 2, .has_bias = true },
    { 1, 300, 4, 20, 3 }, /* Fewer tokens than the state has. */
    { 2, 70, 5, 32, .has_bias = true },
    { 67, 261, 3, 64, .is_linear = true },
    { 9, 10, 1, 4 },
};

static void convolve(trial *t) {
    size_t tokens = convolutions[t->variant].tokens, columns = convolutions[t->variant].columns;
    quant_convolution c = { .weights = trial_packed(t, columns, convolutions[t->variant].taps, 0.7f),
                            .head_size = convolutions[t->variant].head_size,
                            .key_heads = convolutions[t->variant].key_heads,
                            .is_linear = convolutions[t->variant].is_linear };
    if (convolutions[t->variant].has_bias) c.bias = trial_rows(t, 1, columns, 1);
    quant_buffer x = trial_rows(t, tokens, columns, 1), out = trial_rows(t, tokens, columns, 1);
    quant_buffer d_x = trial_rows(t, tokens, columns, 1);
    t->device->convolve(t->device, out, x, trial_packed(t, c.weights.columns - 1, columns, 1), &c);
    t->device->convolve_backward(t->device, d_x, x, &c, trial_scratch(t, 2 * c.head_size));
}

static const struct {
    size_t tokens;
    quant_delta_rule rule;
} delta_rules[] = {
    { 5, { 1, 2, 6 } },
    { 70, { 2, 6, 19 } },
    { 37, { 2, 4, 16, .is_grouped = true } },
    { 1, { 1, 1, 128 } },
};

/* Keys are no longer than about 1, or the memory would grow without bound. */
static quant_delta_inputs delta_inputs(trial *t, size_t tokens, const quant_delta_rule *rule) {
    size_t columns = (2 * rule->key_heads + rule->value_heads) * rule->head_size;
    quant_delta_inputs x;
    x.qkv = trial_rows(t, tokens, columns, 1 / sqrtf((float)rule->head_size));
    x.alpha = trial_rows(t, tokens, rule->value_heads, 1);
    x.beta = trial_rows(t, tokens, rule->value_heads, 1);
    return x;
}

static void gated_delta_rule(trial *t) {
    quant_delta_rule rule = delta_rules[t->variant].rule;
    size_t tokens = delta_rules[t->variant].tokens, heads = rule.value_heads, size = rule.head_size;
    rule.decay = decays(t, heads);
    rule.step = trial_rows(t, 1, heads, 1);
    quant_delta_inputs x = delta_inputs(t, tokens, &rule), d_x = delta_inputs(t, tokens, &rule);
    quant_buffer out = trial_rows(t, tokens, heads * size, 1), d_out = trial_rows(t, tokens, heads * size, 1);
    t->device->gated_delta_rule(t->device, out, &x, trial_packed(t, heads, size * size, 1), &rule);
    t->device->gated_delta_rule_backward(t->device, &d_x, d_out, &x, &rule,
                                         trial_scratch(t, quant_delta_rule_backward_scratch(tokens, size)));
}

static const struct {
    size_t tokens;
    quant_scan scan;
} scans[] = {
    { 5, { 2, 3, 1, 4 } },
    { 70, { 6, 19, 2, 35 } },
    { 33, { 3, 16, 3, 8 } },
    { 1, { 2, 64, 1, 128 } },
};

static quant_scan_inputs scan_inputs(trial *t, size_t tokens, const quant_scan *scan) {
    quant_scan_inputs x;
    x.x = trial_rows(t, tokens, scan->heads * scan->head_size, 1);
    x.b = trial_rows(t, tokens, scan->groups * scan->state_size, 1);
    x.c = trial_rows(t, tokens, x.b.columns, 1);
    x.dt = trial_rows(t, tokens, scan->heads, 1);
    return x;
}

static void selective_scan(trial *t) {
    quant_device *d = t->device;
    quant_scan scan = scans[t->variant].scan;
    size_t tokens = scans[t->variant].tokens;
    scan.decay = decays(t, scan.heads);
    scan.step = trial_rows(t, 1, scan.heads, 1);
    scan.skip = trial_rows(t, 1, scan.heads, 1);
    quant_scan_inputs x = scan_inputs(t, tokens, &scan), d_x = scan_inputs(t, tokens, &scan);
    quant_buffer state = trial_packed(t, scan.heads, scan.head_size * scan.state_size, 1);
    d->selective_scan(d, trial_rows(t, tokens, x.x.columns, 1), &x, state, &scan, tokens == 1);

    quant_buffer out = trial_rows(t, tokens, x.x.columns, 1), d_out = trial_rows(t, tokens, x.x.columns, 1);
    d->selective_scan(d, out, &x, trial_packed(t, state.rows, state.columns, 0), &scan, false);
    d->selective_scan_backward(
        d, &d_x, d_out, out, &x, &scan,
        trial_scratch(t, quant_scan_backward_scratch(scan.head_size, scan.state_size)));
}

/* The gradient of a fade is a sum of terms that nearly cancel, times a decay that may be large. */
const gpu_trial gpu_recurrence_trials[] = {
    { "convolve", convolve, 1e-4f, GGUF_COUNT_OF(convolutions) - 1 },
    { "gated_delta_rule", gated_delta_rule, 1e-3f, GGUF_COUNT_OF(delta_rules) - 1 },
    { "selective_scan", selective_scan, 1e-3f, GGUF_COUNT_OF(scans) - 1 },
    { 0 },
};
