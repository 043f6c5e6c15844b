#include "libgguf/support/random.h"
#include "run/model/backward/pass.h"

enum { LOGIT_TILE = 64 };

static uint64_t lay_out(run_backward *b, const run_model *model, size_t tokens, char *memory) {
    const gguf_hparams *hp = &model->hp;
    uint64_t mixed = gguf_hparams_largest(hp, GGUF_SIZE_MIXED), routed = hp->experts ? hp->width : 0;
    uint64_t hidden = GGUF_MAX(hp->ffn_width, GGUF_MAX(hp->expert_width, hp->layer_input));
    const struct {
        float **array;
        uint64_t row;
    } arrays[] = {
        { &b->states, run_state_floats(model, 1) },
        { &b->middle, hp->width },
        { &b->mixer_update, hp->width },
        { &b->dense_update, hp->width },
        { &b->d_update, hp->width },
        { &b->d_normed, hp->width },
        { &b->d_mixed, mixed },
        { &b->d_hidden, hidden },
        { &b->d_heads, gguf_hparams_largest(hp, GGUF_SIZE_FUSED) },
        { &b->d_gates, hp->arch->gates_attention ? 2 * mixed : 0 },
        { &b->d_inner, 2 * hidden },
        { &b->d_alphas, hp->delta.value_heads },
        { &b->d_betas, hp->delta.value_heads },
        { &b->d_sum, routed },
        { &b->d_rows, routed },
        { &b->d_scores, hp->experts },
        { &b->d_shares, 1 },
    };
    gguf_carver carver = { memory, sizeof *b };
    for (size_t i = 0; i < GGUF_COUNT_OF(arrays); i++)
        *arrays[i].array = gguf_carve(&carver, tokens * arrays[i].row, sizeof(float));
    b->expert_rows = gguf_carve(&carver, tokens, sizeof(uint32_t));
    b->logits =
        gguf_carve(&carver, hp->only_embeds ? 0 : (uint64_t)LOGIT_TILE * hp->vocabulary, sizeof(float));
    b->decoded = gguf_carve(&carver, PASS_DECODED_ROWS * gguf_widest_input(hp), sizeof(float));
    b->scratch_floats = GGUF_MAX(pull_attention_scratch(tokens), pull_delta_net_scratch(hp, tokens));
    b->scratch = gguf_carve(&carver, gguf_pool_threads(model->env->pool) * b->scratch_floats, sizeof(float));
    return carver.size;
}

uint64_t run_backward_bytes(const run_model *model, size_t positions) {
    return lay_out(&(run_backward){ 0 }, model, positions, NULL);
}

run_backward *run_backward_create(run_work *work, gguf_error *err) {
    run_backward *b = gguf_alloc_aligned(1, (size_t)run_backward_bytes(work->model, work->positions), err);
    if (!b) return NULL;
    *b = (run_backward){ .work = work, .span = { .tokens = work->positions } };
    lay_out(b, work->model, work->positions, (char *)b);
    return b;
}

void run_backward_destroy(run_backward *b) { free(b); }

static void copy_rows(const run_backward *b, float *to, const float *from) {
    memcpy(to, from, pass_floats(b) * sizeof *to);
}

/* run_layer(), keeping what one block leaves and the next would overwrite. */
static void go_forward(run_backward *b, const float *inputs) {
    batch *f = &b->batch, apart = *f;
    memcpy(b->states, inputs, run_state_floats(b->work->model, f->tokens) * sizeof *inputs);
    (f->shape->is_delta ? batch_delta_net : batch_attend)(f);
    copy_rows(b, b->mixer_update, b->work->update);
    copy_rows(b, apart.states = b->middle, inputs);
    for (size_t t = 0; t < f->tokens; t++)
        batch_add_update(&apart, t, batch_finished_row(f, batch_mixer_output(f), b->mixer_update, t),
                         batch_mixer_norm(f));
    batch_feed_forward(f);
    copy_rows(b, b->dense_update, b->work->update);
    if (f->hp->layer_input) batch_layer_input(f);
}

void run_backward_layer(run_backward *b, int layer, const run_weights *weights, const float *inputs,
                        float *gradients, float *const squares[GGUF_ROLE_COUNT]) {
    batch *f = &b->batch;
    *f = batch_in_layer(b->work, layer, weights, &b->span, 1, b->states);
    b->gradients = gradients;
    b->squares = squares;
    go_forward(b, inputs);

    if (batch_has(f, GGUF_ROLE_LAYER_SCALE))
        batch_scale(gradients, pass_floats(b), *batch_vector(f, GGUF_ROLE_LAYER_SCALE));
    if (f->hp->layer_input) pull_layer_input(b);
    pull_feed_forward(b);
    pull_update(b, batch_mixer_norm(f), b->mixer_update);
    pull_role(b, f, batch_mixer_output(f), 0, quant_rows(b->d_update, f->hp->width), b->d_mixed, false);
    copy_rows(b, b->states, inputs);
    (f->shape->is_delta ? pull_delta_net : pull_attention)(b);
    pull_into_gradients(b, GGUF_ROLE_ATTN_NORM, inputs);
}

static void pull_layer_inputs(run_backward *b) {
    const batch *f = &b->batch;
    const run_model *model = b->work->model;
    size_t size = f->hp->layer_input, count = size * f->hp->layers;
    batch_project_layer_inputs(f);
    for (size_t t = 0; t < f->tokens; t++) {
        float *d = pass_d_carried(b, t);
        batch_scale(d, count, sqrtf(0.5f / (float)f->hp->width));
        for (size_t i = 0; i < count; i += size)
            pull_rms_norm(batch_vector(f, GGUF_ROLE_LAYER_INPUTS_NORM), f->hp->norm_epsilon,
                          batch_carried(f, t) + i, d + i, size);
    }
    pull_product(b, &model->outer.weight[GGUF_ROLE_LAYER_INPUTS_PROJ],
                 quant_rows(pass_d_carried(b, 0), model->carried), f->tokens, b->gradients, true);
}

static double sum_of_squares(const float *rows, size_t count, size_t size, size_t stride, double scale) {
    double sum = 0;
    for (size_t t = 0; t < count; t++) sum += pass_dot(rows + t * stride, rows + t * stride, size);
    return sum * scale * scale;
}

bool run_backward_tables(run_backward *b, const int32_t *tokens, float *gradients,
                         double squares[GGUF_ROLE_COUNT], gguf_error *err) {
    const batch *f = &b->batch;
    const gguf_hparams *hp = &b->work->model->hp;
    b->batch = batch_outside_layers(b->work, b->states, b->span.tokens);
    b->gradients = gradients;
    if (!batch_look_up(f, tokens, &b->span, 1, err)) return false;
    if (hp->layer_input) {
        squares[GGUF_ROLE_LAYER_INPUTS_EMBD] +=
            sum_of_squares(pass_d_carried(b, 0), f->tokens, (size_t)hp->layer_input * hp->layers,
                           b->work->model->carried, run_layer_input_scale(hp));
        pull_layer_inputs(b);
    }
    pull_norm(b, GGUF_ROLE_TOKEN_EMBD_NORM, b->states, gradients);
    squares[GGUF_ROLE_TOKEN_EMBD] +=
        sum_of_squares(gradients, f->tokens, hp->width, hp->width, hp->embedding_scale);
    return true;
}

static float random_sign(size_t index, uint64_t *state, uint64_t *bits) {
    *bits = index % 64 ? *bits >> 1 : gguf_random(state);
    return (float)(*bits & 1) * 2 - 1;
}

typedef struct {
    const run_backward *b;
    uint64_t seed;
    float doubts[LOGIT_TILE];
} seeding;

/* With random signs z and r = sqrt(p) z, the vector r - p sum(r) has the covariance diag(p) - p p^T. */
static void seed_row(void *context, size_t t, unsigned worker) {
    seeding *s = context;
    const gguf_hparams *hp = s->b->batch.hp;
    size_t count = hp->vocabulary;
    float *row = s->b->logits + t * count, largest = quant_active()->max(row, count);
    uint64_t state = s->seed + t, bits = 0;
    (void)worker;
    quant_active()->exp_sum(row, count, largest, 0.5f);
    float total = pass_dot(row, row, count), scale = 1 / sqrtf(total), sum = 0, doubt = 0;
    for (size_t i = 0; i < count; i++) {
        float sign = random_sign(i, &state, &bits);
        sum += row[i] = row[i] > 1e-6f ? row[i] * scale * sign : 0;
    }
    for (size_t i = 0; i < count; i++) {
        float p = row[i] * row[i], slope = hp->logit_scale;
        if (hp->logit_cap > 0 && p > 0) {
            float share_of_cap = (largest + logf(p * total)) / hp->logit_cap;
            slope *= 1 - share_of_cap * share_of_cap;
        }
        doubt += slope * slope * p * (1 - p);
        row[i] = slope * (row[i] - p * sum);
    }
    s->doubts[t] = fmaxf(doubt, 0);
}

static bool seed_predictions(run_backward *b, const float *normed, uint64_t seed, double *doubt,
                             gguf_error *err) {
    const gguf_hparams *hp = b->batch.hp;
    size_t width = hp->width, tokens = b->batch.tokens, most_rows = run_head_rows_at_once(b->work->model);
    for (size_t t = tokens - run_backward_counted(hp, tokens); t < tokens; t += LOGIT_TILE) {
        size_t tile = GGUF_MIN(LOGIT_TILE, tokens - t);
        seeding s = { b, seed + t };
        if (!run_head(b->work, normed + t * width, tile, false, b->logits, err)) return false;
        gguf_pool_run(pass_pool(b), tile, seed_row, &s);
        for (size_t i = 0; i < tile; i++) *doubt += s.doubts[i];
        for (size_t row = 0; row < hp->vocabulary; row += most_rows) {
            quant_matrix part;
            if (!run_head_rows(b->work, row, &part, err)) return false;
            pull_product(b, &part, quant_rows(b->logits + row, hp->vocabulary), tile, b->d_normed + t * width,
                         true);
        }
    }
    return true;
}

/* Random signs, less their part along the state and over its length, have the Hessian of 1 - cosine. */
static void seed_directions(const run_backward *b, uint64_t seed) {
    size_t width = b->batch.hp->width;
    for (size_t t = 0; t < b->batch.tokens; t++) {
        float *d = b->d_normed + t * width;
        uint64_t state = seed + t, bits = 0;
        for (size_t i = 0; i < width; i++) d[i] = random_sign(i, &state, &bits) / sqrtf((float)width);
        pull_rms_norm(NULL, 1e-12f, b->states + t * width, d, width);
    }
}

bool run_backward_head(run_backward *b, float *states, uint64_t seed, double *doubt, gguf_error *err) {
    b->batch = batch_outside_layers(b->work, b->states, b->span.tokens);
    b->gradients = states;
    copy_rows(b, b->states, states);
    memset(b->d_normed, 0, pass_floats(b) * sizeof(float));
    run_final_norm(b->work, states, b->span.tokens);
    if (b->batch.hp->only_embeds)
        seed_directions(b, seed * RUN_BATCH);
    else if (!seed_predictions(b, states, seed * RUN_BATCH, doubt, err))
        return false;
    memset(states, 0, run_state_floats(b->work->model, b->span.tokens) * sizeof *states);
    pull_into_gradients(b, GGUF_ROLE_OUTPUT_NORM, b->states);
    return true;
}
