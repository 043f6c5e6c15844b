/* The rounder of feedback_round.h. Needs feedback_screen_tmpl.h and store_tmpl.h. gpu/ops/rounding.cl has a
 * GPU's form of these loops.
 *
 * Arrays are indexed [position][VECTORS], with a row in each lane. */
#include "quant/kernels/feedback_bytes.h"

enum { VECTORS = QUANT_FEEDBACK_ROWS / LANES };

typedef struct {
    const quant_feedback *fb;
    const quant_feedback_formats *formats;
    size_t vectors;  /* Those that hold rows. */
    vfloat *errors;  /* The weights, until their position is rounded. */
    vfloat *targets; /* Of the segment of positions at hand, from `start` on. */
    size_t start;
    vfloat *levels; /* Of the block at hand: for each vector, by column. */
    /* Within the group at hand. The factor's own rows often all fall into one cache set. */
    float feed[QUANT_MAX_GROUP][QUANT_MAX_GROUP];
    block_scales scales[VECTORS];
    vfloat losses[VECTORS];
} tile;

/* Adds the feedback from the rounded positions `from` to `end` to the targets of `count` positions. */
static void feed_back(const tile *t, size_t first, size_t count, size_t from, size_t end) {
    size_t n = t->fb->columns;
    if (from < end)
        quant_gemm(count, t->vectors * LANES, end - from, quant_rows(t->fb->feed + first * n + from, n),
                   quant_rows((const float *)(t->errors + from * VECTORS), QUANT_FEEDBACK_ROWS),
                   (float *)(t->targets + (first - t->start) * VECTORS), QUANT_FEEDBACK_ROWS, true);
}

static void start_block(tile *t, size_t first, size_t v) {
    const quant_format *f = &t->formats->rounded;
    vfloat x[QUANT_MAX_BLOCK], w[QUANT_MAX_BLOCK];
    grid fits[QUANT_MAX_GROUPS];
    float sum = 0;
    for (size_t p = 0; p < f->block; p++) sum += t->fb->weight[first + p];
    for (size_t p = 0; p < f->block; p++) {
        x[p] = t->targets[(first - t->start + p) * VECTORS + v] * v_set(HEADROOM);
        w[p] = v_set(t->fb->weight[first + p] / sum);
    }
    fit_block(&t->formats->searched, x, w, fits, &t->scales[v]);
}

static void search(const tile *t, const group_problem *g, grid unit, candidate *best) {
    const quant_format *f = &t->formats->rounded;
    if (t->fb->screened && !f->codebook && !has_few_scales(f))
        screen_grids(f, g, unit, t->fb->screened, best);
    else
        search_group(t->formats, g, unit, best);
}

static void round_group(tile *t, size_t first, size_t v) {
    const quant_format *f = &t->formats->rounded;
    const quant_feedback *fb = t->fb;
    block_scales *scales = &t->scales[v];
    group_problem g; /* An initializer would clear its arrays. */
    g.feed = t->feed[0], g.stride = QUANT_MAX_GROUP;
    g.weight = fb->weight + first, g.order = fb->order + first;
    for (size_t p = 0; p < f->group; p++) {
        g.original[p] = t->errors[(first + p) * VECTORS + v];
        g.target[p] = t->targets[(first - t->start + p) * VECTORS + v];
    }
    candidate best;
    size_t index = fb->order[first] % f->block / f->group;
    if (f->scale_high) {
        search(t, &g, make_grid(scales->d, scales->dmin), &best);
        scales->scale[index] = best.step, scales->min[index] = best.min;
    } else {
        search(t, &g, make_grid(v_set(1), v_set(1)), &best);
        scales->d = best.step, scales->dmin = best.min;
        scales->scale[0] = scales->min[0] = v_set(1);
    }
    grid chosen = grid_of(scales, index);
    for (size_t p = 0; p < f->group; p++) {
        t->errors[(first + p) * VECTORS + v] = g.original[p] + chosen.min - chosen.step * best.level[p];
        t->levels[v * f->block + fb->order[first + p] % f->block] = best.level[p];
    }
    t->losses[v] += best.loss;
}

/* Rounds the positions from t->start to `end`: a segment, of whole blocks. */
static bool round_segment(tile *t, size_t end, size_t rows, uint8_t *out) {
    const quant_format *f = &t->formats->rounded;
    size_t row_bytes = t->fb->columns / f->block * f->bytes;
    bool fits = true;
    memcpy(t->targets, t->errors + t->start * VECTORS, (end - t->start) * VECTORS * sizeof(vfloat));
    if (t->fb->is_packed)
        quant_feedback_add_packed(t->fb, t->start, (const float *)t->errors, (float *)t->targets);
    else
        feed_back(t, t->start, end - t->start, end, t->fb->columns);
    for (size_t first = end; first > t->start;) {
        if (f->scale_high && first % f->block == 0)
            for (size_t v = 0; v < t->vectors; v++) start_block(t, first - f->block, v);
        first -= f->group;
        feed_back(t, first, f->group, first + f->group, end);
        quant_copy_rows(t->feed[0], QUANT_MAX_GROUP, t->fb->feed + first * t->fb->columns + first,
                        t->fb->columns, f->group, f->group);
        for (size_t v = 0; v < t->vectors; v++) {
            round_group(t, first, v);
            if (first % f->block) continue;
            uint8_t *block = out + v * LANES * row_bytes + t->fb->order[first] / f->block * f->bytes;
            fits &= store_blocks(f, t->levels + v * f->block, &t->scales[v], f->block,
                                 GGUF_MIN(LANES, rows - v * LANES), block, row_bytes);
        }
    }
    if (t->fb->is_packed && t->start) quant_feedback_pack_errors(t->fb, t->start, (float *)t->errors);
    return fits;
}

/* The order keeps the columns of each group together. */
static void load_weights(const quant_feedback *fb, const float *in, size_t rows, float *out) {
    alignas(64) float group[QUANT_MAX_GROUP][QUANT_FEEDBACK_ROWS] = { 0 };
    for (size_t first = 0; first < fb->columns; first += QUANT_MAX_GROUP) {
        quant_active()->transpose(in + fb->order[first] / QUANT_MAX_GROUP * QUANT_MAX_GROUP, fb->columns,
                                  rows, QUANT_MAX_GROUP, group, QUANT_FEEDBACK_ROWS);
        for (size_t p = first; p < first + QUANT_MAX_GROUP; p++)
            memcpy(out + p * QUANT_FEEDBACK_ROWS, group[fb->order[p] % QUANT_MAX_GROUP], sizeof *group);
    }
}

static bool round_with_feedback(const quant_feedback *fb, const quant_format *format, const float *in,
                                size_t rows, float *scratch, void *out, float *losses) {
    const quant_feedback_formats formats = quant_feedback_formats_of(format);
    size_t n = fb->columns;
    tile t = { fb, &formats, gguf_div_up(rows, LANES), .errors = (void *)scratch };
    t.targets = t.errors + gguf_round_up(n, QUANT_SEGMENT) * VECTORS;
    t.levels = t.targets + QUANT_SEGMENT * VECTORS;
    load_weights(fb, in, rows, scratch);

    bool fits = true;
    for (size_t end = n; end; end = t.start) {
        t.start = (end - 1) / QUANT_SEGMENT * QUANT_SEGMENT;
        fits &= round_segment(&t, end, rows, out);
    }
    memcpy(losses, t.losses, rows * sizeof *losses);
    return fits;
}
