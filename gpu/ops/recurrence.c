/* The gated delta rule and Mamba-2's scan, and their gradients. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_recurrence_source, "gpu/ops/recurrence.cl");
static const gpu_module module = { "recurrence", { gpu_recurrence_source } };

enum { COLUMNS = 16 }; /* Of a memory, to a work-group. */

static const quant_buffer absent;

/* Each `run` neighbouring heads share an operand of `size` values. After a row's last comes its first again.
 */
typedef struct {
    uint32_t size, run;
} sharing;

static sharing shared_by(size_t run, size_t size) { return (sharing){ (uint32_t)size, (uint32_t)run }; }

static gpu_grid each_column(quant_buffer state, size_t columns) {
    return gpu_groups(state.rows * gguf_div_up(columns, COLUMNS));
}

/* How fast each head's memory fades at each token, and how strongly it is written. */
typedef struct {
    quant_buffer dt, beta, step, decay; /* Only the delta rule has a beta. */
    quant_buffer fades, weights;        /* Temporaries. */
} rates;

static rates find_rates(quant_device *d, quant_buffer dt, quant_buffer beta, quant_buffer step,
                        quant_buffer decay) {
    rates r = { dt, beta, step, decay };
    r.fades = gpu_temporary(d, dt.rows, dt.columns);
    r.weights = gpu_temporary(d, dt.rows, dt.columns);
    GPU_LAUNCH(d, &module, "find_rates", gpu_each_value(dt), gpu_rows(r.fades), gpu_rows(r.weights),
               gpu_rows(dt), gpu_rows(beta), gpu_rows(step), gpu_rows(decay));
    return r;
}

static quant_buffer temporary_zeros(quant_device *d, size_t rows, size_t columns) {
    quant_buffer x = gpu_temporary(d, rows, columns);
    d->clear(d, x);
    return x;
}

static void add_head_dots(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y, sharing s,
                          float factor) {
    GPU_LAUNCH(d, &module, "add_head_dots", gpu_each_value(out), gpu_rows(out), gpu_rows(x), gpu_rows(y),
               gpu_struct(&s, sizeof s), gpu_float(factor));
}

/* What the memories give and take, with the gradients. */
typedef struct {
    quant_buffer out, d_out, v, d_v;
} flows;

static void find_rates_backward(quant_device *d, quant_buffer d_dt, quant_buffer d_beta,
                                quant_buffer d_weights, const rates *r, const flows *f) {
    sharing own = shared_by(1, f->v.columns / d_dt.columns);
    d->clear(d, d_dt);
    add_head_dots(d, d_dt, f->d_out, f->out, own, 1);
    add_head_dots(d, d_dt, f->d_v, f->v, own, -1);
    GPU_LAUNCH(d, &module, "find_rates_backward", gpu_each(d_dt.columns), gpu_rows(d_dt), gpu_rows(d_beta),
               gpu_rows(d_weights), gpu_rows(r->dt), gpu_rows(r->beta), gpu_rows(r->step),
               gpu_rows(r->decay));
}

static void sum_heads(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer weights, sharing s) {
    GPU_LAUNCH(d, &module, "sum_heads", gpu_each_value(out), gpu_rows(out), gpu_rows(x), gpu_rows(weights),
               gpu_struct(&s, sizeof s));
}

static quant_heads split(quant_buffer qkv, const quant_delta_rule *rule) {
    size_t keys = rule->key_heads * rule->head_size;
    return (quant_heads){ quant_buffer_columns(qkv, 0, keys), quant_buffer_columns(qkv, keys, keys),
                          quant_buffer_columns(qkv, 2 * keys, rule->value_heads * rule->head_size) };
}

static sharing key_sharing(const quant_delta_rule *rule) {
    return shared_by(rule->is_grouped ? rule->value_heads / rule->key_heads : 1, rule->head_size);
}

static void delta_columns(quant_device *d, quant_buffer out, quant_buffer errors, quant_buffer state,
                          quant_heads x, const rates *r, sharing keys) {
    GPU_LAUNCH(d, &module, "delta_columns", each_column(state, keys.size), gpu_rows(out), gpu_rows(errors),
               gpu_rows(state), gpu_rows(x.q), gpu_rows(x.k), gpu_rows(x.v), gpu_rows(r->fades),
               gpu_rows(r->weights), gpu_struct(&keys, sizeof keys));
}

static void gated_delta_rule(quant_device *d, quant_buffer out, const quant_delta_inputs *x,
                             quant_buffer state, const quant_delta_rule *rule) {
    rates r = find_rates(d, x->alpha, x->beta, rule->step, rule->decay);
    delta_columns(d, out, absent, state, split(x->qkv, rule), &r, key_sharing(rule));
    GPU_RELEASE(d, r.fades, r.weights);
}

static void gated_delta_rule_backward(quant_device *d, const quant_delta_inputs *d_inputs, quant_buffer d_out,
                                      const quant_delta_inputs *inputs, const quant_delta_rule *rule,
                                      quant_buffer scratch) {
    quant_heads x = split(inputs->qkv, rule), d_x = split(d_inputs->qkv, rule);
    sharing keys = key_sharing(rule);
    size_t tokens = d_out.rows, size = rule->head_size;
    rates r = find_rates(d, inputs->alpha, inputs->beta, rule->step, rule->decay);
    quant_buffer state = temporary_zeros(d, rule->value_heads, size * size);
    quant_buffer out = gpu_temporary(d, tokens, x.v.columns), errors = gpu_temporary(d, tokens, x.v.columns);
    quant_buffer d_weights = temporary_zeros(d, tokens, rule->value_heads);
    (void)scratch;

    delta_columns(d, out, errors, state, x, &r, keys);
    GPU_LAUNCH(d, &module, "delta_values_backward", each_column(state, size), gpu_rows(d_x.v),
               gpu_rows(state), gpu_rows(d_out), gpu_rows(x.q), gpu_rows(x.k), gpu_rows(r.fades),
               gpu_rows(r.weights), gpu_struct(&keys, sizeof keys));
    add_head_dots(d, d_weights, d_x.v, errors, shared_by(1, size), 1);
    find_rates_backward(d, d_inputs->alpha, d_inputs->beta, d_weights, &r,
                        &(flows){ out, d_out, x.v, d_x.v });

    quant_buffer d_q = out, d_k = gpu_temporary(d, tokens, x.v.columns);
    d->clear(d, state);
    GPU_LAUNCH(d, &module, "delta_keys_backward", each_column(state, size), gpu_rows(d_q), gpu_rows(d_k),
               gpu_rows(state), gpu_rows(d_out), gpu_rows(d_x.v), gpu_rows(errors), gpu_rows(x.q),
               gpu_rows(x.k), gpu_rows(r.fades), gpu_rows(r.weights), gpu_struct(&keys, sizeof keys));
    sum_heads(d, d_x.q, d_q, absent, keys);
    sum_heads(d, d_x.k, d_k, absent, keys);
    GPU_RELEASE(d, r.fades, r.weights, state, out, errors, d_weights, d_k);
}

typedef struct {
    sharing keys, values;
    uint32_t is_reversed;
} walk_shape;

/* At each token, M = fade M + weight k v^T and out = gain M^T q + skip v. The scan is this, and so are the
 * gradients of x, B and C, with other operands. */
typedef struct {
    quant_buffer q, k, v;
    walk_shape shape;
    quant_buffer weights, gains, skip; /* Optional. */
} walk;

static void scan_columns(quant_device *d, quant_buffer out, quant_buffer state, const rates *r,
                         const walk *w) {
    GPU_LAUNCH(d, &module, "scan_columns", each_column(state, w->shape.values.size), gpu_rows(out),
               gpu_rows(state), gpu_rows(w->q), gpu_rows(w->k), gpu_rows(w->v), gpu_rows(r->fades),
               gpu_rows(w->weights), gpu_rows(w->gains), gpu_rows(w->skip),
               gpu_struct(&w->shape, sizeof w->shape));
}

static sharing group_sharing(const quant_scan *scan) {
    return shared_by(scan->heads / scan->groups, scan->state_size);
}

static void selective_scan(quant_device *d, quant_buffer out, const quant_scan_inputs *x, quant_buffer state,
                           const quant_scan *scan, bool is_decode) {
    rates r = find_rates(d, x->dt, absent, scan->step, scan->decay);
    walk_shape shape = { group_sharing(scan), shared_by(1, scan->head_size) };
    (void)is_decode;
    scan_columns(d, out, state, &r,
                 &(walk){ x->c, x->b, x->x, shape, .weights = r.weights, .skip = scan->skip });
    GPU_RELEASE(d, r.fades, r.weights);
}

static void selective_scan_backward(quant_device *d, const quant_scan_inputs *d_x, quant_buffer d_out,
                                    quant_buffer out, const quant_scan_inputs *x, const quant_scan *scan,
                                    quant_buffer scratch) {
    sharing groups = group_sharing(scan), own = shared_by(1, scan->head_size);
    rates r = find_rates(d, x->dt, absent, scan->step, scan->decay);
    quant_buffer state = temporary_zeros(d, scan->heads, scan->head_size * scan->state_size);
    quant_buffer by_head = gpu_temporary(d, out.rows, scan->heads * scan->state_size);
    quant_buffer d_steps = temporary_zeros(d, out.rows, scan->heads);
    (void)scratch;

    scan_columns(d, by_head, state, &r, &(walk){ d_out, x->x, x->b, { own, groups }, .weights = r.weights });
    sum_heads(d, d_x->c, by_head, absent, groups);
    scan_columns(d, by_head, state, &r, &(walk){ x->x, d_out, x->c, { own, groups, .is_reversed = true } });
    sum_heads(d, d_x->b, by_head, r.weights, groups);
    add_head_dots(d, d_steps, by_head, x->b, groups, 1);
    scan_columns(d, d_x->x, state, &r,
                 &(walk){ x->b,
                          x->c,
                          d_out,
                          { groups, own, .is_reversed = true },
                          .gains = r.weights,
                          .skip = scan->skip });
    find_rates_backward(d, d_x->dt, absent, d_steps, &r, &(flows){ out, d_out, x->x, d_x->x });
    GPU_RELEASE(d, r.fades, r.weights, state, by_head, d_steps);
}

void gpu_add_recurrences(quant_device *table) {
    table->gated_delta_rule = gated_delta_rule;
    table->gated_delta_rule_backward = gated_delta_rule_backward;
    table->selective_scan = selective_scan;
    table->selective_scan_backward = selective_scan_backward;
}
