#include "quant/pipeline/calibrate/sensitivity.h"

#include <math.h>
#include <stdio.h>

#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"
#include "quant/pipeline/calibrate/sample_rounding.h"
#include "run/model/backward.h"

enum { LEAST_TOKENS = 2048, MOST_TOKENS = 4096 };

typedef struct {
    const run_model *model;
    const gguf_hparams *hp;
    const quant_plan *plan;
    forecast *forecasts;
    run_chunks chunks;
    rounding_settings settings;
    size_t floats;    /* Of the states of all chunks. */
    double predicted; /* Positions that count. */

    run_work *work;
    run_backward *backward;
    hessians hessians;
    head_statistics heads;
    run_array gradients;
    run_array head_inputs; /* Of one chunk. */
    /* These stay on the host, since they would take much of a GPU and are each read once. */
    run_array checkpoints; /* The inputs of every `stride`-th layer, then of the layers between two such. */
    size_t stride;
    run_array all_squares, squares[GGUF_ROLE_COUNT]; /* For each row: the sum of its squared gradients. */
    input_sample inputs[GGUF_INPUT_COUNT];
    sample_scratch scratch;
    double head_errors[GGUF_DTYPE_COUNT]; /* As rounded with feedback. */
    gguf_arena memory;
} sensitivity;

/* All experts add to one forecast, so each needs fewer rows. */
static bool forecast_matrix(sensitivity *s, const rounding *r, gguf_slot slot, size_t expert, forecast *out,
                            gguf_error *err) {
    folded tensor = rounding_tensor(r, slot);
    tensor.row_divisors = NULL; /* The gradients are the source's, and no type minds a row's scale. */
    tensor.weights = run_attach_matrix(s->work, &tensor.matrix);
    sample_rounding t = { .scratch = &s->scratch,
                          .tensor = &tensor,
                          .rows = gguf_role_is_stacked(slot.role) ? SAMPLE_ROWS / 2 : SAMPLE_ROWS,
                          .damping_fraction = 1 - rounding_chance_fraction(r, tensor.matrix.columns),
                          .spared =
                              head_statistics_spared(&s->heads, slot.role, &tensor.matrix, s->scratch.sample),
                          .inputs = &s->inputs[gguf_input_of(slot.role)],
                          .out = out };
    return sample_rounding_on_matrix(
        &t, s->squares[slot.role].host + expert * tensor.matrix.rows,
        1 / (2 * s->predicted * hessians_mass(&s->hessians, gguf_input_of(slot.role))), err);
}

/* A block type, if the rows fit any. */
static gguf_dtype any_type_for(uint64_t columns) { return mix_fall_back(GGUF_Q6_K, columns); }

/* `outs` has the forecast of each role's weight, or NULL. */
static bool forecast_roles(sensitivity *s, const rounding *r, forecast *const *outs, bool stacked,
                           size_t expert, gguf_error *err) {
    for (gguf_slot slot = { .layer = r->layer }; slot.role < GGUF_ROLE_COUNT; slot.role++)
        if (outs[slot.role] && gguf_role_is_stacked(slot.role) == stacked &&
            !forecast_matrix(s, r, slot, expert, outs[slot.role], err))
            return false;
    run_detach_weights(s->work);
    return true;
}

static bool forecast_layer(sensitivity *s, int layer, const run_weights *weights, gguf_error *err) {
    gguf_dtype types[GGUF_ROLE_COUNT] = { GGUF_F32 };
    forecast *outs[GGUF_ROLE_COUNT] = { 0 };
    for (size_t i = 0; i < s->plan->file.tensor_count; i++) {
        if (s->plan->layers[i] != layer || !s->forecasts[i].types) continue;
        gguf_slot slot = gguf_slot_of(s->plan->file.tensors[i].name);
        types[slot.role] = any_type_for(weights->weight[slot.role].columns);
        outs[slot.role] = &s->forecasts[i];
    }
    rounding r, one;
    rounding_units units = rounding_units_for(s->hp, types);
    bool ok = rounding_init_layer(&r, layer, weights, &units, &s->hessians, s->settings, err) &&
              forecast_roles(s, &r, outs, false, 0, err);
    for (size_t expert = 0; ok && expert < s->hp->layer[layer].experts; expert++) {
        if (!kept_inputs_count(&s->hessians.kept, expert)) continue;
        ok = rounding_init_expert(&one, &r, expert, &units, &s->hessians, err) &&
             forecast_roles(s, &one, outs, true, expert, err);
        rounding_free(&one);
    }
    rounding_free(&r);
    return ok;
}

static bool read_row(const sensitivity *s, const gguf_tensor *table, size_t position, float *out,
                     gguf_error *err) {
    if (!transcode_read(s->model->source, table, (uint64_t)s->chunks.tokens[position], 1, s->work->table_row,
                        err))
        return false;
    quant_decode(table->dtype, s->work->table_row, out, (size_t)table->shape[0]);
    return true;
}

/* The rows of a table and of the head matter as often as their tokens come, so the text's tokens are the
 * sample. */
static bool try_table(const sensitivity *s, sample_rounding *t, const gguf_tensor *table, gguf_error *err) {
    size_t tokens = s->chunks.count * s->chunks.length;
    for (size_t k = 0; k < SAMPLE_ROWS; k++)
        if (!read_row(s, table, k * tokens / SAMPLE_ROWS, s->scratch.sample + k * table->shape[0], err))
            return false;
    return sample_rounding_run(t, err);
}

static bool is_head(const sensitivity *s, size_t index) {
    return !s->hp->only_embeds && s->plan->items[index].from == s->model->head;
}

static bool forecast_head(sensitivity *s, size_t index, double logit_variance, gguf_error *err) {
    rounding r;
    bool ok = rounding_init_head(&r, rounding_units_of_type(any_type_for(s->hp->width)), NULL, &s->hessians,
                                 s->settings, err);
    sample_rounding t = { .scratch = &s->scratch,
                          .tensor = &(folded){ { .columns = s->hp->width },
                                               .factor = rounding_factor_of(&r, GGUF_INPUT_MIXER) },
                          .rows = SAMPLE_ROWS,
                          .damping_fraction = 1 - rounding_chance_fraction(&r, s->hp->width),
                          .inputs = &s->inputs[GGUF_INPUT_MIXER],
                          .out = &s->forecasts[index] };
    for (size_t k = 0; k < SAMPLE_ROWS; k++)
        t.row_weights[k] =
            logit_variance / SAMPLE_ROWS / hessians_mass(&s->hessians, GGUF_INPUT_MIXER) / (2 * s->predicted);
    ok = ok && try_table(s, &t, s->model->head, err);
    memcpy(s->head_errors, t.errors, sizeof t.errors);
    rounding_free(&r);
    return ok;
}

/* A row's error goes with its size. A few tokens have gradients so steep that the quadratic form would give
 * them many nats, far past where it holds, so each token's loss levels off at one. */
static bool forecast_table(sensitivity *s, size_t index, const float *squares, gguf_error *err) {
    const gguf_tensor *table = s->plan->items[index].from;
    size_t columns = (size_t)table->shape[0];
    float *row = s->scratch.sample;
    sample_rounding t = { .scratch = &s->scratch,
                          .tensor = &(folded){ { .columns = columns } },
                          .rows = SAMPLE_ROWS,
                          .out = &s->forecasts[index] };
    if (!is_head(s, index) && !try_table(s, &t, table, err)) return false;
    const double *errors = is_head(s, index) ? s->head_errors : t.errors;
    for (size_t position = 0; position < s->chunks.count * s->chunks.length; position++) {
        if (!read_row(s, table, position, row, err)) return false;
        double stake = (double)squares[position] * quant_active()->dot(GGUF_F32, row, row, columns) /
                       (double)columns / 2;
        for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
            t.out->kld[type] += stake * errors[type] / (1 + stake * errors[type]) / s->predicted;
    }
    return true;
}

/* Once the gradients have come all the way back. A tied head is the embedding too, and bears both losses. */
static bool forecast_tables(sensitivity *s, gguf_error *err) {
    size_t length = s->chunks.length, tokens = s->chunks.count * length;
    float *embedding = gguf_arena_alloc(&s->memory, 2 * tokens, sizeof(float), err);
    if (!embedding) return false;
    float *layer_inputs = embedding + tokens;
    for (size_t i = 0; i < s->chunks.count; i++) {
        float *squares[GGUF_ROLE_COUNT] = { [GGUF_ROLE_TOKEN_EMBD] = embedding + i * length,
                                            [GGUF_ROLE_LAYER_INPUTS_EMBD] = layer_inputs + i * length };
        if (!run_backward_tables(s->backward, s->chunks.tokens + i * length,
                                 run_array_at(s->gradients, i * run_chunk_floats(&s->chunks, s->model)),
                                 squares, err))
            return false;
    }
    for (size_t i = 0; i < s->plan->file.tensor_count; i++) {
        gguf_role role = gguf_slot_of(s->plan->items[i].from->name).role;
        if ((role == GGUF_ROLE_TOKEN_EMBD || role == GGUF_ROLE_LAYER_INPUTS_EMBD) &&
            !forecast_table(s, i, role == GGUF_ROLE_TOKEN_EMBD ? embedding : layer_inputs, err))
            return false;
    }
    return true;
}

static run_array checkpoint(const sensitivity *s, size_t layer) {
    size_t slot =
        layer % s->stride ? gguf_div_up(s->hp->layers, s->stride) + layer % s->stride - 1 : layer / s->stride;
    return run_array_at(s->checkpoints, slot * s->floats);
}

/* From the inputs of layer `first` to those of layer `end`. The head's go where their gradients will be. */
static bool go_forward(sensitivity *s, size_t first, size_t end, gguf_error *err) {
    s->work->observer = (run_observer){ 0 };
    for (size_t layer = first; layer < end; layer++) {
        const run_weights *weights = run_layer_weights(s->work, (int)layer, err);
        run_array next = layer + 1 < s->hp->layers ? checkpoint(s, layer + 1) : s->gradients;
        run_array_copy(s->work->device, next, checkpoint(s, layer), s->floats);
        if (!weights ||
            !run_chunks_layer(s->work, &s->chunks, s->chunks.count, (int)layer, weights, next, err))
            return false;
    }
    return true;
}

static bool turn_at_head(sensitivity *s, gguf_error *err) {
    size_t floats = run_chunk_floats(&s->chunks, s->model);
    double logit_variance = 0;
    hessians_clear(&s->hessians);
    for (size_t i = 0; i < s->chunks.count; i++) {
        run_array_copy(s->work->device, s->head_inputs, run_array_at(s->gradients, i * floats),
                       s->chunks.length * s->hp->width);
        run_final_norm(s->work, s->head_inputs, s->chunks.length);
        hessians_add_head(&s->hessians, s->head_inputs, s->chunks.length);
        quant_buffer rows = run_array_attach(s->work->device, s->head_inputs, s->chunks.length, s->hp->width);
        input_sample_add(&s->inputs[GGUF_INPUT_MIXER], s->work->device, rows, s->hessians.roots);
        run_array_detach(s->work->device, s->head_inputs, rows);
        if (!run_backward_head(s->backward, run_array_at(s->gradients, i * floats), i, &logit_variance, err))
            return false;
    }
    for (size_t i = 0; i < s->plan->file.tensor_count; i++)
        if (is_head(s, i) && !forecast_head(s, i, logit_variance, err)) return false;
    return true;
}

/* Of a role's matrix in any layer, with all experts or heads. */
static size_t most_rows(const gguf_hparams *hp, gguf_role role) {
    if (gguf_input_of(role) == GGUF_INPUT_COUNT) return 0;
    size_t matrices = gguf_role_is_stacked(role) ? hp->experts : gguf_role_has_heads(role) ? hp->heads : 1;
    return gguf_most_rows(hp, role) * matrices;
}

static size_t all_rows(const gguf_hparams *hp) {
    size_t rows = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) rows += most_rows(hp, role);
    return rows;
}

static void observe_input(void *context, const run_observation *o) {
    sensitivity *s = context;
    run_observer inner = hessians_observer(&s->hessians);
    inner.observe(inner.context, o);
    input_sample_add(&s->inputs[o->input], s->work->device, o->values, s->hessians.roots);
}

/* A sink has most of the gradient of the values, but its weight in the statistics leaves it next to no error.
 */
static void observe_gradients(void *context, gguf_role role, size_t expert, quant_buffer d_out) {
    const sensitivity *s = context;
    quant_device *d = s->work->device;
    if (s->hp->is_causal && !gguf_role_is_stacked(role) && d_out.rows > 1)
        d_out = quant_buffer_rows(d_out, 1, d_out.rows - 1);
    run_array own = run_array_at(s->squares[role], expert * d_out.columns);
    quant_buffer squares = run_array_attach(d, own, 1, d_out.columns);
    d->add_squares(d, squares, d_out);
    run_array_store(d, own, squares);
}

static bool go_back(sensitivity *s, size_t layer, gguf_error *err) {
    size_t floats = run_chunk_floats(&s->chunks, s->model), layers = s->hp->layers,
           tokens = 2 * s->chunks.count * s->chunks.length;
    /* The way forward left the inputs of the last stretch of layers. */
    if (layer + 1 < layers && (layer + 1) % s->stride == 0 &&
        !go_forward(s, layer + 1 - s->stride, layer, err))
        return false;
    const run_weights *weights = run_layer_weights(s->work, (int)layer, err);
    if (!weights) return false;
    s->work->observer = (run_observer){ 0 };
    head_statistics_gather(&s->heads, &s->chunks, (int)layer, weights, checkpoint(s, layer));
    hessians_clear(&s->hessians);
    run_array_clear(s->work->device, s->all_squares, all_rows(s->hp));
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
        s->inputs[input] = (input_sample){ s->inputs[input].values };
    s->work->observer = (run_observer){ observe_input, s };
    for (size_t i = 0; i < s->chunks.count; i++)
        run_backward_layer(s->backward, (int)layer, weights, run_array_at(checkpoint(s, layer), i * floats),
                           run_array_at(s->gradients, i * floats),
                           (run_gradient_observer){ observe_gradients, s });
    run_prefetch_layer(s->work, (int)layer - 1);
    if (!run_array_fetch(s->work->device, s->all_squares, all_rows(s->hp), err)) return false;
    char detail[48];
    snprintf(detail, sizeof detail, "back through layer %zu", layer + 1);
    gguf_progress_advance(s->model->env, tokens * (layer + 1) / layers - tokens * layer / layers, detail);
    return forecast_layer(s, (int)layer, weights, err);
}

/* A token costs three times what it does in calibration, so a quarter of them are used. */
static run_chunks shape_of_sample(const run_chunks *all) {
    size_t length = GGUF_MIN(all->length, RUN_BATCH), available = all->count * all->length / length;
    size_t wanted = GGUF_MIN(GGUF_MAX(available / 4, LEAST_TOKENS / length), MOST_TOKENS / length);
    return (run_chunks){ NULL, length, GGUF_MIN(available, wanted), all->bos };
}

size_t sensitivity_tokens(const run_chunks *chunks) {
    run_chunks sample = shape_of_sample(chunks);
    return sample.count * sample.length;
}

/* Pieces from all over the text. */
static bool pick_chunks(sensitivity *s, const run_chunks *all, gguf_error *err) {
    s->chunks = shape_of_sample(all);
    size_t length = s->chunks.length, count = s->chunks.count, available = all->count * all->length / length;
    s->chunks.tokens = gguf_arena_alloc(&s->memory, count * length, sizeof(int32_t), err);
    for (size_t i = 0; s->chunks.tokens && i < count; i++)
        memcpy(s->chunks.tokens + i * length, all->tokens + i * available / count * length,
               length * sizeof(int32_t));
    s->settings.tokens = count * length;
    s->floats = count * run_chunk_floats(&s->chunks, s->model);
    s->predicted = (double)(count * run_backward_counted(s->hp, length));
    return s->chunks.tokens != NULL;
}

static size_t thriftiest_stride(const gguf_hparams *hp) { return (size_t)ceil(sqrt(hp->layers)); }

static size_t checkpoints_for(const gguf_hparams *hp, size_t stride) {
    return gguf_div_up(hp->layers, stride) + stride - 1;
}

static size_t sample_floats(const gguf_hparams *hp, gguf_input input) {
    return input_sample_floats(GGUF_MAX(gguf_most_columns(hp, input), hp->width));
}

/* All but the workers' rounders. */
static uint64_t fixed_bytes(const run_model *model, const run_chunks *sample, size_t stride) {
    uint64_t floats =
        (1 + checkpoints_for(&model->hp, stride)) * (uint64_t)sample->count * run_chunk_floats(sample, model);
    floats += (uint64_t)sample->length * model->hp.width;
    floats += all_rows(&model->hp);
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) floats += sample_floats(&model->hp, input);
    return run_work_bytes(model, sample->length) + run_backward_bytes(model, sample->length) +
           head_statistics_bytes(model, sample->length) +
           hessians_bytes(model, (hessian_tokens){ sample->count * sample->length }) +
           floats * sizeof(float) + sample_rounding_bytes(model);
}

uint64_t sensitivity_least_bytes(const run_model *model, const run_chunks *chunks) {
    run_chunks sample = shape_of_sample(chunks);
    return fixed_bytes(model, &sample, thriftiest_stride(&model->hp)) + rounder_bytes(&model->hp);
}

/* With too little memory for every layer's inputs, most are computed again, to the same bits. */
static bool allocate(sensitivity *s, gguf_error *err) {
    const gguf_env *env = s->model->env;
    size_t length = s->chunks.length, threads = gguf_pool_threads(env->pool);
    uint64_t each = rounder_bytes(s->hp);
    gguf_error ignored;
    s->scratch.model = s->model;
    s->stride = gguf_env_fit(env, fixed_bytes(s->model, &s->chunks, 1), each, threads + 1, &ignored) > threads
                    ? 1
                    : thriftiest_stride(s->hp);
    size_t slots = checkpoints_for(s->hp, s->stride);
    if (!(s->scratch.workers =
              gguf_env_fit(env, fixed_bytes(s->model, &s->chunks, s->stride), each, threads, err)))
        return false;
    /* Products in bytes would move the forecasts of a small model by a third. */
    if (!(s->work = run_chunks_work(s->model, &s->chunks, QUANT_CLOSE, err)) ||
        !(s->all_squares = run_array_create(s->work, all_rows(s->hp), err)).host)
        return false;
    s->work->reserved = band_device_bytes(s->hp);
    size_t first = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; first += most_rows(s->hp, role++))
        s->squares[role] = run_array_at(s->all_squares, first);
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
        if (!(s->inputs[input].values =
                  gguf_arena_alloc(&s->memory, sample_floats(s->hp, input), sizeof(float), err)))
            return false;
    return (s->backward = run_backward_create(s->work, err)) &&
           head_statistics_init(&s->heads, s->work, err) &&
           hessians_init(&s->hessians, s->work, (hessian_tokens){ s->chunks.count * length }, err) &&
           (s->gradients = run_array_create(s->work, s->floats, err)).host &&
           (s->head_inputs = run_array_create(s->work, length * s->hp->width, err)).host &&
           (s->checkpoints.host = gguf_arena_alloc(&s->memory, slots * s->floats, sizeof(float), err)) &&
           (s->scratch.sample =
                gguf_arena_alloc(&s->memory, SAMPLE_ROWS * gguf_widest_input(s->hp), sizeof(float), err)) &&
           rounders_init(&s->scratch.rounders, s->hp, s->scratch.workers, err);
}

bool sensitivity_measure(const run_model *model, const run_chunks *chunks, bool folds, const quant_plan *plan,
                         forecast *forecasts, gguf_error *err) {
    sensitivity s = { model, &model->hp, plan, forecasts,
                      .settings = {
                          .folds = folds, .for_any_type = true, .screened = QUANT_USUAL_SCREENED } };
    size_t layers = model->hp.layers;
    bool ok = pick_chunks(&s, chunks, err) && allocate(&s, err);
    if (ok) {
        s.scratch.device = s.work->device;
        size_t repeated = (layers - 1) / s.stride * (s.stride - 1);
        gguf_progress_begin(model->env, "measuring sensitivity",
                            s.chunks.count * s.chunks.length * (3 * layers + repeated) / layers, "tokens");
        ok = run_chunks_embed(s.work, &s.chunks, 0, s.chunks.count, checkpoint(&s, 0), err) &&
             go_forward(&s, 0, layers, err) && turn_at_head(&s, err);
        for (size_t layer = layers; ok && layer-- > 0;) ok = go_back(&s, layer, err);
        gguf_progress_end(model->env);
    }
    ok = ok && forecast_tables(&s, err);
    if (ok && gguf_is_reranker(&model->hp))
        gguf_note(model->env, "a reranker has no KLD: what is predicted under that name is half the mean "
                              "squared error of a score");
    else if (ok && model->hp.only_embeds)
        gguf_note(model->env,
                  "a model that only embeds has no KLD: what is predicted under that name is 1 - cosine of "
                  "each token's last state");
    free(s.scratch.rounders.memory);
    head_statistics_free(&s.heads);
    hessians_free(&s.hessians);
    run_array_destroy(s.work, s.all_squares);
    run_array_destroy(s.work, s.head_inputs);
    run_array_destroy(s.work, s.gradients);
    run_backward_destroy(s.backward);
    run_work_destroy(s.work);
    gguf_arena_free(&s.memory);
    return ok || gguf_fail_in_file(err, model->source->path);
}
