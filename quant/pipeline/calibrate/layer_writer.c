#include "quant/pipeline/calibrate/layer_writer.h"

#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/calibrate/layer_memory.h"

/* An output, and how it rounds the layer at hand. */
typedef struct recipient {
    const calibrated_output *output;
    rounding_units units;
    rounding layer, expert, *current;
    bool refits;                           /* The MLP at hand, */
    quant_matrix rounded[GGUF_ROLE_COUNT]; /* for which its gate and up are kept. */
    gguf_dtype type;                       /* Of the tensor at hand, */
    folded tensor;                         /* and its values. */
} recipient;

typedef struct {
    recipient **members;
    size_t count;
} group;

typedef bool likeness(const recipient *a, const recipient *b, size_t of);

/* Takes the first member out of `rest`, with all that are like it. */
static group take_alike(group *rest, likeness *are_alike, size_t of) {
    group taken = { rest->members, 1 };
    for (size_t i = 1; i < rest->count; i++) {
        recipient *other = taken.members[i];
        if (!are_alike(taken.members[0], other, of)) continue;
        taken.members[i] = taken.members[taken.count];
        taken.members[taken.count++] = other;
    }
    *rest = (group){ rest->members + taken.count, rest->count - taken.count };
    return taken;
}

static bool factor_alike(const recipient *a, const recipient *b, size_t input) {
    return a->units.of[input] == b->units.of[input] && a->output->folds == b->output->folds &&
           a->current->scales[input] == b->current->scales[input];
}

/* For two that share their feedback. */
static bool round_alike(const recipient *a, const recipient *b, size_t index) {
    return a->type == b->type && output_copies(a->output, index) == output_copies(b->output, index) &&
           a->tensor.column_scales == b->tensor.column_scales &&
           a->tensor.row_divisors == b->tensor.row_divisors;
}

static bool is_vector(gguf_slot slot) { return slot.is_bias || gguf_role_is_vector(slot.role); }

/* Makes room for the rounded rows, if a member will refit its MLP by them. */
static bool keep_rounded(layer_writer *w, group alike, gguf_role role, tensor_place *place, gguf_error *err) {
    quant_matrix kept = alike.members[0]->tensor.matrix;
    kept.dtype = alike.members[0]->type;
    if (gguf_input_of(role) != mlp_inputs_of(gguf_role_is_stacked(role)).first) return true;
    for (size_t i = 0; i < alike.count; i++) {
        if (!alike.members[i]->refits) continue;
        if (!place->copy && !(place->copy = gguf_arena_alloc(&w->rounded, 1, run_matrix_bytes(&kept), err)))
            return false;
        kept.data = place->copy;
        alike.members[i]->rounded[role] = kept;
    }
    return true;
}

/* Writes each member's `tensor`. */
static bool write_tensor(layer_writer *w, group to, size_t index, gguf_slot slot, size_t first_row,
                         gguf_error *err) {
    while (to.count) {
        group alike = take_alike(&to, round_alike, index);
        tensor_place place = { w->sharing, alike.count, index, first_row };
        const folded *tensor = &alike.members[0]->tensor;
        for (size_t i = 0; i < alike.count; i++) w->sharing[i] = alike.members[i]->output;
        if (!(is_vector(slot) ? tensor_writer_write_vector(&w->tensors, &place, tensor, err)
                              : keep_rounded(w, alike, slot.role, &place, err) &&
                                    tensor_writer_write_matrix(&w->tensors, &place, tensor, err)))
            return false;
    }
    return true;
}

/* The tensors of a layer that are not stacked, or one expert's part of those that are. */
typedef struct {
    const layer_tensors *tensors;
    bool is_stacked;
    size_t expert;
} portion;

/* The input whose factor the tensor needs, or GGUF_INPUT_COUNT. */
static gguf_input factored_input(const layer_writer *w, gguf_slot slot) {
    gguf_input input = is_vector(slot) ? GGUF_INPUT_COUNT : gguf_input_of(slot.role);
    return input != GGUF_INPUT_COUNT && w->hessians->sums[input] ? input : GGUF_INPUT_COUNT;
}

static void take_tensor(recipient *r, size_t index, folded tensor) {
    r->type = r->output->plan->file.tensors[index].dtype;
    r->tensor = tensor;
}

static bool attach_and_write(layer_writer *w, group to, const portion *p, size_t i, gguf_error *err) {
    gguf_slot slot = p->tensors->slots[i];
    for (size_t k = 0; k < to.count; k++) {
        folded *tensor = &to.members[k]->tensor;
        if (tensor->factor) tensor->weights = run_attach_matrix(w->hessians->work, &tensor->matrix);
    }
    size_t first_row = p->expert * (is_vector(slot) ? 1 : to.members[0]->tensor.matrix.rows);
    return write_tensor(w, to, p->tensors->indices[i], slot, first_row, err);
}

static bool write_refitted(layer_writer *w, recipient *r, const portion *p, size_t i, gguf_error *err) {
    quant_device *d = w->hessians->work->device;
    refit_request request = { w->hessians, r->current, p->expert, r->rounded, p->tensors->slots[i].role };
    bool ok = tensor_writer_flush(&w->tensors, err) && refit(&request, &r->tensor, r->type, err) &&
              attach_and_write(w, (group){ &r, 1 }, p, i, err);
    d->release(d, r->tensor.correction.memory);
    progress_add(w->c->progress, WORK_FACTORING,
                 cost_of_refit(&w->c->model->hp, (size_t)r->layer.layer, w->hessians->replayed));
    return ok;
}

static bool refit_alike(const recipient *a, const recipient *b, size_t is_last_matrix) {
    return !is_last_matrix || (!a->refits && !b->refits);
}

static bool write_readers(layer_writer *w, group to, const portion *p, gguf_input input,
                          const quant_factor *factor, gguf_error *err) {
    bool is_last_matrix = input == mlp_inputs_of(p->is_stacked).hidden;
    for (size_t i = 0; i < p->tensors->count; i++) {
        gguf_slot slot = p->tensors->slots[i];
        if (gguf_role_is_stacked(slot.role) != p->is_stacked || factored_input(w, slot) != input) continue;
        for (size_t k = 0; k < to.count; k++) {
            folded tensor = rounding_tensor(to.members[k]->current, slot);
            tensor.factor = factor;
            tensor.heads = w->heads->of[slot.role];
            take_tensor(to.members[k], p->tensors->indices[i], tensor);
        }
        for (group rest = to; rest.count;) {
            group some = take_alike(&rest, refit_alike, is_last_matrix);
            if (!(is_last_matrix && some.members[0]->refits ? write_refitted(w, some.members[0], p, i, err)
                                                            : attach_and_write(w, some, p, i, err)))
                return false;
        }
    }
    return true;
}

/* The last group that needs a factor makes it in the place of the statistics. */
static quant_memory *room_for_factor(const layer_writer *w, group waiting, gguf_input input) {
    for (size_t i = 0; i < waiting.count; i++)
        if (waiting.members[i]->units.of[input]) return w->spare;
    return NULL;
}

/* The first member gets the factor, and the others its scales. */
static bool factor_for(layer_writer *w, group to, gguf_input input, quant_memory *spare, gguf_error *err) {
    rounding *lead = to.members[0]->current;
    if (!rounding_factor(lead, input, to.members[0]->units.of[input], spare, w->hessians, err)) return false;
    for (size_t i = 1; i < to.count; i++)
        rounding_share(to.members[i]->current, lead, &w->c->model->hp, input);
    return true;
}

static bool write_input(layer_writer *w, group rest, const portion *p, gguf_input input, gguf_error *err) {
    double cost =
        w->hessians->sums[input]
            ? cost_of_factoring(gguf_input_columns(&w->c->model->hp, rest.members[0]->layer.layer, input))
            : 0;
    while (rest.count) {
        group to = take_alike(&rest, factor_alike, input);
        if (!factor_for(w, to, input, room_for_factor(w, rest, input), err)) return false;
        progress_add(w->c->progress, WORK_FACTORING, cost);
        cost = 0; /* The estimate has one factoring for all the outputs. */
        if (!write_readers(w, to, p, input, rounding_factor_of(to.members[0]->current, input), err))
            return false;
    }
    run_detach_weights(w->hessians->work);
    return true;
}

/* Only for the scales, which leaves the statistics as they are. */
static bool choose_scales(layer_writer *w, group rest, gguf_input input, gguf_error *err) {
    while (rest.count) {
        group to = take_alike(&rest, factor_alike, input);
        if (to.members[0]->output->folds && !factor_for(w, to, input, w->spare, err)) return false;
    }
    return true;
}

/* Later inputs come first, since their scales are folded into matrices that read earlier ones. But a refit
 * needs the rounded gate and up, so the last matrix of that MLP waits for them. */
static bool write_inputs(layer_writer *w, group all, const portion *p, gguf_error *err) {
    gguf_input first = p->is_stacked ? GGUF_INPUT_EXPERT : 0;
    mlp_inputs mlp = mlp_inputs_of(p->is_stacked);
    bool waits = false, ok = true;
    for (size_t i = 0; i < all.count; i++) {
        recipient *r = all.members[i];
        waits |= r->refits = output_refits(w->c, r->output, p->tensors, p->is_stacked);
        memset(r->rounded, 0, sizeof r->rounded);
    }
    for (gguf_input input = p->is_stacked ? GGUF_INPUT_COUNT : GGUF_INPUT_EXPERT; ok && input-- > first;) {
        ok = waits && input == mlp.hidden ? choose_scales(w, all, input, err)
                                          : write_input(w, all, p, input, err);
        if (ok && waits && input == mlp.first) ok = write_input(w, all, p, mlp.hidden, err);
    }
    if (ok) gguf_arena_free(&w->rounded); /* Otherwise a band may be on its way there. */
    return ok;
}

static bool write_expert(layer_writer *w, group all, const portion *p, gguf_error *err) {
    bool needs_statistics = false;
    coverage_add(&w->coverage, all.members[0]->layer.layer, p->expert,
                 kept_inputs_count(&w->hessians->kept, p->expert));
    for (size_t i = 0; i < all.count; i++) {
        recipient *r = all.members[i];
        rounding_begin_expert(r->current = &r->expert, &r->layer, &w->c->model->hp, p->expert);
        needs_statistics |= rounding_units_need_experts(&r->units);
    }
    size_t worth =
        needs_statistics ? hessians_take_expert(w->hessians, &all.members[0]->expert.weights, p->expert) : 0;
    progress_add(w->c->progress, WORK_FACTORING,
                 cost_of_expert_statistics(&w->c->model->hp, (size_t)all.members[0]->layer.layer,
                                           calibration_tokens(w->c)));
    for (size_t i = 0; i < all.count; i++)
        all.members[i]->expert.settings.tokens = GGUF_MIN(w->c->text_worth, worth);
    bool ok = write_inputs(w, all, p, err) && write_readers(w, all, p, GGUF_INPUT_COUNT, NULL, err);
    for (size_t i = 0; i < all.count; i++) rounding_free(&all.members[i]->expert);
    return ok;
}

bool layer_writer_write(layer_writer *w, int layer, const run_weights *weights, gguf_error *err) {
    const gguf_hparams *hp = &w->c->model->hp;
    layer_tensors tensors = tensors_of_layer(w->c, layer);
    group all = { w->grouped };
    for (recipient *r = w->recipients; r < w->recipients + w->c->output_count; r++) {
        if (output_layers_done(r->output) > (size_t)layer) continue;
        r->units = output_units(r->output, hp, &tensors);
        rounding_begin_layer(
            r->current = &r->layer, layer, weights,
            (rounding_settings){ w->c->text_worth, r->output->folds, .screened = w->c->effort->screened });
        all.members[all.count++] = r;
    }
    portion dense = { &tensors };
    bool ok = write_inputs(w, all, &dense, err);
    for (size_t i = 0; i < all.count; i++) rounding_end_layer(&all.members[i]->layer, hp);
    ok = ok && write_readers(w, all, &dense, GGUF_INPUT_COUNT, NULL, err);
    for (size_t expert = 0; ok && expert < hp->layer[layer].experts; expert++)
        ok = write_expert(w, all, &(portion){ &tensors, true, expert }, err);
    for (size_t i = 0; i < all.count; i++) {
        w->dead_columns += all.members[i]->layer.dead_columns;
        w->singular_inputs += all.members[i]->layer.singular_inputs;
        rounding_free(&all.members[i]->layer);
    }
    return ok && tensor_writer_flush(&w->tensors, err);
}

enum { HEAD_ROWS_A_TASK = 128 };

typedef struct {
    const run_model *model;
    size_t first_row, rows;
    char *out;
} head_slice;

static bool read_head_part(void *context, size_t task, unsigned worker, gguf_error *err) {
    const head_slice *s = context;
    size_t row = task * HEAD_ROWS_A_TASK;
    (void)worker;
    return transcode_read(s->model->source, s->model->head, s->first_row + row,
                          GGUF_MIN(HEAD_ROWS_A_TASK, s->rows - row),
                          s->out + row * gguf_tensor_row_bytes(s->model->head), err);
}

/* The head is read into a layer's memory, some rows at a time. */
static bool write_head_rows(layer_writer *w, group to, size_t index, const quant_factor *factor,
                            gguf_error *err) {
    const run_model *model = w->c->model;
    quant_device *d = w->hessians->work->device;
    void *memory = run_layer_memory(w->hessians->work);
    size_t max_rows = run_head_rows_at_once(model);
    for (size_t row = 0; row < model->hp.vocabulary; row += max_rows) {
        quant_matrix slice = { model->head->dtype, memory, GGUF_MIN(max_rows, model->hp.vocabulary - row),
                               model->hp.width };
        if (!gguf_pool_try(model->env->pool, 0, gguf_div_up(slice.rows, HEAD_ROWS_A_TASK), read_head_part,
                           &(head_slice){ model, row, slice.rows, memory }, err))
            return false;
        quant_weights weights = { slice.dtype,
                                  d->attach(d, memory, slice.rows * gguf_tensor_row_bytes(model->head)),
                                  slice.rows, slice.columns };
        for (size_t i = 0; i < to.count; i++)
            take_tensor(to.members[i], index, (folded){ slice, .factor = factor, .weights = weights });
        bool ok = write_tensor(w, to, index, (gguf_slot){ GGUF_ROLE_OUTPUT }, row, err);
        d->detach(d, weights.memory);
        if (!ok) return false;
    }
    return true;
}

static bool order_alike(const recipient *a, const recipient *b, size_t input) {
    return a->units.of[input] == b->units.of[input];
}

bool layer_writer_write_head(layer_writer *w, size_t index, gguf_error *err) {
    const gguf_input input = GGUF_INPUT_MIXER;
    group rest = { w->grouped };
    for (recipient *r = w->recipients; r < w->recipients + w->c->output_count; r++) {
        r->units.of[input] = rounding_units_of_type(r->output->plan->file.tensors[index].dtype);
        if (output_rounds_head(r->output, w->c->model, index)) rest.members[rest.count++] = r;
    }
    bool ok = true;
    while (ok && rest.count) {
        group to = take_alike(&rest, order_alike, input);
        rounding r;
        ok = rounding_init_head(
                 &r, to.members[0]->units.of[input], room_for_factor(w, rest, input), w->hessians,
                 (rounding_settings){ w->c->text_worth, .screened = w->c->effort->screened }, err) &&
             write_head_rows(w, to, index, rounding_factor_of(&r, input), err);
        rounding_free(&r);
    }
    return ok && tensor_writer_flush(&w->tensors, err);
}

void layer_writer_note(const layer_writer *w) {
    const run_model *model = w->c->model;
    tensor_writer_note(&w->tensors);
    coverage_note(&w->coverage, "other tokens of the layer stood in for theirs", model->env);
    if (w->singular_inputs)
        gguf_note(model->env,
                  "the statistics of %zu of the layers' inputs are nearly singular, and were damped",
                  w->singular_inputs);
    if (w->dead_columns)
        gguf_note(model->env, "%zu input column%s zero for %s, and %s rounded with the least weight",
                  w->dead_columns, w->dead_columns == 1 ? " was" : "s were",
                  w->c->pictures ? "all the images" : "the whole text", w->dead_columns == 1 ? "is" : "are");
}

uint64_t layer_writer_bytes(const calibration *c) {
    return tensor_writer_bytes(c->model) + layer_rounded_bytes(c) +
           (c->model->env->gpu
                ? 0
                : layer_spare_bytes(c) + (calibration_refits(c) ? refit_bytes(&c->model->hp, RUN_BATCH) : 0));
}

bool layer_writer_init(layer_writer *w, const calibration *c, hessians *h, const head_statistics *heads,
                       size_t workers, gguf_error *err) {
    quant_device *d = h->work->device;
    size_t count = c->output_count;
    uint64_t spare = layer_spare_bytes(c);
    *w = (layer_writer){ c, h, heads };
    if (!(w->recipients = gguf_arena_alloc(&w->memory, count, sizeof *w->recipients, err))) return false;
    for (size_t i = 0; i < count; i++) w->recipients[i].output = &c->outputs[i];
    return (w->grouped = gguf_arena_alloc(&w->memory, count, sizeof(recipient *), err)) &&
           (w->sharing = gguf_arena_alloc(&w->memory, count, sizeof(calibrated_output *), err)) &&
           (!spare || (w->spare = d->allocate(d, spare, err))) &&
           tensor_writer_init(&w->tensors, c, d, workers, err);
}

void layer_writer_free(layer_writer *w) {
    if (w->spare) w->hessians->work->device->release(w->hessians->work->device, w->spare);
    tensor_writer_free(&w->tensors);
    gguf_arena_free(&w->rounded);
    gguf_arena_free(&w->memory);
}
