#include "quant/pipeline/calibrate/layer_writer.h"

#include "quant/pipeline/calibrate/costs.h"

/* An output, and how it rounds the layer at hand. */
typedef struct recipient {
    const calibrated_output *output;
    rounding_units units;
    rounding layer, expert, *current;
    gguf_dtype type; /* Of the tensor at hand, */
    folded tensor;   /* and its values. */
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

/* Writes each member's `tensor`. */
static bool write_tensor(layer_writer *w, group to, size_t index, size_t first_row, bool as_vector,
                         gguf_error *err) {
    for (size_t i = 0; i < to.count; i++)
        to.members[i]->type = to.members[i]->output->plan->file.tensors[index].dtype;
    while (to.count) {
        group alike = take_alike(&to, round_alike, index);
        tensor_place place = { w->sharing, alike.count, index, first_row };
        const folded *tensor = &alike.members[0]->tensor;
        for (size_t i = 0; i < alike.count; i++) w->sharing[i] = alike.members[i]->output;
        if (!(as_vector ? tensor_writer_write_vector(&w->tensors, &place, tensor, err)
                        : tensor_writer_write_matrix(&w->tensors, &place, tensor, err)))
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

static bool write_readers(layer_writer *w, group to, const portion *p, gguf_input input,
                          const quant_factor *factor, gguf_error *err) {
    for (size_t i = 0; i < p->tensors->count; i++) {
        gguf_slot slot = p->tensors->slots[i];
        if (gguf_role_is_stacked(slot.role) != p->is_stacked || factored_input(w, slot) != input) continue;
        for (size_t k = 0; k < to.count; k++) {
            folded *tensor = &to.members[k]->tensor;
            *tensor = rounding_tensor(to.members[k]->current, slot);
            tensor->factor = factor;
            tensor->heads = w->heads->of[slot.role];
            if (factor) tensor->weights = run_attach_matrix(w->hessians->work, &tensor->matrix);
        }
        size_t first_row = p->expert * (is_vector(slot) ? 1 : to.members[0]->tensor.matrix.rows);
        if (!write_tensor(w, to, p->tensors->indices[i], first_row, is_vector(slot), err)) return false;
    }
    return true;
}

/* The last group that needs a factor makes it in the place of the statistics. */
static quant_memory *room_for_factor(const layer_writer *w, group waiting, gguf_input input) {
    for (size_t i = 0; i < waiting.count; i++)
        if (waiting.members[i]->units.of[input]) return w->spare;
    return NULL;
}

static bool write_input(layer_writer *w, group rest, const portion *p, gguf_input input, gguf_error *err) {
    double cost =
        w->hessians->sums[input]
            ? cost_of_factoring(gguf_input_columns(&w->c->model->hp, rest.members[0]->layer.layer, input))
            : 0;
    while (rest.count) {
        group to = take_alike(&rest, factor_alike, input);
        rounding *lead = to.members[0]->current;
        if (!rounding_factor(lead, input, to.members[0]->units.of[input], room_for_factor(w, rest, input),
                             w->hessians, err))
            return false;
        progress_add(w->c->progress, WORK_FACTORING, cost);
        cost = 0; /* The estimate has one factoring for all the outputs. */
        for (size_t i = 1; i < to.count; i++)
            rounding_share(to.members[i]->current, lead, &w->c->model->hp, input);
        if (!write_readers(w, to, p, input, rounding_factor_of(lead, input), err)) return false;
    }
    run_detach_weights(w->hessians->work);
    return true;
}

/* Later inputs come first, since their scales are folded into matrices that read earlier ones. */
static bool write_inputs(layer_writer *w, group all, const portion *p, gguf_error *err) {
    gguf_input first = p->is_stacked ? GGUF_INPUT_EXPERT : 0;
    for (gguf_input input = p->is_stacked ? GGUF_INPUT_COUNT : GGUF_INPUT_EXPERT; input-- > first;)
        if (!write_input(w, all, p, input, err)) return false;
    return true;
}

static bool write_expert(layer_writer *w, group all, const portion *p, gguf_error *err) {
    bool needs_statistics = false;
    coverage_add(&w->coverage, all.members[0]->layer.layer, p->expert,
                 hessians_expert_tokens(w->hessians, p->expert));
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
            to.members[i]->tensor = (folded){ slice, .factor = factor, .weights = weights };
        bool ok = write_tensor(w, to, index, row, false, err);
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

/* Whether two outputs would factor the input in different ways. An expert's input has the scales of its
 * origin. */
static bool factor_apart(const calibration *c, const layer_tensors *tensors, gguf_input input) {
    const gguf_hparams *hp = &c->model->hp;
    gguf_input origin = gguf_input_origin(hp, input);
    const calibrated_output *first = NULL;
    rounding_units first_units = { 0 };
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++) {
        rounding_units units = output_units(o, hp, tensors);
        if (!units.of[input]) continue;
        if (!first) first = o, first_units = units;
        if (o->folds != first->folds || units.of[input] != first_units.of[input] ||
            units.of[origin] != first_units.of[origin])
            return true;
    }
    return false;
}

static bool factor_head_apart(const calibration *c) {
    workload load = workload_of(c);
    size_t first = 0;
    for (const calibrated_output *o = c->outputs; load.has_head && o < c->outputs + c->output_count; o++) {
        if (!output_rounds_head(o, c->model, load.head)) continue;
        size_t units = rounding_units_of_type(o->plan->file.tensors[load.head].dtype);
        if (first && units != first) return true;
        first = units;
    }
    return false;
}

static uint64_t spare_bytes(const calibration *c) {
    const gguf_hparams *hp = &c->model->hp;
    if (c->output_count == 1) return 0;
    uint64_t widest = c->outputs && factor_head_apart(c) ? hp->width : 0;
    for (int layer = 0; layer < (int)hp->layers; layer++) {
        layer_tensors tensors = c->outputs ? tensors_of_layer(c, layer) : (layer_tensors){ 0 };
        for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
            if (!c->outputs || factor_apart(c, &tensors, input))
                widest = GGUF_MAX(widest, gguf_most_columns(hp, input));
    }
    return widest * widest * sizeof(float);
}

uint64_t layer_writer_bytes(const calibration *c) {
    return tensor_writer_bytes(c->model) + (c->model->env->gpu ? 0 : spare_bytes(c));
}

bool layer_writer_init(layer_writer *w, const calibration *c, hessians *h, const head_statistics *heads,
                       size_t workers, gguf_error *err) {
    quant_device *d = h->work->device;
    size_t count = c->output_count;
    uint64_t spare = spare_bytes(c);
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
    gguf_arena_free(&w->memory);
}
