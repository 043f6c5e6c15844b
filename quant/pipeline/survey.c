#include "quant/pipeline/survey.h"

#include <math.h>
#include <stdio.h>

#include "quant/kernels/kernels.h"
#include "quant/pipeline/rounding.h"
#include "quant/quant.h"
#include "run/backward.h"

enum { LEAST_TOKENS = 2048, MOST_TOKENS = 4096, SAMPLE_ROWS = 32 };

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
    float *gradients;
    float *checkpoints; /* The inputs of every `stride`-th layer, then of the layers between two such. */
    size_t stride;
    float *squares[GGUF_ROLE_COUNT]; /* For each row: the sum of its squared gradients. */
    float *sample;
    char *rounders;
    size_t workers;
    double embedding_errors[GGUF_DTYPE_COUNT]; /* Mean squares. */
    gguf_arena memory;
} survey;

/* A sample of rows, rounded in each type. */
typedef struct {
    const survey *s;
    const folded *tensor;
    type_set types;
    double caution;             /* The share of the damping that is no real loss. */
    double shares[SAMPLE_ROWS]; /* Turn each row's loss into KLD. */
    double kld[GGUF_DTYPE_COUNT], errors[GGUF_DTYPE_COUNT]; /* The second: plain mean squares. */
} trial;

static bool try_type(void *context, size_t index, unsigned worker, gguf_error *err) {
    trial *t = context;
    gguf_dtype type = (gguf_dtype)index;
    const quant_feedback *fb = t->tensor->feedback;
    size_t columns = t->tensor->matrix.columns;
    (void)err;
    if (!(t->types & type_bit(type))) return true;
    rounder r = rounder_in(t->s->rounders + worker * rounder_bytes(t->s->hp), t->s->hp);
    memcpy(r.values, t->s->sample, SAMPLE_ROWS * columns * sizeof(float));
    if (!rounder_encode(&r, t->tensor, type, SAMPLE_ROWS)) {
        t->kld[type] = INFINITY;
        return true;
    }
    quant_decode(type, r.encoded, r.values, SAMPLE_ROWS * columns);
    for (size_t i = 0; i < SAMPLE_ROWS; i++) {
        double loss = fb && gguf_dtype_is_quantized(type) ? r.losses[i] : 0;
        for (size_t p = 0; p < columns; p++) {
            size_t at = i * columns + (fb ? fb->order[p] : p);
            double error = t->s->sample[at] - r.values[at];
            t->errors[type] += error * error / (double)(SAMPLE_ROWS * columns);
            if (fb)
                loss += (gguf_dtype_is_quantized(type) ? -t->caution * fb->damped[p] : fb->weight[p]) *
                        error * error;
        }
        t->kld[type] += t->shares[i] * loss;
    }
    return true;
}

static bool run_trial(trial *t, forecast *out, gguf_error *err) {
    t->types = out->types;
    t->caution = 1 - rounding_chance_share(&t->s->settings, t->tensor->matrix.columns);
    bool ok =
        gguf_pool_try(t->s->model->env->pool, (unsigned)t->s->workers, GGUF_DTYPE_COUNT, try_type, t, err);
    memcpy(out->kld, t->kld, sizeof out->kld);
    return ok;
}

static float row_energy(const folded *tensor, size_t row, float *values) {
    folded_rows(tensor, row, 1, values);
    return quant_active()->dot(GGUF_F32, values, values, tensor->matrix.columns);
}

/* A row's loss is roughly in proportion to its energy, so rows are drawn by energy times squared gradient. */
static bool forecast_matrix(survey *s, const folded *tensor, gguf_role role, forecast *out, gguf_error *err) {
    float *stakes = s->squares[role];
    double total = 0, passed = 0;
    for (size_t i = 0; i < tensor->matrix.rows; i++) total += stakes[i] *= row_energy(tensor, i, s->sample);
    if (!isfinite(total))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the gradients hold NaN or infinity, so the weights are damaged; gguf-inspect "
                         "--check names the tensor");
    trial t = { s, tensor };
    for (size_t k = 0, row = 0; k < SAMPLE_ROWS; k++) {
        while (row + 1 < tensor->matrix.rows &&
               passed + stakes[row] < ((double)k + 0.5) / SAMPLE_ROWS * total)
            passed += stakes[row++];
        double energy = row_energy(tensor, row, s->sample + k * tensor->matrix.columns);
        t.shares[k] = energy > 0 ? total / SAMPLE_ROWS / energy / s->hessians.mass[run_input_of(role)] /
                                       (2 * s->predicted)
                                 : 0;
    }
    return run_trial(&t, out, err);
}

/* A block type, if the rows fit any. */
static gguf_dtype any_type_for(uint64_t columns) { return mix_fall_back(GGUF_Q6_K, columns); }

static bool forecast_layer(survey *s, int layer, const run_weights *weights, gguf_error *err) {
    gguf_dtype types[GGUF_ROLE_COUNT];
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        types[role] = any_type_for(weights->weight[role].columns);
    rounding r = { 0 };
    bool ok = rounding_init_layer(&r, weights, types, &s->hessians, &s->settings, err);
    for (size_t i = 0; ok && i < s->plan->file.tensor_count; i++) {
        gguf_slot slot = gguf_slot_of(s->plan->file.tensors[i].name);
        if (slot.layer != layer || !s->forecasts[i].types) continue;
        folded tensor = rounding_tensor(&r, slot);
        tensor.row_divisors = NULL; /* The gradients are the source's, and no type minds a row's scale. */
        ok = forecast_matrix(s, &tensor, slot.role, &s->forecasts[i], err);
    }
    rounding_free(&r);
    return ok;
}

/* The rows of the embedding and of the head matter as often as their tokens come, so the text's tokens are
 * the sample. */
static bool forecast_table(survey *s, size_t index, const quant_feedback *fb, double doubt, gguf_error *err) {
    const gguf_tensor *table = s->plan->items[index].from;
    trial t = { s, &(folded){ { .columns = s->hp->width }, .feedback = fb && fb->order ? fb : NULL } };
    for (size_t k = 0; k < SAMPLE_ROWS; k++) {
        int32_t token = s->chunks.tokens[k * (s->chunks.count * s->chunks.length) / SAMPLE_ROWS];
        if (!transcode_read(s->model->source, table, (uint64_t)token, 1, s->work->normed, err)) return false;
        quant_decode(table->dtype, s->work->normed, s->sample + k * s->hp->width, s->hp->width);
        t.shares[k] = doubt / SAMPLE_ROWS / s->hessians.mass[RUN_INPUT_ATTENTION] / (2 * s->predicted);
    }
    if (!run_trial(&t, &s->forecasts[index], err)) return false;
    if (table == s->model->embedding) memcpy(s->embedding_errors, t.errors, sizeof t.errors);
    return true;
}

static float *checkpoint(const survey *s, size_t layer) {
    size_t slot =
        layer % s->stride ? gguf_div_up(s->hp->layers, s->stride) + layer % s->stride - 1 : layer / s->stride;
    return s->checkpoints + slot * s->floats;
}

/* From the inputs of layer `first` to those of layer `end`. The head's go where their gradients will be. */
static bool go_forward(survey *s, size_t first, size_t end, gguf_error *err) {
    s->work->observer = (run_observer){ 0 };
    for (size_t layer = first; layer < end; layer++) {
        const run_weights *weights = run_layer_weights(s->work, (int)layer, err);
        float *next = layer + 1 < s->hp->layers ? checkpoint(s, layer + 1) : s->gradients;
        memmove(next, checkpoint(s, layer), s->floats * sizeof(float));
        if (!weights ||
            !run_chunks_layer(s->work, &s->chunks, s->chunks.count, (int)layer, weights, next, err))
            return false;
    }
    return true;
}

static bool turn_at_head(survey *s, gguf_error *err) {
    size_t floats = run_chunk_floats(&s->chunks, s->model);
    double doubt = 0;
    hessians_clear(&s->hessians);
    for (size_t i = 0; i < s->chunks.count; i++) {
        memcpy(s->work->update, s->gradients + i * floats, floats * sizeof(float));
        run_final_norm(s->work, s->work->update, s->chunks.length);
        hessians_add_head(&s->hessians, s->work->update, s->chunks.length);
        if (!run_backward_head(s->backward, s->gradients + i * floats, s->chunks.length / 2, i, &doubt, err))
            return false;
    }
    rounding r = { 0 };
    bool ok = rounding_init_head(&r, any_type_for(s->hp->width), &s->hessians, &s->settings, err);
    for (size_t i = 0; ok && i < s->plan->file.tensor_count; i++) {
        const gguf_tensor *from = s->plan->items[i].from;
        if (from == s->model->head || from == s->model->embedding)
            ok = forecast_table(s, i, from == s->model->head ? &r.feedback[RUN_INPUT_ATTENTION] : NULL, doubt,
                                err);
    }
    rounding_free(&r);
    return ok;
}

static size_t most_rows(const gguf_hparams *hp) { return 3 * run_widest_input(hp); }

static bool go_back(survey *s, size_t layer, gguf_error *err) {
    size_t floats = run_chunk_floats(&s->chunks, s->model), layers = s->hp->layers,
           tokens = 2 * s->chunks.count * s->chunks.length;
    /* The way forward left the inputs of the last stretch of layers. */
    if (layer + 1 < layers && (layer + 1) % s->stride == 0 &&
        !go_forward(s, layer + 1 - s->stride, layer, err))
        return false;
    const run_weights *weights = run_layer_weights(s->work, (int)layer, err);
    if (!weights) return false;
    hessians_clear(&s->hessians);
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        memset(s->squares[role], 0, most_rows(s->hp) * sizeof(float));
    s->work->observer = hessians_observer(&s->hessians);
    for (size_t i = 0; i < s->chunks.count; i++)
        run_backward_layer(s->backward, (int)layer, weights, checkpoint(s, layer) + i * floats,
                           s->gradients + i * floats, s->squares);
    char detail[48];
    snprintf(detail, sizeof detail, "back through layer %zu", layer + 1);
    gguf_progress_advance(s->model->env, tokens * (layer + 1) / layers - tokens * layer / layers, detail);
    return forecast_layer(s, (int)layer, weights, err);
}

static void add_embedding_inputs(const survey *s) {
    double squares = 0;
    for (size_t i = 0; i < s->floats; i++) squares += (double)s->gradients[i] * s->gradients[i];
    for (size_t i = 0; i < s->plan->file.tensor_count; i++)
        for (gguf_dtype type = 0; s->plan->items[i].from == s->model->embedding && type < GGUF_DTYPE_COUNT;
             type++)
            s->forecasts[i].kld[type] += squares * s->embedding_errors[type] / (2 * s->predicted);
}

/* A token costs three times what it does in calibration, so a quarter of them are used. */
static run_chunks shape_of_sample(const run_chunks *all) {
    size_t length = GGUF_MIN(all->length, RUN_BATCH), available = all->count * all->length / length;
    size_t wanted = GGUF_MIN(GGUF_MAX(available / 4, LEAST_TOKENS / length), MOST_TOKENS / length);
    return (run_chunks){ NULL, length, GGUF_MIN(available, wanted), all->bos };
}

/* Pieces from all over the text. */
static bool pick_chunks(survey *s, const run_chunks *all, gguf_error *err) {
    s->chunks = shape_of_sample(all);
    size_t length = s->chunks.length, count = s->chunks.count, available = all->count * all->length / length;
    s->chunks.tokens = gguf_arena_alloc(&s->memory, count * length, sizeof(int32_t), err);
    for (size_t i = 0; s->chunks.tokens && i < count; i++)
        memcpy(s->chunks.tokens + i * length, all->tokens + i * available / count * length,
               length * sizeof(int32_t));
    s->settings.tokens = count * length;
    s->floats = count * run_chunk_floats(&s->chunks, s->model);
    s->predicted = (double)(count * gguf_div_up(length, 2));
    return s->chunks.tokens != NULL;
}

static size_t thriftiest_stride(const gguf_hparams *hp) { return (size_t)ceil(sqrt(hp->layers)); }

static size_t checkpoints_for(const gguf_hparams *hp, size_t stride) {
    return gguf_div_up(hp->layers, stride) + stride - 1;
}

/* All but the workers' rounders. The sample and the squares take less than one more. */
static uint64_t fixed_bytes(const run_model *model, const run_chunks *sample, size_t stride) {
    uint64_t floats =
        (1 + checkpoints_for(&model->hp, stride)) * (uint64_t)sample->count * run_chunk_floats(sample, model);
    return run_work_bytes(model, sample->length) + run_backward_bytes(model, sample->length) +
           hessians_bytes(&model->hp) + floats * sizeof(float) + rounder_bytes(&model->hp);
}

uint64_t survey_least_bytes(const run_model *model, const run_chunks *chunks) {
    run_chunks sample = shape_of_sample(chunks);
    return fixed_bytes(model, &sample, thriftiest_stride(&model->hp)) + rounder_bytes(&model->hp);
}

/* With too little memory for every layer's inputs, most are computed again, to the same bits. */
static bool allocate(survey *s, gguf_error *err) {
    const gguf_env *env = s->model->env;
    size_t length = s->chunks.length, threads = gguf_pool_threads(env->pool);
    uint64_t each = rounder_bytes(s->hp);
    gguf_error ignored;
    s->stride = gguf_env_fit(env, fixed_bytes(s->model, &s->chunks, 1), each, threads + 1, &ignored) > threads
                    ? 1
                    : thriftiest_stride(s->hp);
    size_t slots = checkpoints_for(s->hp, s->stride);
    if (!(s->workers = gguf_env_fit(env, fixed_bytes(s->model, &s->chunks, s->stride), each, threads, err)))
        return false;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        if (!(s->squares[role] = gguf_arena_alloc(&s->memory, most_rows(s->hp), sizeof(float), err)))
            return false;
    return (s->work = run_work_create(s->model, length, QUANT_ROUGH, err)) &&
           (s->backward = run_backward_create(s->work, err)) && hessians_init(&s->hessians, s->model, err) &&
           (s->gradients = gguf_arena_alloc(&s->memory, s->floats, sizeof(float), err)) &&
           (s->checkpoints = gguf_arena_alloc(&s->memory, slots * s->floats, sizeof(float), err)) &&
           (s->sample =
                gguf_arena_alloc(&s->memory, SAMPLE_ROWS * run_widest_input(s->hp), sizeof(float), err)) &&
           (s->rounders = gguf_alloc_aligned(s->workers, (size_t)each, err));
}

bool survey_model(const run_model *model, const run_chunks *chunks, bool folds, const quant_plan *plan,
                  forecast *forecasts, gguf_error *err) {
    survey s = { model, &model->hp, plan, forecasts, .settings = { .folds = folds, .for_any_type = true } };
    size_t layers = model->hp.layers;
    bool ok = pick_chunks(&s, chunks, err) && allocate(&s, err);
    if (ok) {
        size_t repeated = (layers - 1) / s.stride * (s.stride - 1);
        gguf_progress_begin(model->env, "surveying",
                            s.chunks.count * s.chunks.length * (3 * layers + repeated) / layers, "tokens");
        ok = run_chunks_embed(s.work, &s.chunks, 0, s.chunks.count, checkpoint(&s, 0), err) &&
             go_forward(&s, 0, layers, err) && turn_at_head(&s, err);
        for (size_t layer = layers; ok && layer-- > 0;) ok = go_back(&s, layer, err);
        gguf_progress_end(model->env);
    }
    if (ok) add_embedding_inputs(&s);
    free(s.rounders);
    hessians_free(&s.hessians);
    run_backward_destroy(s.backward);
    run_work_destroy(s.work);
    gguf_arena_free(&s.memory);
    return ok || gguf_fail_in_file(err, model->source->path);
}
