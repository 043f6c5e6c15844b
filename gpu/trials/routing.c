#include "gpu/trials/lists.h"

enum { WIDTH = 20 };

/* Of quant_choices or quant_picks. As floats, their integers would be too small to tell apart. */
static void keep_pairs(trial *t, quant_buffer pairs) {
    size_t count = pairs.rows * pairs.columns / 2;
    quant_pick *read = trial_alloc(t, count, sizeof *read);
    float *values = trial_alloc(t, count, sizeof *values);
    t->device->read(t->device, read, pairs);
    for (size_t i = 0; i < count; i++) values[i] = (float)read[i].row;
    trial_keep(t, values, count);
    for (size_t i = 0; i < count; i++) values[i] = read[i].weight;
    trial_keep(t, values, count);
}

static quant_buffer room_for(trial *t, size_t rows, size_t columns) {
    size_t bytes = rows * columns * sizeof(float);
    return quant_buffer_of(trial_attach(t, trial_alloc(t, bytes, 1), bytes), rows, columns);
}

static void move_rows(trial *t, size_t tokens, quant_buffer picks) {
    quant_device *d = t->device;
    quant_buffer states = trial_rows(t, tokens, WIDTH, 1), picked = trial_rows(t, picks.rows, WIDTH, 1);
    for (int is_weighted = 0; is_weighted < 2; is_weighted++) {
        d->gather(d, picked, states, picks, is_weighted);
        d->scatter(d, states, picked, picks, !is_weighted);
    }
}

static void try_router(trial *t, quant_router router, bool has_extras) {
    quant_device *d = t->device;
    size_t tokens = (size_t[]){ 5, 1, 300 }[t->variant],
           experts = (size_t[]){ 12, QUANT_MOST_EXPERTS, 32 }[t->variant], used = 3;
    quant_routing r = { router, .scores = trial_rows(t, tokens, experts, 1),
                        .choices = room_for(t, tokens, 2 * used), .picks = room_for(t, tokens * used, 2) };
    if (has_extras) r.bias = trial_rows(t, 1, experts, 0.1f), r.scales = trial_rows(t, 1, experts, 1);
    uint32_t counts[QUANT_MOST_EXPERTS];
    float kept[QUANT_MOST_EXPERTS];
    d->route(d, &r, counts);
    for (size_t i = 0; i < experts; i++) kept[i] = (float)counts[i];
    trial_keep(t, kept, experts);
    keep_pairs(t, r.choices);
    keep_pairs(t, r.picks);
    d->route_backward(d, trial_rows(t, tokens, experts, 1), &r);
    size_t first = 0;
    while (first + 1 < experts && !counts[first]) first++;
    move_rows(t, tokens, quant_buffer_rows(r.picks, 0, GGUF_MIN(counts[first], tokens)));
}

static void try_routers(trial *t) {
    try_router(t, (quant_router){ QUANT_TOP_SOFTMAX, .normalizes = true, .scale = 1 }, false);
    try_router(t, (quant_router){ QUANT_SOFTMAX, 4, 2, .ranks_by_best = true, .scale = 2 }, false);
    try_router(t, (quant_router){ QUANT_SIGMOID, 4, 2, .normalizes = true, .scale = 2.5f }, true);
}

const gpu_trial gpu_routing_trials[] = { { "routing", try_routers, 2e-5f, 2 }, { NULL } };
