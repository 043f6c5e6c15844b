#include "quant/pipeline/calibrate/calibrate.h"

#include "convert/zeros.h"
#include "imatrix/coverage.h"
#include "quant/encode/encode.h"
#include "quant/pipeline/calibrate/costs.h"

typedef struct {
    const calibration *c;
    const gguf_env *env;
    run_work *work;
    hessians hessians;
    float *states;
    size_t next_layer; /* The layer that `states` are the input of. */
    rounders rounders;
    size_t workers, dead_columns, singular_inputs;
    expert_coverage coverage;
    zero_watch *watches;
} pass;

/* Rows of one tensor on their way to the file. */
typedef struct {
    const pass *p;
    size_t index; /* The tensor's, in the plan. */
    folded tensor;
    size_t first_row; /* Where tensor.matrix starts. */
} rows_job;

static bool put(const calibration *c, size_t index, size_t first_row, size_t rows, const void *data,
                gguf_error *err) {
    bool in_layer = c->plan->layers[index] != GGUF_NO_LAYER;
    return gguf_writer_put(c->writer, index, first_row, rows, data, err) &&
           (!in_layer || resume_put(c->resume, index, first_row, rows, data, err));
}

static bool refuse_value(const calibration *c, size_t index, gguf_error *err) {
    transcode_error_too_large(err, c->model->source, &c->plan->file.tensors[index]);
    return false;
}

static bool write_tile(void *context, size_t tile, unsigned worker, gguf_error *err) {
    const rows_job *job = context;
    const calibration *c = job->p->c;
    rounder r = rounder_of(&job->p->rounders, worker);
    zero_watch *watch = &job->p->watches[job->index];
    gguf_dtype type = c->plan->file.tensors[job->index].dtype;
    size_t first = tile * QUANT_FEEDBACK_ROWS,
           rows = GGUF_MIN(QUANT_FEEDBACK_ROWS, job->tensor.matrix.rows - first);
    folded_rows(&job->tensor, first, rows, r.values);
    zeros_see_read(watch, GGUF_F32, r.values, rows * job->tensor.matrix.columns);
    if (!rounder_encode(&r, &job->tensor, type, rows)) return refuse_value(c, job->index, err);
    zeros_see_written(watch, type, r.encoded, rows * job->tensor.matrix.columns);
    progress_add(c->progress, WORK_ROUNDING, cost_of_rounding(type, rows, job->tensor.matrix.columns));
    return put(c, job->index, job->first_row + first, rows, r.encoded, err);
}

static bool write_rows(rows_job *job, gguf_error *err) {
    return gguf_pool_try(job->p->env->pool, (unsigned)job->p->workers,
                         gguf_div_up(job->tensor.matrix.rows, QUANT_FEEDBACK_ROWS), write_tile, job, err);
}

static bool write_vector(const pass *p, size_t index, size_t row, const folded *vector, gguf_error *err) {
    rounder r = rounder_of(&p->rounders, 0);
    folded_rows(vector, 0, vector->matrix.rows, r.values);
    return quant_encode(p->c->plan->file.tensors[index].dtype, r.values, 1, vector->matrix.rows, NULL,
                        r.encoded)
               ? put(p->c, index, row, 1, r.encoded, err)
               : refuse_value(p->c, index, err);
}

/* Blocks that keep their type lose nothing, unless scales are folded into them. */
static bool is_copied(const calibration *c, size_t index) {
    gguf_dtype type = c->plan->file.tensors[index].dtype;
    return gguf_dtype_is_quantized(type) && type == c->plan->items[index].from->dtype && !c->settings.folds;
}

static bool write_tensor(const pass *p, size_t index, const rounding *r, size_t expert, gguf_error *err) {
    gguf_slot slot = gguf_slot_of(p->c->plan->file.tensors[index].name);
    folded tensor = rounding_tensor(r, slot);
    size_t first_row = expert * tensor.matrix.rows;
    if (slot.is_bias || gguf_role_is_vector(slot.role)) return write_vector(p, index, expert, &tensor, err);
    return is_copied(p->c, index) ? put(p->c, index, first_row, tensor.matrix.rows, tensor.matrix.data, err)
                                  : write_rows(&(rows_job){ p, index, tensor, first_row }, err);
}

/* The plan's tensors of one layer. */
typedef struct {
    size_t count, indices[2 * GGUF_ROLE_COUNT];
    bool is_stacked[2 * GGUF_ROLE_COUNT];
    gguf_dtype types[GGUF_ROLE_COUNT]; /* By role, for the weights that are rounded. */
} layer_plan;

static layer_plan plan_of_layer(const calibration *c, int layer) {
    layer_plan plan = { .types = { GGUF_F32 } };
    for (size_t i = 0; i < c->plan->file.tensor_count; i++) {
        if (c->plan->layers[i] != layer) continue;
        gguf_slot slot = gguf_slot_of(c->plan->file.tensors[i].name);
        if (!slot.is_bias && !is_copied(c, i)) plan.types[slot.role] = c->plan->file.tensors[i].dtype;
        plan.is_stacked[plan.count] = gguf_role_is_stacked(slot.role);
        plan.indices[plan.count++] = i;
    }
    return plan;
}

static bool write_expert(pass *p, const layer_plan *plan, const rounding *layer, size_t expert,
                         gguf_error *err) {
    rounding r;
    coverage_add(&p->coverage, layer->layer, expert, hessians_expert_tokens(&p->hessians, expert));
    bool ok = rounding_init_expert(&r, layer, expert, plan->types, &p->hessians, &p->c->settings, err);
    progress_add(p->c->progress, WORK_FACTORING,
                 cost_of_factoring(&p->c->model->hp, (size_t)layer->layer, true));
    for (size_t i = 0; ok && i < plan->count; i++)
        ok = !plan->is_stacked[i] || write_tensor(p, plan->indices[i], &r, expert, err);
    rounding_free(&r);
    return ok;
}

static bool write_layer(pass *p, int layer, const run_weights *weights, gguf_error *err) {
    layer_plan plan = plan_of_layer(p->c, layer);
    rounding r;
    bool ok = rounding_init_layer(&r, layer, weights, plan.types, &p->hessians, &p->c->settings, err);
    progress_add(p->c->progress, WORK_FACTORING, cost_of_factoring(&p->c->model->hp, (size_t)layer, false));
    for (size_t i = 0; ok && i < plan.count; i++)
        ok = plan.is_stacked[i] || write_tensor(p, plan.indices[i], &r, 0, err);
    for (size_t expert = 0; ok && expert < p->c->model->hp.experts; expert++)
        ok = write_expert(p, &plan, &r, expert, err);
    p->dead_columns += r.dead_columns;
    p->singular_inputs += r.singular_inputs;
    rounding_free(&r);
    return ok;
}

/* Runs all the chunks through one layer, and returns its weights. */
static const run_weights *run_next_layer(pass *p, run_observer observer, gguf_error *err) {
    const run_chunks *chunks = p->c->chunks;
    int layer = (int)p->next_layer++;
    const run_weights *weights = run_layer_weights(p->work, layer, err);
    p->work->observer = observer;
    return weights && run_chunks_layer(p->work, chunks, chunks->count, layer, weights, p->states, err)
               ? weights
               : NULL;
}

static bool calibrate_next_layer(pass *p, gguf_error *err) {
    int layer = (int)p->next_layer;
    hessians_clear(&p->hessians);
    const run_weights *weights = run_next_layer(p, hessians_observer(&p->hessians), err);
    return weights && write_layer(p, layer, weights, err) &&
           resume_finish_layer(p->c->resume, p->states, err);
}

/* Advances the states past the layers of other shards. */
static bool skip_to(pass *p, size_t layer, gguf_error *err) {
    if (p->c->saved && p->next_layer < layer)
        return shard_inputs_load(p->c->saved, p->next_layer = layer, p->states, err);
    while (p->next_layer < layer)
        if (!run_next_layer(p, (run_observer){ 0 }, err)) return false;
    return true;
}

static size_t tokens_of(const calibration *c) { return c->chunks->count * c->chunks->length; }

/* The head is read into a layer's memory, some rows at a time. */
static bool calibrate_head(pass *p, size_t index, gguf_error *err) {
    const run_model *model = p->c->model;
    size_t tokens = tokens_of(p->c), max_rows = run_head_rows_at_once(model);
    gguf_progress_advance(p->env, 0, "head");
    hessians_clear(&p->hessians);

    size_t floats =
        p->c->chunks->length * model->hp.width; /* Only the residual stream of each chunk is kept. */
    for (size_t i = 1; i < p->c->chunks->count; i++)
        memmove(p->states + i * floats, p->states + i * run_chunk_floats(p->c->chunks, model),
                floats * sizeof(float));
    run_final_norm(p->work, p->states, tokens);
    hessians_add_head(&p->hessians, p->states, tokens);

    rounding r = { 0 };
    bool ok =
        rounding_init_head(&r, p->c->plan->file.tensors[index].dtype, &p->hessians, &p->c->settings, err);
    for (size_t row = 0; ok && row < model->hp.vocabulary; row += max_rows) {
        quant_matrix slice = { .dtype = model->head->dtype,
                               .data = p->work->layer_memory,
                               .rows = GGUF_MIN(max_rows, model->hp.vocabulary - row),
                               .columns = model->hp.width };
        ok = transcode_read(model->source, model->head, row, slice.rows, p->work->layer_memory, err) &&
             write_rows(&(rows_job){ .p = p,
                                     .index = index,
                                     .tensor = { .matrix = slice, .feedback = &r.feedback[GGUF_INPUT_MIXER] },
                                     .first_row = row },
                        err);
    }
    rounding_free(&r);
    return ok;
}

uint64_t calibration_state_bytes(const calibration *c) {
    return (uint64_t)c->chunks->count * run_chunk_floats(c->chunks, c->model) * sizeof(float);
}

uint64_t calibration_least_bytes(const calibration *c) {
    return run_work_bytes(c->model, c->chunks->length) + hessians_bytes(&c->model->hp, tokens_of(c)) +
           calibration_state_bytes(c) + rounder_bytes(&c->model->hp);
}

static bool allocate(pass *p, gguf_error *err) {
    const run_model *model = p->c->model;
    uint64_t each = rounder_bytes(&model->hp);
    p->workers = gguf_env_fit(p->env, calibration_least_bytes(p->c) - each, each,
                              gguf_pool_threads(p->env->pool), err);
    return p->workers && (p->work = run_work_create(model, p->c->chunks->length, QUANT_ROUGH, err)) &&
           hessians_init(&p->hessians, p->work, tokens_of(p->c), err) &&
           (p->states = gguf_alloc_aligned(1, (size_t)calibration_state_bytes(p->c), err)) &&
           (p->watches = gguf_alloc(p->c->plan->file.tensor_count, sizeof *p->watches, err)) &&
           rounders_init(&p->rounders, &model->hp, p->workers, err);
}

static bool is_rounded_head(const calibration *c, size_t index) {
    gguf_dtype type = c->plan->file.tensors[index].dtype;
    return !c->model->hp.only_embeds && c->plan->items[index].from == c->model->head &&
           gguf_dtype_is_quantized(type) && type != c->model->head->dtype;
}

/* What has no statistics: an untied embedding, other tables, the final norm, and a draft head. */
static bool has_no_statistics(const calibration *c, size_t index) {
    int layer = c->plan->layers[index];
    return layer == GGUF_NO_LAYER ? !is_rounded_head(c, index) : layer >= (int)c->model->hp.layers;
}

static bool write_uncalibrated(const calibration *c, gguf_error *err) {
    const gguf_plan *file = &c->plan->file;
    transcode_item *items = gguf_alloc(file->tensor_count, sizeof *items, err);
    for (size_t i = 0; items && i < file->tensor_count; i++)
        if (has_no_statistics(c, i)) items[i] = c->plan->items[i];
    c->progress->stage = WORK_ENCODING;
    bool ok = items && transcode(c->model->source, file, items, c->writer, "calibrating", c->model->env, err);
    free(items);
    return ok;
}

/* The layers and the head that this job, or its shard, rounds by statistics. */
typedef struct {
    size_t first_layer, end_layer;
    bool has_head;
    size_t head; /* Its index in the plan. */
} workload;

static workload workload_of(const calibration *c) {
    workload w = { 0 };
    for (size_t i = 0; i < c->plan->file.tensor_count; i++) {
        int layer = c->plan->layers[i];
        if (!gguf_plan_writes(&c->plan->file, i)) continue;
        if (is_rounded_head(c, i)) w.has_head = true, w.head = i;
        if (layer == GGUF_NO_LAYER || layer >= (int)c->model->hp.layers) continue;
        if (!w.end_layer) w.first_layer = (size_t)layer;
        w.end_layer = (size_t)layer + 1;
    }
    return w;
}

static bool start(pass *p, gguf_error *err) {
    const calibration *c = p->c;
    const char *work_file = c->resume->file.path;
    if ((p->next_layer = (size_t)c->resume->header.layers_done)) {
        gguf_note(p->env, "going on after layer %zu of %zu, from %s", p->next_layer,
                  (size_t)c->model->hp.layers, work_file);
        return resume_replay(c->resume, c->writer, p->states, err);
    }
    if (work_file)
        gguf_note(p->env, "finished layers are kept in %s; if the job stops, run the same command again",
                  work_file);
    return run_chunks_embed(p->work, c->chunks, 0, c->chunks->count, p->states, err);
}

/* The layers that the text still has to run through. */
static gguf_range layers_ahead(const calibration *c, const workload *w) {
    size_t end = w->has_head && !c->saved ? c->model->hp.layers : w->end_layer;
    size_t first = GGUF_MIN(c->saved ? w->first_layer : (size_t)c->resume->header.layers_done, end);
    return (gguf_range){ first, end - first };
}

void calibration_estimate(const calibration *c, gguf_dtype guess) {
    const gguf_hparams *hp = &c->model->hp;
    double *cost = c->progress->cost;
    workload w = workload_of(c);
    gguf_range ahead = layers_ahead(c, &w);
    cost[WORK_ENCODING] = cost[WORK_RUNNING] = cost[WORK_FACTORING] = cost[WORK_ROUNDING] = 0;
    for (size_t layer = ahead.first; layer < ahead.first + ahead.count; layer++) {
        bool is_rounded = layer >= w.first_layer && layer < w.end_layer;
        cost[WORK_RUNNING] += (double)tokens_of(c) * cost_of_running(c->model, layer, is_rounded);
        if (is_rounded)
            cost[WORK_FACTORING] +=
                cost_of_factoring(hp, layer, false) + hp->experts * cost_of_factoring(hp, layer, true);
    }
    for (size_t i = 0; i < c->plan->file.tensor_count; i++) {
        gguf_tensor t = c->plan->file.tensors[i];
        if (guess != GGUF_DTYPE_COUNT && c->plan->is_open[i]) t.dtype = guess;
        if (!gguf_plan_writes(&c->plan->file, i)) continue;
        if (has_no_statistics(c, i))
            cost[WORK_ENCODING] += cost_of_encoding(&t);
        else if (gguf_tensor_rows(&t) > 1 && !is_copied(c, i) &&
                 (c->plan->layers[i] == GGUF_NO_LAYER || c->plan->layers[i] >= (int)ahead.first))
            cost[WORK_ROUNDING] += cost_of_rounding(t.dtype, gguf_tensor_rows(&t), t.shape[0]);
    }
}

static bool sweep(pass *p, const workload *w, gguf_error *err) {
    if (!start(p, err)) return false;
    size_t layers = p->c->model->hp.layers, length = p->c->chunks->length;
    gguf_range ahead = layers_ahead(p->c, w);
    /* In the units of run_chunks_layer(). */
    uint64_t units = length * (ahead.first + ahead.count) / layers - length * ahead.first / layers;
    p->c->progress->stage = WORK_RUNNING;
    gguf_progress_begin(p->env, "calibrating", p->c->chunks->count * units, "tokens");
    bool ok = skip_to(p, w->first_layer, err);
    while (ok && p->next_layer < w->end_layer) ok = calibrate_next_layer(p, err);
    if (ok && w->has_head) ok = skip_to(p, p->c->model->hp.layers, err) && calibrate_head(p, w->head, err);
    gguf_progress_end(p->env);
    if (ok) zeros_note(p->watches, &p->c->plan->file, p->c->model->source, p->env);
    return ok;
}

static void note_weak_statistics(const pass *p) {
    coverage_note(&p->coverage, "other tokens of the layer stood in for theirs", p->env);
    if (p->c->model->hp.draft_layers)
        gguf_note(p->env, "the draft head is not run, so it is rounded without statistics");
    if (p->singular_inputs)
        gguf_note(p->env, "the statistics of %zu of the layers' inputs are nearly singular, and were damped",
                  p->singular_inputs);
    if (p->dead_columns)
        gguf_note(p->env, "%zu input column%s zero for the whole text, and %s rounded with the least weight",
                  p->dead_columns, p->dead_columns == 1 ? " was" : "s were",
                  p->dead_columns == 1 ? "is" : "are");
}

bool calibrate(const calibration *c, gguf_error *err) {
    pass p = { c, c->model->env };
    workload w = workload_of(c);
    calibration_estimate(c, GGUF_DTYPE_COUNT);
    bool ok = write_uncalibrated(c, err) &&
              (!(w.end_layer || w.has_head) || (allocate(&p, err) && sweep(&p, &w, err)));
    if (ok) note_weak_statistics(&p);
    free(p.rounders.memory);
    free(p.watches);
    free(p.states);
    hessians_free(&p.hessians);
    run_work_destroy(p.work);
    return ok;
}
