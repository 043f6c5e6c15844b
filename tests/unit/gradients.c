/* The backward pass of every architecture against finite differences of its forward pass. */
#include "run/model/backward.h"
#include "tests/unit/check.h"

enum { TOKENS = 41, VOCABULARY = 50, MOST_TENSORS = 256, MOST_ROWS = 512, LAYERS = 4 };

typedef struct {
    gguf_source source;
    float *values[MOST_TENSORS];
} random_model;

static bool read_rows(const gguf_source *source, size_t tensor, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    size_t columns = (size_t)source->tensors[tensor].shape[0];
    (void)err;
    memcpy(out, ((const random_model *)source)->values[tensor] + first_row * columns,
           rows * columns * sizeof(float));
    return true;
}

static void release(gguf_source *source) { (void)source; }

/* Each architecture reads only the keys that concern it. */
static void set_keys(gguf_keys *keys, const gguf_arch *arch, bool has_experts) {
    static const struct {
        const char *name;
        uint32_t count;
    } counts[] = {
        { "block_count", LAYERS },
        { "context_length", 64 },
        { "embedding_length", 24 },
        { "feed_forward_length", 20 },
        { "attention.head_count", 4 },
        { "attention.head_count_kv", 2 },
        { "attention.sliding_window", 7 },
        { "attention.key_length_swa", 10 },
        { "attention.value_length_swa", 10 },
        { "attention.shared_kv_layers", 2 },
        { "embedding_length_per_layer_input", 5 },
        { "expert_feed_forward_length", 14 },
        { "expert_shared_feed_forward_length", 18 },
        { "ssm.conv_kernel", 3 },
        { "ssm.state_size", 5 },
        { "ssm.group_count", 2 },
        { "ssm.time_step_rank", 6 },
        { "ssm.inner_size", 30 },
    };
    static const char *const reals[] = { "attn_logit_softcapping", "residual_scale", "embedding_scale",
                                         "logit_scale" };
    gguf_keys_set_text(keys, "general.architecture", arch->name);
    for (size_t i = 0; i < GGUF_COUNT_OF(counts); i++)
        gguf_keys_set_u32(keys, gguf_arch_key(keys, counts[i].name).text, counts[i].count);
    for (size_t i = 0; i < GGUF_COUNT_OF(reals); i++)
        gguf_keys_set_f32(keys, gguf_arch_key(keys, reals[i]).text, 1.5f);
    gguf_keys_set_f32(keys, gguf_arch_key(keys, "attention.layer_norm_rms_epsilon").text, 1e-2f);
    gguf_keys_set_f32(keys, gguf_arch_key(keys, "attention.layer_norm_epsilon").text, 1e-2f);
    gguf_keys_set_bool(keys, gguf_arch_key(keys, "attention.causal").text, !arch->is_encoder);
    gguf_keys_set_u32(keys, "tokenizer.ggml.token_type_count", 2);
    if (arch->window.is_listed)
        gguf_keys_set_array(keys, gguf_arch_key(keys, "attention.sliding_window_pattern").text,
                            GGUF_KIND_BOOL, (uint8_t[LAYERS]){ true, false, true, false }, LAYERS);
    if (!has_experts) return;
    gguf_keys_set_u32(keys, gguf_arch_key(keys, "expert_count").text, 5);
    gguf_keys_set_u32(keys, gguf_arch_key(keys, "expert_used_count").text, 2);
}

static void add_tensor(check *t, random_model *m, gguf_tensor tensor, gguf_slot slot) {
    gguf_slot_text name = gguf_slot_name(slot);
    size_t count = (size_t)gguf_tensor_values(&tensor);
    bool is_matrix = !gguf_role_is_vector(slot.role) && !slot.is_bias;
    float *values = check_floats(t, count, is_matrix ? 1 / sqrtf((float)tensor.shape[0]) : 0.2f);
    for (size_t i = 0; !is_matrix && !slot.is_bias && i < count; i++)
        values[i] += slot.role == GGUF_ROLE_SSM_A ? -0.7f : 1;
    check_require(m->source.tensor_count < MOST_TENSORS, "too many tensors");
    m->values[m->source.tensor_count] = values;
    tensor.name = name.text;
    check_require(gguf_source_add_tensor(&m->source, tensor, &(gguf_error){ 0 }), name.text);
}

static gguf_source *make_model(check *t, const gguf_arch *arch, bool has_experts) {
    static const gguf_source_ops ops = { .read = read_rows, .release = release };
    gguf_error err = { 0 };
    gguf_hparams hp;
    random_model *m = gguf_source_create(sizeof *m, &ops, arch->name, &err);
    check_require(m, err.what);
    set_keys(&m->source.keys, arch, has_experts);
    add_tensor(t, m, (gguf_tensor){ .rank = 2, .shape = { 24, VOCABULARY, 1, 1 } },
               (gguf_slot){ GGUF_ROLE_TOKEN_EMBD });
    check_require(gguf_hparams_read(&m->source, &hp, &err), err.key);
    for (gguf_role role = GGUF_ROLE_TOKEN_EMBD + 1; role < GGUF_ROLE_COUNT; role++) {
        for (int i = 0; i < 2 * (gguf_role_in_layer(role) ? LAYERS : 1); i++) {
            gguf_slot slot = { role, i / 2, i % 2 };
            bool keys_serve_as_values = arch->norms_values && role == GGUF_ROLE_ATTN_V && slot.layer == 1;
            if (gguf_hparams_presence(&hp, slot) && !keys_serve_as_values)
                add_tensor(t, m, gguf_hparams_shape(&hp, slot), slot);
        }
    }
    return &m->source;
}

/* The layer's outputs for `inputs` + `step` `direction`, times the probe. */
typedef struct {
    run_work *work;
    int layer;
    size_t floats;
    float *inputs, *direction, *probe, *states;
} experiment;

static double outcome(const experiment *e, float step) {
    double sum = 0;
    for (size_t i = 0; i < e->floats; i++) e->states[i] = e->inputs[i] + step * e->direction[i];
    run_layer(e->work, e->layer, &e->work->layer, &(run_span){ .tokens = TOKENS }, 1, e->states);
    for (size_t i = 0; i < e->floats; i++) sum += (double)e->states[i] * e->probe[i];
    return sum;
}

static void check_layer(check *t, run_work *work, run_backward *backward, int layer) {
    const gguf_hparams *hp = &work->model->hp;
    size_t floats = run_state_floats(work->model, TOKENS), misses = 0, tries = 12;
    float *squares[GGUF_ROLE_COUNT];
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) squares[role] = check_floats(t, MOST_ROWS, 0);
    experiment e = { work,
                     layer,
                     floats,
                     check_floats(t, floats, 1),
                     NULL,
                     check_floats(t, floats, 1),
                     check_floats(t, floats, 0) };
    /* A layer that lends its keys and values overwrites their place, so the gradients there are spent. */
    size_t lent = run_carried_before(hp, (uint32_t)layer),
           lent_end = run_carried_before(hp, (uint32_t)layer + 1);
    float *gradients = check_copy(t, e.probe, floats, sizeof(float));
    check_require(run_layer_weights(work, layer, &(gguf_error){ 0 }), "no weights");
    run_backward_layer(backward, layer, &work->layer, e.inputs, gradients, squares);
    for (size_t token = 0; token < TOKENS; token++)
        for (size_t i = lent; i < lent_end; i++)
            gradients[TOKENS * hp->width + token * work->model->carried + i] = 0;

    for (size_t k = 0; k < tries; k++) {
        const float step = 4e-4f;
        double slope = 0, length = 0;
        e.direction = check_floats(t, floats, 1);
        for (size_t i = 0; i < floats; i++)
            slope += (double)gradients[i] * e.direction[i], length += (double)gradients[i] * gradients[i];
        misses +=
            !(fabs((outcome(&e, step) - outcome(&e, -step)) / (2 * step) - slope) < 2e-3 * sqrt(length));
    }
    /* A step may make a token choose another expert. */
    check_that(t, misses <= (hp->experts ? tries - 3 : 0), "layer %d: %zu of %zu slopes are wrong", layer,
               misses, tries);
}

static void check_model(check *t, const gguf_arch *arch, bool has_experts) {
    gguf_error err = { 0 };
    gguf_env env = { 0 };
    check_subject(t, "%s%s", arch->name, has_experts ? " with experts" : "");
    gguf_source *source = make_model(t, arch, has_experts);
    run_model *model = run_model_open(source, &env, &err);
    run_work *work = model ? run_work_create(model, TOKENS, QUANT_EXACT, &err) : NULL;
    run_backward *backward = work ? run_backward_create(work, &err) : NULL;
    check_require(backward, err.what);
    for (int layer = 0; layer < LAYERS; layer++) check_layer(t, work, backward, layer);
    run_backward_destroy(backward);
    run_work_destroy(work);
    run_model_close(model);
    gguf_source_close(source);
    check_release(t);
}

static void check_architectures(check *t) {
    for (const gguf_arch *const *arch = gguf_archs; *arch; arch++) {
        if (gguf_arch_has(*arch, GGUF_ROLE_FFN_UP)) check_model(t, *arch, false);
        if (gguf_arch_has(*arch, GGUF_ROLE_FFN_ROUTER)) check_model(t, *arch, true);
    }
}

int main(int argc, char **argv) {
    return check_main(argc, argv, (check_suite *[]){ check_architectures }, 1);
}
