#include "imatrix/hessian.h"

#include <math.h>

#include "libgguf/support/platform.h"
#include "run/model/forward.h"

enum { TOKENS_A_COLUMN = 2 };               /* An expert with fewer of its own gets stand-ins, */
static const float STAND_IN_WEIGHT = 0.25f; /* and each has this fraction of the weight of one of those. */

/* In most models a sequence's first token is an attention sink: every later token reads its key and its
 * value, which come from a huge state that one or two layers make. So it weighs as many tokens as its state's
 * square is larger than theirs, up to this fraction of the sequence. */
static const float MOST_SINK_WEIGHT = 0.3f;

static bool is_of_one_expert(gguf_input input) {
    return input == GGUF_INPUT_EXPERT || input == GGUF_INPUT_EXPERT_HIDDEN;
}

/* A router is never quantized. */
static size_t floats_of(const gguf_hparams *hp, gguf_input input) {
    bool is_kept =
        is_of_one_expert(input) || (input != GGUF_INPUT_ROUTER && gguf_input_origin(hp, input) == input);
    return is_kept ? gguf_most_columns(hp, input) * gguf_most_columns(hp, input) : 0;
}

/* Of the columns that hold a number for each token. */
static size_t most_rows(size_t tokens) { return (size_t)gguf_round_up(tokens, RUN_BATCH); }

static size_t tokens_to_keep(const gguf_hparams *hp, hessian_tokens tokens) {
    return hp->experts ? tokens.all : GGUF_MIN(tokens.replayed, tokens.all);
}

static void lay_out(hessians *h, const gguf_hparams *hp, hessian_tokens tokens, gguf_carver *host,
                    quant_carver *device) {
    size_t rows = most_rows(tokens.all), routed = most_rows(tokens_to_keep(hp, tokens));
    h->column = gguf_carve(host, rows, sizeof(float));
    h->routed.host.weights = gguf_carve(host, routed, sizeof(float));
    h->routed.host.input_weights = gguf_carve(host, routed, sizeof(float));
    h->routed.host.hidden_weights = gguf_carve(host, routed, sizeof(float));
    h->routed.host.choices = gguf_carve(host, (uint64_t)routed * hp->experts_used, sizeof(quant_choice));
    h->routed.host.picks = gguf_carve(host, routed, sizeof(quant_pick));
    h->roots = quant_carve(device, rows, 1);
    for (gguf_input input = 0; input < GGUF_INPUT_EXPERT; input++)
        if (floats_of(hp, input)) h->masses[input].weights = quant_carve(device, rows, 1);
    h->routed.weights = quant_carve(device, routed, 1);
    h->routed.choices = quant_carve(device, routed, 2 * (size_t)hp->experts_used);
    h->routed.picks = quant_carve(device, routed, 2);
}

static uint64_t routed_bytes(const gguf_hparams *hp, size_t tokens) {
    return (uint64_t)tokens * gguf_expert_columns(hp) * sizeof(float);
}

uint64_t hessians_bytes(const run_model *model, hessian_tokens tokens) {
    gguf_carver host = { 0 };
    quant_carver device = { 0 };
    lay_out(&(hessians){ 0 }, &model->hp, tokens, &host, &device);
    if (model->env->gpu) return host.size;
    uint64_t floats = device.used;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) floats += floats_of(&model->hp, input);
    return host.size + floats * sizeof(float) + routed_bytes(&model->hp, tokens_to_keep(&model->hp, tokens));
}

/* The picks that pass through an expert at once. Cuts at multiples of RUN_BATCH change no bit on the CPU. */
static size_t most_picks(const hessians *h) {
    size_t batch = GGUF_MIN(h->work->batch, h->routed.picks.rows);
    return batch < RUN_BATCH ? batch : batch / RUN_BATCH * RUN_BATCH;
}

/* They may take half of the room that is left. The rest is for weights, and for rounding. */
static bool allocate_routed(hessians *h, size_t tokens, gguf_error *err) {
    const gguf_hparams *hp = &h->model->hp;
    quant_device *d = h->work->device;
    size_t rows = tokens;
    if (routed_bytes(hp, tokens) > d->room(d) / 2) {
        rows = most_picks(h);
        uint64_t bytes = routed_bytes(hp, rows + tokens);
        if (!gguf_env_has_room(h->model->env, bytes, err) ||
            !(h->routed.spilled = gguf_alloc_aligned(1, (size_t)bytes, err)))
            return false;
    }
    h->routed.inputs =
        quant_buffer_of(d->allocate(d, routed_bytes(hp, rows), err), rows, gguf_expert_columns(hp));
    return h->routed.inputs.memory != NULL;
}

bool hessians_init(hessians *h, run_work *work, hessian_tokens tokens, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    quant_device *d = work->device;
    gguf_carver host = { 0 };
    quant_carver device = { 0 };
    *h = (hessians){ .work = work, .model = work->model, .replayed = GGUF_MIN(tokens.replayed, tokens.all) };
    lay_out(h, hp, tokens, &host, &device);
    char *bytes = gguf_alloc_aligned(1, (size_t)host.size, err);
    quant_memory *memory = bytes ? d->allocate(d, device.used * sizeof(float), err) : NULL;
    lay_out(h, hp, tokens, &(gguf_carver){ bytes }, &(quant_carver){ memory });
    if (!memory) return false;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) {
        size_t size = floats_of(hp, input) * sizeof(float);
        if (size && !(h->sums[input] = d->allocate(d, size, err))) return false;
        /* Each row of a tile would be on a page of its own. */
        if (d->is_host) gguf_platform_use_huge_pages(h->sums[input], size);
    }
    return !tokens_to_keep(hp, tokens) || allocate_routed(h, tokens_to_keep(hp, tokens), err);
}

void hessians_free(hessians *h) {
    if (!h->work) return;
    quant_device *d = h->work->device;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) d->release(d, h->sums[input]);
    d->release(d, h->routed.inputs.memory);
    d->release(d, h->roots.memory);
    free(h->routed.spilled);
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
    h->routed.tokens = h->routed.host.tokens = 0;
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
        for (size_t t = 1; t < span->tokens; t++)
            inverse_mean += 1 / own[t] / (float)(span->tokens - 1), own[t] = 1;
        own[0] = span->first_position ? 1 : fmaxf(fminf(own[0] * inverse_mean, most), 1);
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

static void keep_inputs(hessians *h, quant_buffer values) {
    quant_device *d = h->work->device;
    if (h->routed.spilled)
        d->read(d, h->routed.spilled + h->routed.tokens * values.columns, values);
    else
        d->copy(d, quant_buffer_rows(h->routed.inputs, h->routed.tokens, values.rows), values);
}

static void keep_weights(hessians *h, const run_observation *o, size_t count) {
    weigh(h, o, quant_buffer_rows(h->routed.weights, h->routed.tokens, count));
    h->routed.layer = o->layer;
    h->routed.tokens += count;
}

static void keep_routed(hessians *h, const run_observation *o) {
    quant_device *d = h->work->device;
    d->copy(d, quant_buffer_rows(h->routed.choices, h->routed.tokens, o->values.rows), o->choices);
    keep_inputs(h, o->values);
    keep_weights(h, o, o->values.rows);
}

/* A dense block shows its input first. */
static void keep_dense(hessians *h, const run_observation *o) {
    size_t count = GGUF_MIN(o->values.rows, h->replayed - h->routed.tokens);
    if (count && o->input == GGUF_INPUT_FFN) keep_inputs(h, quant_buffer_rows(o->values, 0, count));
    if (count && o->input == GGUF_INPUT_HIDDEN) keep_weights(h, o, count);
}

static void observe(void *context, const run_observation *o) {
    hessians *h = context;
    bool is_routed = o->input == GGUF_INPUT_ROUTED;
    if (is_routed) keep_routed(h, o);
    if (hessians_replay_dense(&h->model->hp, o->layer)) keep_dense(h, o);
    if (is_of_one_expert(o->input) || !h->sums[o->input]) return;
    if (!is_routed && (o->states.memory || o->unnormed.memory))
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

/* The first call for a layer waits for the device. */
static const quant_choice *fetch_choices(hessians *h) {
    quant_device *d = h->work->device;
    size_t tokens = h->routed.tokens;
    if (h->routed.host.tokens != tokens) {
        d->read(d, h->routed.host.weights, quant_buffer_rows(h->routed.weights, 0, tokens));
        if (h->model->hp.layer[h->routed.layer].experts)
            d->read(d, h->routed.host.choices, quant_buffer_rows(h->routed.choices, 0, tokens));
        h->routed.host.tokens = tokens;
    }
    return h->routed.host.choices;
}

size_t hessians_expert_tokens(hessians *h, size_t expert) {
    const quant_choice *choices = fetch_choices(h);
    size_t count = 0;
    for (size_t i = 0; i < h->routed.tokens * h->model->hp.experts_used; i++)
        count += choices[i].expert == expert;
    return count;
}

/* Tokens that wait to fill a batch. Their picks and weights are in routed.host. */
typedef struct {
    hessians *h;
    hessian_visitor visitor;
    size_t count;
} queue;

static void add_picks(hessians *h, gguf_input input, quant_buffer rows, const float *weights) {
    quant_buffer roots = quant_buffer_rows(h->roots, 0, rows.rows);
    for (size_t i = 0; i < rows.rows; i++) {
        h->column[i] = sqrtf(weights[i]);
        h->masses[input].sum += weights[i];
    }
    h->work->device->write(h->work->device, roots, h->column);
    add_gram(h, input, rows, roots);
}

/* Sends the picked rows to the device, and turns the picks into picks of those. */
static void send_spilled(hessians *h, size_t count) {
    quant_device *d = h->work->device;
    size_t columns = h->routed.inputs.columns;
    float *batch = h->routed.spilled + h->routed.tokens * columns;
    for (size_t i = 0; i < count; i++) {
        quant_pick *pick = &h->routed.host.picks[i];
        memcpy(batch + i * columns, h->routed.spilled + pick->row * columns, columns * sizeof *batch);
        pick->row = (uint32_t)i;
    }
    d->write(d, quant_buffer_rows(h->routed.inputs, 0, count), batch);
}

static void flush(queue *q) {
    hessians *h = q->h;
    if (!q->count) return;
    quant_buffer picks = quant_buffer_rows(h->routed.picks, 0, q->count);
    if (h->routed.spilled) send_spilled(h, q->count);
    h->work->device->write(h->work->device, picks, h->routed.host.picks);
    q->visitor.visit(q->visitor.context, h->routed.inputs, picks, h->routed.host.hidden_weights);
    q->count = 0;
}

static void enqueue(queue *q, size_t token, float weight) {
    hessians *h = q->h;
    h->routed.host.picks[q->count] = (quant_pick){ .row = (uint32_t)token };
    h->routed.host.input_weights[q->count] = weight;
    h->routed.host.hidden_weights[q->count++] = weight * h->routed.host.weights[token];
    if (q->count == most_picks(h)) flush(q);
}

/* Returns their number, among the first `tokens`. An error in the expert's output counts with the square of
 * the weight that the router gave it, and `*mass` gets the sum of those. */
static size_t enqueue_own(queue *q, size_t expert, size_t tokens, double *mass) {
    const quant_choice *choices = fetch_choices(q->h);
    size_t own = 0, used = q->h->model->hp.experts_used;
    for (size_t i = 0; i < tokens * used; i++) {
        float weight = choices[i].weight * choices[i].weight;
        if (choices[i].expert != expert) continue;
        enqueue(q, i / used, weight);
        own++, *mass += weight;
    }
    return own;
}

typedef struct {
    hessians *h;
    const run_weights *weights;
} taken_expert;

static void add_expert_batch(void *context, quant_buffer inputs, quant_buffer picks, const float *weights) {
    const taken_expert *e = context;
    hessians *h = e->h;
    run_expert_values values = run_expert(h->work, h->routed.layer, e->weights, inputs, picks);
    add_picks(h, GGUF_INPUT_EXPERT, values.inputs, h->routed.host.input_weights);
    add_picks(h, GGUF_INPUT_EXPERT_HIDDEN, values.hidden, weights);
}

size_t hessians_take_expert(hessians *h, const run_weights *weights, size_t expert) {
    const gguf_hparams *hp = &h->model->hp;
    size_t tokens = h->routed.tokens,
           wanted = TOKENS_A_COLUMN * (size_t)GGUF_MAX(gguf_expert_columns(hp), hp->expert_width);
    double mass = 0;
    queue q = { h, { add_expert_batch, &(taken_expert){ h, weights } } };
    clear_input(h, GGUF_INPUT_EXPERT);
    clear_input(h, GGUF_INPUT_EXPERT_HIDDEN);
    size_t own = enqueue_own(&q, expert, tokens, &mass);
    size_t stand_ins = GGUF_MIN(wanted - GGUF_MIN(own, wanted), tokens);
    float weight = mass > 1e-6 ? STAND_IN_WEIGHT * (float)(mass / (double)own) : 1;
    for (size_t i = 0; i < stand_ins; i++) enqueue(&q, (2 * i + 1) * tokens / (2 * stand_ins), weight);
    flush(&q);
    return own + gguf_div_up(stand_ins, 2);
}

void hessians_replay(hessians *h, size_t expert, hessian_visitor visitor) {
    queue q = { h, visitor };
    if (h->model->hp.layer[h->routed.layer].experts) {
        enqueue_own(&q, expert, h->replayed, &(double){ 0 });
    } else {
        fetch_choices(h);
        for (size_t token = 0; token < h->replayed; token++) enqueue(&q, token, 1);
    }
    flush(&q);
}
