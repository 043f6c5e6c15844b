#include "imatrix/hessian.h"

#include <math.h>

#include "libgguf/support/platform.h"
#include "run/model/forward.h"

enum { TOKENS_A_COLUMN = 2 };               /* An expert with fewer of its own gets stand-ins, */
static const float STAND_IN_WEIGHT = 0.25f; /* and each has this fraction of the weight of one of those. */

/* In most models a sequence's first token is an attention sink: every later token reads its key and its
 * value, which come from a huge state that one or two layers make. So it weighs as many tokens as its state's
 * square is larger than theirs, up to this fraction of the sequence. Some models make sinks of later tokens
 * too. */
static const float MOST_SINK_WEIGHT = 0.3f;
static const float LEAST_LATER_SINK = 100; /* A later token is a sink too, if its square is so much larger. */

static bool is_of_one_expert(gguf_input input) {
    return input == GGUF_INPUT_EXPERT || input == GGUF_INPUT_EXPERT_HIDDEN;
}

/* A router is never quantized. */
static size_t floats_of(const gguf_hparams *hp, gguf_input input) {
    bool is_kept =
        is_of_one_expert(input) || (input != GGUF_INPUT_ROUTER && gguf_input_origin(hp, input) == input);
    return is_kept ? gguf_most_columns(hp, input) * gguf_most_columns(hp, input) : 0;
}

static size_t tokens_to_keep(const gguf_hparams *hp, hessian_tokens tokens) {
    return hp->experts ? tokens.all : GGUF_MIN(tokens.replayed, tokens.all);
}

static void lay_out(hessians *h, const gguf_hparams *hp, size_t tokens, quant_carver *device) {
    size_t rows = (size_t)gguf_round_up(tokens, RUN_BATCH);
    h->roots = quant_carve(device, rows, 1);
    for (gguf_input input = 0; input < GGUF_INPUT_EXPERT; input++)
        if (floats_of(hp, input)) h->masses[input].weights = quant_carve(device, rows, 1);
}

uint64_t hessians_bytes(const run_model *model, hessian_tokens tokens) {
    hessians sizes = { 0 };
    quant_carver device = { 0 };
    lay_out(&sizes, &model->hp, tokens.all, &device);
    uint64_t floats = device.used;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) floats += floats_of(&model->hp, input);
    return (sizes.roots.rows + (model->env->gpu ? 0 : floats)) * sizeof(float) +
           kept_inputs_bytes(model, tokens_to_keep(&model->hp, tokens));
}

bool hessians_init(hessians *h, run_work *work, hessian_tokens tokens, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    quant_device *d = work->device;
    quant_carver device = { 0 };
    *h = (hessians){ .work = work, .model = work->model, .replayed = GGUF_MIN(tokens.replayed, tokens.all) };
    lay_out(h, hp, tokens.all, &device);
    h->column = gguf_alloc(h->roots.rows, sizeof *h->column, err);
    quant_memory *memory = h->column ? d->allocate(d, device.used * sizeof(float), err) : NULL;
    lay_out(h, hp, tokens.all, &(quant_carver){ memory });
    if (!memory) return false;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) {
        size_t size = floats_of(hp, input) * sizeof(float);
        if (size && !(h->sums[input] = d->allocate(d, size, err))) return false;
        /* Each row of a tile would be on a page of its own. */
        if (d->is_host) gguf_platform_use_huge_pages(h->sums[input], size);
    }
    return kept_inputs_init(&h->kept, work, tokens_to_keep(hp, tokens), err);
}

void hessians_free(hessians *h) {
    if (!h->work) return;
    quant_device *d = h->work->device;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) d->release(d, h->sums[input]);
    kept_inputs_free(&h->kept);
    d->release(d, h->roots.memory);
    free(h->column);
    *h = (hessians){ 0 };
}

static void clear_input(hessians *h, gguf_input input) {
    quant_device *d = h->work->device;
    if (h->sums[input]) d->clear(d, hessians_sums(h, input, gguf_most_columns(&h->model->hp, input)));
    h->masses[input] = (hessian_mass){ h->masses[input].weights };
}

void hessians_clear(hessians *h) {
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) clear_input(h, input);
    kept_inputs_clear(&h->kept);
}

double hessians_mass(hessians *h, gguf_input input) {
    quant_device *d = h->work->device;
    hessian_mass *mass = &h->masses[input];
    if (mass->waiting) d->read(d, h->column, quant_buffer_rows(mass->weights, 0, mass->waiting));
    for (size_t t = 0; t < mass->waiting; t++) mass->sum += h->column[t];
    mass->waiting = 0;
    return mass->sum;
}

static void add_gram(hessians *h, gguf_input input, quant_buffer rows, quant_buffer roots) {
    h->work->device->add_gram(h->work->device, hessians_sums(h, input, rows.columns), rows, roots);
}

/* Puts the weights of the batch's first `count` tokens in h->column, which are 1 but for sinks. */
static void weigh_sinks(const hessians *h, const run_observation *o, size_t count) {
    quant_device *d = h->work->device;
    quant_buffer squares = quant_buffer_rows(h->roots, 0, o->stream.rows);
    float *own = h->column, most = MOST_SINK_WEIGHT * (float)h->work->positions;
    d->clear(d, squares);
    d->add_dot(d, squares, o->stream, o->stream);
    d->read(d, own, squares);
    for (const run_span *span = o->spans; own < h->column + count; own += span++->tokens) {
        /* A harmonic mean, which other huge states do not move. */
        float inverse_mean = 0;
        for (size_t t = 1; t < span->tokens; t++) inverse_mean += 1 / own[t] / (float)(span->tokens - 1);
        for (size_t t = 0; t < span->tokens; t++) {
            float ratio = own[t] * inverse_mean;
            own[t] =
                t + span->first_position == 0 || ratio > LEAST_LATER_SINK ? fmaxf(fminf(ratio, most), 1) : 1;
        }
    }
}

static void add_plain(hessians *h, const run_observation *o) {
    quant_buffer roots = quant_buffer_rows(h->roots, 0, o->values.rows);
    weigh_sinks(h, o, roots.rows);
    for (size_t t = 0; t < roots.rows; t++) h->column[t] = sqrtf(h->column[t]);
    h->work->device->write(h->work->device, roots, h->column);
    add_gram(h, o->input, o->values, roots);
    h->masses[o->input].sum += (double)roots.rows;
}

/* What is added to the residual stream matters relative to it, since the next reader normalizes it. A few
 * tokens have huge states, and inputs to match, which would otherwise drown all the rest. An update with a
 * norm of its own matters relative to itself as well. */
static void weigh(const hessians *h, const run_observation *o, quant_buffer weights) {
    quant_device *d = h->work->device;
    quant_buffer roots = quant_buffer_rows(h->roots, 0, weights.rows);
    weigh_sinks(h, o, weights.rows);
    d->write(d, weights, h->column);
    if (o->states.memory) d->weigh(d, weights, roots, o->states, h->model->hp.norm_epsilon);
    if (o->unnormed.memory) d->weigh(d, weights, roots, o->unnormed, h->model->hp.norm_epsilon);
}

static void add_weighted(hessians *h, const run_observation *o) {
    hessian_mass *mass = &h->masses[o->input];
    size_t count = o->values.rows;
    if (mass->waiting + count > mass->weights.rows) hessians_mass(h, o->input);
    weigh(h, o, quant_buffer_rows(mass->weights, mass->waiting, count));
    mass->waiting += count;
    add_gram(h, o->input, o->values, quant_buffer_rows(h->roots, 0, count));
}

/* A dense block shows its input before its hidden values, by which a token is weighed. */
static void keep(hessians *h, const run_observation *o) {
    bool is_routed = o->input == GGUF_INPUT_ROUTED;
    if (!is_routed && !hessians_keep_dense(&h->model->hp, o->layer)) return;
    size_t count = is_routed ? o->values.rows : GGUF_MIN(o->values.rows, h->replayed - h->kept.tokens);
    if (count && (is_routed || o->input == GGUF_INPUT_FFN))
        kept_inputs_put(&h->kept, quant_buffer_rows(o->values, 0, count), o->choices);
    if (count && (is_routed || o->input == GGUF_INPUT_HIDDEN))
        weigh(h, o, kept_inputs_advance(&h->kept, o->layer, count));
}

static void observe(void *context, const run_observation *o) {
    hessians *h = context;
    keep(h, o);
    if (is_of_one_expert(o->input) || !h->sums[o->input]) return;
    if (o->input != GGUF_INPUT_ROUTED && (o->states.memory || o->unnormed.memory))
        add_weighted(h, o);
    else
        add_plain(h, o);
}

run_observer hessians_observer(hessians *h) { return (run_observer){ observe, h }; }

void hessians_add_head(hessians *h, run_array inputs, size_t tokens) {
    quant_device *d = h->work->device;
    quant_buffer rows = run_array_attach(d, inputs, tokens, h->model->hp.width);
    gguf_error reported_later;
    add_gram(h, GGUF_INPUT_MIXER, rows, (quant_buffer){ 0 });
    h->masses[GGUF_INPUT_MIXER].sum += (double)tokens;
    if (!inputs.kept) d->finish(d, &reported_later); /* The inputs are the caller's again. */
    run_array_detach(d, inputs, rows);
}

static void add_picks(hessians *h, gguf_input input, quant_buffer rows, const float *weights) {
    quant_buffer roots = quant_buffer_rows(h->roots, 0, rows.rows);
    for (size_t i = 0; i < rows.rows; i++) {
        h->column[i] = sqrtf(weights[i]);
        h->masses[input].sum += weights[i];
    }
    h->work->device->write(h->work->device, roots, h->column);
    add_gram(h, input, rows, roots);
}

typedef struct {
    hessians *h;
    const run_weights *weights;
} taken_expert;

static void add_expert_batch(void *context, const kept_batch *batch) {
    const taken_expert *e = context;
    run_expert_values values =
        run_expert(e->h->work, e->h->kept.layer, e->weights, batch->inputs, batch->picks);
    add_picks(e->h, GGUF_INPUT_EXPERT, values.inputs, batch->input_weights);
    add_picks(e->h, GGUF_INPUT_EXPERT_HIDDEN, values.hidden, batch->hidden_weights);
}

size_t hessians_take_expert(hessians *h, const run_weights *weights, size_t expert) {
    const gguf_hparams *hp = &h->model->hp;
    size_t tokens = h->kept.tokens,
           wanted = TOKENS_A_COLUMN * (size_t)GGUF_MAX(gguf_expert_columns(hp), hp->expert_width);
    kept_queue q = { &h->kept, add_expert_batch, &(taken_expert){ h, weights } };
    clear_input(h, GGUF_INPUT_EXPERT);
    clear_input(h, GGUF_INPUT_EXPERT_HIDDEN);
    kept_queue_add_own(&q, expert, tokens);
    size_t own = q.tokens, stand_ins = GGUF_MIN(wanted - GGUF_MIN(own, wanted), tokens);
    float weight = q.mass > 1e-6 ? STAND_IN_WEIGHT * (float)(q.mass / (double)own) : 1;
    for (size_t i = 0; i < stand_ins; i++) kept_queue_add(&q, (2 * i + 1) * tokens / (2 * stand_ins), weight);
    kept_queue_flush(&q);
    return own + gguf_div_up(stand_ins, 2);
}
