/* Activation functions and gates, and their gradients. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/gelu.h"

#include "quant/compute/activation_tmpl.h"

enum { PIECE = 256 };

static void clamped_swiglu(float *out, const float *gate, const float *up, size_t count) {
    for (size_t first = 0; first < count; first += PIECE, gate += PIECE, up += PIECE, out += PIECE) {
        size_t size = GGUF_MIN(PIECE, count - first);
        float steep[PIECE];
        for (size_t i = 0; i < size; i++) {
            steep[i] = QUANT_CLAMPED_SLOPE * (gate[i] > QUANT_CLAMP ? QUANT_CLAMP : gate[i]);
            out[i] = ((up[i] > QUANT_CLAMP    ? QUANT_CLAMP
                       : up[i] < -QUANT_CLAMP ? -QUANT_CLAMP
                                              : up[i]) +
                      1) *
                     (1 / QUANT_CLAMPED_SLOPE);
        }
        quant_active()->swiglu(out, steep, out, size);
    }
}

static void geglu(float *out, const float *gate, const float *up, size_t count) {
    for (size_t first = 0; first < count; first += PIECE, gate += PIECE, up += PIECE, out += PIECE) {
        size_t size = GGUF_MIN(PIECE, count - first);
        float active[PIECE];
        quant_active()->gelu(memcpy(active, gate, size * sizeof *gate), size);
        for (size_t i = 0; i < size; i++) out[i] = active[i] * up[i];
    }
}

static void activate_row(const cpu_step *s, size_t t) {
    const float *gate = cpu_row(&s->x, t), *up = cpu_row(&s->y, t);
    float *out = cpu_row(&s->out, t);
    size_t count = s->out.columns, bytes = count * sizeof *out;
    switch (s->activation.kind) {
    case QUANT_SWIGLU: quant_active()->swiglu(out, gate, up, count); break;
    case QUANT_GEGLU: geglu(out, gate, up, count); break;
    case QUANT_GELU: quant_active()->gelu(memmove(out, up, bytes), count); break;
    case QUANT_EXACT_GEGLU:
        for (size_t i = 0; i < count; i++) out[i] = gate[i] * normal_share_below(gate[i]) * up[i];
        break;
    case QUANT_EXACT_GELU:
        for (size_t i = 0; i < count; i++) out[i] = up[i] * normal_share_below(up[i]);
        break;
    case QUANT_RELU2:
        for (size_t i = 0; i < count; i++) out[i] = up[i] * at_least(up[i], 0);
        break;
    case QUANT_PRODUCT:
        for (size_t i = 0; i < count; i++) out[i] = gate[i] * up[i];
        break;
    case QUANT_CLAMPED_SWIGLU: clamped_swiglu(out, gate, up, count); break;
    case QUANT_SIGMOID_GATE:
        if (s->x.columns == 1)
            cpu_scale(memmove(out, up, bytes), count, sigmoid(*gate));
        else
            for (size_t i = 0; i < count; i++) out[i] = up[i] * sigmoid(gate[i]);
        break;
    }
}

static void activate(quant_device *d, quant_buffer out, quant_buffer gate, quant_buffer up,
                     quant_activation kind) {
    cpu_enqueue(d, out.rows,
                &(cpu_step){ activate_row, .out = out, .x = gate, .y = up, .activation.kind = kind });
}

static void activate_backward_row(const cpu_step *s, size_t t) {
    const float *gate = cpu_row(&s->x, t), *up = cpu_row(&s->y, t), *d_out = cpu_row(&s->activation.d_out, t);
    float *d_gate = cpu_row(&s->activation.d_gate, t), *d_up = cpu_row(&s->out, t);
    quant_activation kind = s->activation.kind;
    for (size_t i = 0; i < s->out.columns; i++) {
        activation_gradients g =
            activation_backward(kind, d_out[i], quant_has_gate(kind) ? gate[i] : 0, up[i]);
        if (quant_has_gate(kind)) d_gate[i] = g.gate;
        d_up[i] = g.up;
    }
}

static void single_gate_backward_row(const cpu_step *s, size_t t) {
    const float *d_out = cpu_row(&s->activation.d_out, t);
    size_t count = s->out.columns;
    float open = sigmoid(*cpu_row(&s->x, t));
    *cpu_row(&s->activation.d_gate, t) = cpu_dot(d_out, cpu_row(&s->y, t), count) * open * (1 - open);
    cpu_scale_to(cpu_row(&s->out, t), d_out, count, open);
}

static void activate_backward(quant_device *d, quant_buffer d_gate, quant_buffer d_up, quant_buffer d_out,
                              quant_buffer gate, quant_buffer up, quant_activation kind) {
    cpu_enqueue(d, d_up.rows,
                &(cpu_step){ kind == QUANT_SIGMOID_GATE && gate.columns == 1 ? single_gate_backward_row
                                                                             : activate_backward_row,
                             .out = d_up, .x = gate, .y = up, .activation = { kind, d_gate, d_out } });
}

void cpu_add_activations(quant_device *table) {
    table->activate = activate;
    table->activate_backward = activate_backward;
}
