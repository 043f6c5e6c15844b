/* The choice of experts, and the moving of rows to and from them. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"

#define GLOBAL
#include "quant/compute/routing_tmpl.h"

static quant_choice *choices_of(const quant_buffer *choices, size_t t) { return (void *)cpu_row(choices, t); }

static quant_pick *pick_at(const quant_buffer *picks, size_t i) { return (void *)cpu_row(picks, i); }

static void choose(const cpu_step *s, size_t t) {
    const quant_routing *r = &s->routing;
    float scratch[QUANT_ROUTING_SCRATCH(QUANT_MOST_EXPERTS)];
    choose_experts(&r->router, cpu_row(&r->scores, t), cpu_optional(&r->bias), cpu_optional(&r->scales),
                   r->scores.columns, choices_of(&r->choices, t), r->choices.columns / 2, scratch);
}

/* A counting sort, in which `counts` holds each expert's next place for a while. */
static void sort_picks(const quant_routing *r, uint32_t *counts) {
    size_t experts = r->scores.columns, used = r->choices.columns / 2;
    memset(counts, 0, experts * sizeof *counts);
    for (size_t t = 0; t < r->choices.rows; t++)
        for (size_t i = 0; i < used; i++) counts[choices_of(&r->choices, t)[i].expert]++;
    for (uint32_t expert = 0, start = 0; expert < experts; expert++) {
        uint32_t count = counts[expert];
        counts[expert] = start;
        start += count;
    }
    for (uint32_t t = 0; t < r->choices.rows; t++)
        for (const quant_choice *c = choices_of(&r->choices, t), *end = c + used; c < end; c++)
            *pick_at(&r->picks, counts[c->expert]++) = (quant_pick){ t, c->weight };
    for (size_t expert = experts; expert-- > 1;) counts[expert] -= counts[expert - 1];
}

static void route(quant_device *d, const quant_routing *r, uint32_t *counts) {
    cpu_enqueue(d, r->choices.rows, &(cpu_step){ choose, .routing = *r });
    cpu_flush(d);
    sort_picks(r, counts);
}

static void route_backward_row(const cpu_step *s, size_t t) {
    const quant_routing *r = &s->routing;
    float affinities[QUANT_MOST_EXPERTS];
    choose_experts_backward(&r->router, cpu_row(&s->out, t), cpu_row(&r->scores, t), s->out.columns,
                            choices_of(&r->choices, t), r->choices.columns / 2, affinities);
}

static void route_backward(quant_device *d, quant_buffer d_scores, const quant_routing *r) {
    cpu_enqueue(d, d_scores.rows, &(cpu_step){ route_backward_row, .out = d_scores, .routing = *r });
}

static void gather_row(const cpu_step *s, size_t i) {
    const quant_pick *pick = pick_at(&s->y, i);
    float *out = memcpy(cpu_row(&s->out, i), cpu_row(&s->x, pick->row), s->out.columns * sizeof *out);
    if (s->is_weighted) cpu_scale(out, s->out.columns, pick->weight);
}

/* It reads the rows of other tokens, so it may only start a queue, */
static void gather(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted) {
    cpu_flush(d);
    cpu_enqueue(d, picks.rows,
                &(cpu_step){ gather_row, .out = out, .x = x, .y = picks, .is_weighted = is_weighted });
}

static void scatter_row(const cpu_step *s, size_t i) {
    const quant_pick *pick = pick_at(&s->y, i);
    cpu_add(cpu_row(&s->out, pick->row), cpu_row(&s->x, i), s->out.columns,
            s->is_weighted ? pick->weight : 1);
}

/* and this writes them, so it ends one. */
static void scatter(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted) {
    cpu_enqueue(d, picks.rows,
                &(cpu_step){ scatter_row, .out = out, .x = x, .y = picks, .is_weighted = is_weighted });
    cpu_flush(d);
}

void cpu_add_routing(quant_device *table) {
    table->route = route;
    table->route_backward = route_backward;
    table->gather = gather;
    table->scatter = scatter;
}
