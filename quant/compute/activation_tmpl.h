/* Activation functions and their gradients, a value at a time. It is also a GPU's source. Needs activation.h
 * and gelu.h. */

#define QUANT_CLAMP 7.0f
#define QUANT_CLAMPED_SLOPE 1.702f

static inline float normal_share_below(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

typedef struct {
    float value, slope;
} activation;

/* Every smooth activation function but the plain gate is x sigmoid(f(x)), for some f. The exact GELU counts
 * as its approximation here. */
static inline activation activation_at(quant_activation kind, float x) {
    activation a = { x, 1 };
    if (kind == QUANT_RELU2) a.value = x * at_least(x, 0), a.slope = 2 * at_least(x, 0);
    if (kind == QUANT_PRODUCT || kind == QUANT_RELU2) return a;
    float f = x, f_slope = 1;
    if (kind == QUANT_CLAMPED_SWIGLU) {
        x = at_most(x, QUANT_CLAMP);
        f = QUANT_CLAMPED_SLOPE * x;
        f_slope = QUANT_CLAMPED_SLOPE;
    } else if (kind != QUANT_SWIGLU) {
        f = QUANT_GELU_SCALE * x * (1 + QUANT_GELU_CUBIC * x * x);
        f_slope = QUANT_GELU_SCALE * (1 + 3 * QUANT_GELU_CUBIC * x * x);
    }
    float open = sigmoid(f);
    a.value = x * open;
    a.slope = kind == QUANT_CLAMPED_SWIGLU && x >= QUANT_CLAMP ? 0 : open * (1 + x * (1 - open) * f_slope);
    return a;
}

typedef struct {
    float gate, up;
} activation_gradients;

static inline activation_gradients activation_backward(quant_activation kind, float d_out, float gate,
                                                       float up) {
    activation_gradients g = { 0, 0 };
    if (kind == QUANT_SIGMOID_GATE) {
        float open = sigmoid(gate);
        g.gate = d_out * (up * open) * (1 - open);
        g.up = d_out * open;
    } else if (quant_has_gate(kind)) {
        bool clamps = kind == QUANT_CLAMPED_SWIGLU;
        activation a = activation_at(kind, gate);
        g.gate = d_out * a.slope * (clamps ? at_most(at_least(up, -QUANT_CLAMP), QUANT_CLAMP) + 1 : up);
        g.up = clamps && fabsf(up) > QUANT_CLAMP ? 0 : d_out * a.value;
    } else {
        g.up = d_out * activation_at(kind, up).slope;
    }
    return g;
}
