/* The backward pass of every architecture against finite differences of its forward pass. */
#include "run/model/backward.h"
#include "run/model/scoring_head.h"
#include "tests/unit/random_model.h"

enum { TOKENS = 41, SLOPES = 12 };

/* The layer's outputs for `inputs` + `step` `direction`, times the probe. */
typedef struct {
    run_work *work;
    int layer;
    size_t floats;
    float *inputs, *direction, *probe, *states;
    uint64_t choices; /* A hash of the experts that the last pass chose. */
} experiment;

static void hash_choices(void *context, const run_observation *o) {
    experiment *e = context;
    quant_choice choices[TOKENS * GGUF_MAX_EXPERTS];
    if (!o->choices.memory) return;
    e->work->device->read(e->work->device, choices, o->choices);
    for (size_t i = 0; i < o->choices.rows * o->choices.columns / 2; i++)
        e->choices = 31 * e->choices + choices[i].expert;
}

static double outcome(experiment *e, float step) {
    double sum = 0;
    for (size_t i = 0; i < e->floats; i++) e->states[i] = e->inputs[i] + step * e->direction[i];
    e->choices = 0;
    e->work->observer = (run_observer){ hash_choices, e };
    run_layer(e->work, e->layer, &e->work->current.weights, &(run_span){ .tokens = TOKENS }, 1,
              run_on_host(e->states));
    e->work->observer = (run_observer){ 0 };
    for (size_t i = 0; i < e->floats; i++) sum += (double)e->states[i] * e->probe[i];
    return sum;
}

/* Returns the slopes that could be measured: there is none where a step makes a token choose another expert.
 */
static size_t check_layer(check *t, run_work *work, run_backward *backward, int layer) {
    const gguf_hparams *hp = &work->model->hp;
    size_t floats = run_state_floats(work->model, TOKENS), misses = 0, measured = 0;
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
    run_backward_layer(backward, layer, &work->current.weights, run_on_host(e.inputs), run_on_host(gradients),
                       (run_gradient_observer){ 0 });
    for (size_t token = 0; token < TOKENS; token++)
        for (size_t i = lent; i < lent_end; i++)
            gradients[TOKENS * hp->width + token * work->model->carried + i] = 0;

    for (size_t k = 0; k < SLOPES; k++) {
        const float step = 4e-4f;
        double slope = 0, length = 0;
        e.direction = check_floats(t, floats, 1);
        for (size_t i = 0; i < floats; i++)
            slope += (double)gradients[i] * e.direction[i], length += (double)gradients[i] * gradients[i];
        double above = outcome(&e, step);
        uint64_t choices = e.choices;
        double below = outcome(&e, -step);
        if (e.choices != choices) continue;
        measured++;
        misses += !(fabs((above - below) / (2 * step) - slope) < 2e-3 * sqrt(length));
    }
    check_that(t, !misses, "layer %d: %zu of %zu slopes are wrong", layer, misses, measured);
    return measured;
}

static float score_at(check *t, const run_model *model, const float *pooled, size_t column, float step) {
    float *moved = check_copy(t, pooled, model->hp.width, sizeof *moved), score;
    moved[column] += step;
    run_scoring_head(model, moved, check_floats(t, run_scoring_floats(&model->hp), 0), &score);
    return score;
}

static void check_scoring_head(check *t, const gguf_arch *arch, bool has_experts) {
    if (!gguf_arch_has(arch, GGUF_ROLE_CLS_OUTPUT)) return;
    gguf_error err = { 0 };
    gguf_env env = { 0 };
    gguf_hparams hp;
    check_subject(t, "the scoring head of %s", arch->name);
    gguf_source *source = make_model(t, arch, has_experts);
    gguf_keys_set_u32(&source->keys, gguf_arch_key(&source->keys, "pooling_type").text, GGUF_POOL_RANK);
    if (arch->scores_softmax)
        gguf_keys_set_array(&source->keys, gguf_arch_key(&source->keys, "classifier.output_labels").text,
                            GGUF_KIND_STRING, (gguf_str[]){ { "yes", 3 }, { "no", 2 } }, 2);
    check_require(gguf_hparams_read(source, &hp, &err), err.what);
    for (gguf_slot slot = { GGUF_ROLE_CLS }; gguf_role_scores(slot.role); slot.role++)
        if (gguf_hparams_presence(&hp, slot))
            add_tensor(t, (random_model *)source, gguf_hparams_shape(&hp, slot), slot);
    run_model *model = run_model_open(source, &env, &err);
    check_require(model, err.what);

    const float step = 1e-2f, *pooled = check_floats(t, hp.width, 1);
    float *gradient = check_copy(t, pooled, hp.width, sizeof *gradient);
    run_scoring_head_backward(model, gradient, check_floats(t, run_scoring_floats(&hp), 0));
    for (size_t i = 0; i < hp.width; i++) {
        float rise = score_at(t, model, pooled, i, step) - score_at(t, model, pooled, i, -step);
        check_near(t, &gradient[i], &(estimate){ rise / (2 * step), 1e-3 }, 1);
    }
    run_model_close(model);
    gguf_source_close(source);
    check_release(t);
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
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t measured = 0; measured < SLOPES / 2;) measured += check_layer(t, work, backward, layer);
    run_backward_destroy(backward);
    run_work_destroy(work);
    run_model_close(model);
    gguf_source_close(source);
    check_release(t);
}

static void check_architectures(check *t) { for_each_architecture(t, check_model); }
static void check_scoring_heads(check *t) { for_each_architecture(t, check_scoring_head); }

int main(int argc, char **argv) {
    return check_main(argc, argv, (check_suite *[]){ check_architectures, check_scoring_heads }, 2);
}
