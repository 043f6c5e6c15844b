/* The choice of experts, and the moving of rows to and from them. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"

static quant_choice *choices_of(const quant_buffer *choices, size_t t) { return (void *)cpu_row(choices, t); }

static quant_pick *pick_at(const quant_buffer *picks, size_t i) { return (void *)cpu_row(picks, i); }

/* Of equal scores the first wins. So does a NaN, or a damaged router would only lose an expert. */
static void choose(const cpu_step *s, size_t t) {
    const float *scores = cpu_row(&s->x, t), *scales = cpu_optional(&s->y);
    size_t used = s->out.columns / 2, count = 0;
    quant_choice *best = choices_of(&s->out, t);
    for (uint32_t expert = 0; expert < s->x.columns; expert++) {
        size_t place = count;
        for (; place && (scores[expert] > best[place - 1].weight || isnan(scores[expert])); place--)
            if (place < used) best[place] = best[place - 1];
        if (place < used) best[place] = (quant_choice){ expert, scores[expert] };
        count += count < used;
    }
    float highest = best[0].weight, total = 0;
    for (size_t i = 0; i < used; i++) total += best[i].weight = expf(best[i].weight - highest);
    for (size_t i = 0; i < used; i++) best[i].weight *= (scales ? scales[best[i].expert] : 1) / total;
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
    cpu_enqueue(d, r->choices.rows, &(cpu_step){ choose, .out = r->choices, .x = r->scores, .y = r->scales });
    cpu_flush(d);
    sort_picks(r, counts);
}

static void route_backward_row(const cpu_step *s, size_t t) {
    const quant_choice *choices = choices_of(&s->y, t);
    const float *scores = cpu_row(&s->x, t);
    size_t used = s->y.columns / 2;
    float *d = cpu_row(&s->out, t), highest = scores[choices[0].expert], total = 0, d_total = 0;
    for (size_t i = 0; i < used; i++) {
        total += expf(scores[choices[i].expert] - highest);
        d_total += d[choices[i].expert];
    }
    for (size_t i = 0; i < used; i++)
        d[choices[i].expert] -= expf(scores[choices[i].expert] - highest) / total * d_total;
}

static void route_backward(quant_device *d, quant_buffer d_scores, const quant_routing *r) {
    cpu_enqueue(d, d_scores.rows,
                &(cpu_step){ route_backward_row, .out = d_scores, .x = r->scores, .y = r->choices });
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
