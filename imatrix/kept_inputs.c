#include "imatrix/kept_inputs.h"

static void lay_out(kept_inputs *k, const gguf_hparams *hp, size_t tokens, gguf_carver *host,
                    quant_carver *device) {
    size_t rows = (size_t)gguf_round_up(tokens, RUN_BATCH);
    k->host.weights = gguf_carve(host, rows, sizeof(float));
    k->host.input_weights = gguf_carve(host, rows, sizeof(float));
    k->host.hidden_weights = gguf_carve(host, rows, sizeof(float));
    k->host.choices = gguf_carve(host, (uint64_t)rows * hp->experts_used, sizeof(quant_choice));
    k->host.picks = gguf_carve(host, rows, sizeof(quant_pick));
    k->weights = quant_carve(device, rows, 1);
    k->choices = quant_carve(device, rows, 2 * (size_t)hp->experts_used);
    k->picks = quant_carve(device, rows, 2);
}

static uint64_t input_bytes(const gguf_hparams *hp, size_t tokens) {
    return (uint64_t)tokens * gguf_expert_columns(hp) * sizeof(float);
}

uint64_t kept_inputs_bytes(const run_model *model, size_t tokens) {
    gguf_carver host = { 0 };
    quant_carver device = { 0 };
    lay_out(&(kept_inputs){ 0 }, &model->hp, tokens, &host, &device);
    return host.size + (model->env->gpu ? 0 : device.used * sizeof(float) + input_bytes(&model->hp, tokens));
}

/* The picks that pass through an expert at once. Cuts at multiples of RUN_BATCH change no bit on the CPU. */
static size_t most_picks(const kept_inputs *k) {
    size_t batch = GGUF_MIN(k->work->batch, k->picks.rows);
    return batch < RUN_BATCH ? batch : batch / RUN_BATCH * RUN_BATCH;
}

/* They may take half of the room that is left. The rest is for weights, and for rounding. */
static bool allocate_inputs(kept_inputs *k, size_t tokens, gguf_error *err) {
    const gguf_hparams *hp = &k->work->model->hp;
    quant_device *d = k->work->device;
    size_t rows = tokens;
    if (input_bytes(hp, tokens) > d->room(d) / 2) {
        rows = most_picks(k);
        uint64_t bytes = input_bytes(hp, rows + tokens);
        if (!gguf_env_has_room(k->work->model->env, bytes, err) ||
            !(k->spilled = gguf_alloc_aligned(1, (size_t)bytes, err)))
            return false;
    }
    k->inputs = quant_buffer_of(d->allocate(d, input_bytes(hp, rows), err), rows, gguf_expert_columns(hp));
    return k->inputs.memory != NULL;
}

bool kept_inputs_init(kept_inputs *k, run_work *work, size_t tokens, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    gguf_carver host = { 0 };
    quant_carver device = { 0 };
    *k = (kept_inputs){ work };
    if (!tokens) return true;
    lay_out(k, hp, tokens, &host, &device);
    char *bytes = gguf_alloc_aligned(1, (size_t)host.size, err);
    quant_memory *memory =
        bytes ? work->device->allocate(work->device, device.used * sizeof(float), err) : NULL;
    lay_out(k, hp, tokens, &(gguf_carver){ bytes }, &(quant_carver){ memory });
    return memory && allocate_inputs(k, tokens, err);
}

void kept_inputs_free(kept_inputs *k) {
    if (!k->work) return;
    quant_device *d = k->work->device;
    d->release(d, k->inputs.memory);
    d->release(d, k->weights.memory);
    free(k->spilled);
    free(k->host.weights);
}

void kept_inputs_put(kept_inputs *k, quant_buffer values, quant_buffer choices) {
    quant_device *d = k->work->device;
    if (choices.memory) d->copy(d, quant_buffer_rows(k->choices, k->tokens, values.rows), choices);
    if (k->spilled)
        d->read(d, k->spilled + k->tokens * values.columns, values);
    else
        d->copy(d, quant_buffer_rows(k->inputs, k->tokens, values.rows), values);
}

quant_buffer kept_inputs_advance(kept_inputs *k, int layer, size_t count) {
    k->layer = layer;
    k->tokens += count;
    return quant_buffer_rows(k->weights, k->tokens - count, count);
}

/* The choices that each token has. */
static size_t experts_used(const kept_inputs *k) {
    const gguf_hparams *hp = &k->work->model->hp;
    return hp->layer[k->layer].experts ? hp->experts_used : 0;
}

/* The first call for a layer waits for the device. */
static void fetch(kept_inputs *k) {
    quant_device *d = k->work->device;
    if (k->host.tokens == k->tokens) return;
    d->read(d, k->host.weights, quant_buffer_rows(k->weights, 0, k->tokens));
    if (experts_used(k)) d->read(d, k->host.choices, quant_buffer_rows(k->choices, 0, k->tokens));
    k->host.tokens = k->tokens;
}

size_t kept_inputs_count(kept_inputs *k, size_t expert) {
    size_t count = 0;
    fetch(k);
    for (size_t i = 0, end = k->tokens * experts_used(k); i < end; i++)
        count += k->host.choices[i].expert == expert;
    return count;
}

/* Sends the picked rows to the device, and turns the picks into picks of those. */
static void send_spilled(kept_inputs *k, size_t count) {
    size_t columns = k->inputs.columns;
    float *batch = k->spilled + k->tokens * columns;
    for (size_t i = 0; i < count; i++) {
        quant_pick *pick = &k->host.picks[i];
        memcpy(batch + i * columns, k->spilled + pick->row * columns, columns * sizeof *batch);
        pick->row = (uint32_t)i;
    }
    k->work->device->write(k->work->device, quant_buffer_rows(k->inputs, 0, count), batch);
}

void kept_queue_flush(kept_queue *q) {
    kept_inputs *k = q->kept;
    if (!q->waiting) return;
    kept_batch batch = { k->inputs, quant_buffer_rows(k->picks, 0, q->waiting), k->host.input_weights,
                         k->host.hidden_weights };
    if (k->spilled) send_spilled(k, q->waiting);
    k->work->device->write(k->work->device, batch.picks, k->host.picks);
    q->take(q->context, &batch);
    q->waiting = 0;
}

void kept_queue_add(kept_queue *q, size_t token, float weight) {
    kept_inputs *k = q->kept;
    fetch(k);
    k->host.picks[q->waiting] = (quant_pick){ .row = (uint32_t)token };
    k->host.input_weights[q->waiting] = weight;
    k->host.hidden_weights[q->waiting++] = weight * k->host.weights[token];
    q->tokens++;
    q->mass += weight;
    if (q->waiting == most_picks(k)) kept_queue_flush(q);
}

/* An error in an expert's output counts with the square of the weight that the router gave it. */
void kept_queue_add_own(kept_queue *q, size_t expert, size_t tokens) {
    size_t used = experts_used(q->kept);
    fetch(q->kept);
    for (size_t token = 0; token < tokens; token++) {
        if (!used) kept_queue_add(q, token, 1);
        for (size_t i = 0; i < used; i++) {
            const quant_choice *choice = &q->kept->host.choices[token * used + i];
            if (choice->expert == expert) kept_queue_add(q, token, choice->weight * choice->weight);
        }
    }
}
