#include "run/model/rope.h"

#include <math.h>

#define TAU 6.283185307179586

/* The pair that makes so many rotations within the original context. */
static double pair_rotating(const gguf_rope *rope, double rotations) {
    return rope->size * log(rope->original_context / (TAU * rotations)) / (2 * log((double)rope->base));
}

/* YaRN leaves the fast pairs alone, slows the slow ones by the whole factor, and blends those between. */
static double slowing_of(const gguf_rope *rope, size_t pair) {
    if (!rope->is_yarn) return rope->factor;
    double first = fmax(floor(pair_rotating(rope, rope->beta_fast)), 0),
           last = fmin(ceil(pair_rotating(rope, rope->beta_slow)), rope->size - 1);
    double slowed = fmin(fmax(((double)pair - first) / fmax(last - first, 0.001), 0), 1);
    return 1 / (1 - slowed + slowed / rope->factor);
}

void run_rope_lay_out(run_rope *rope, const run_model *model, size_t rows, size_t context,
                      gguf_carver *carver) {
    *rope = (run_rope){ .model = model, .context = context, .rows = rows };
    rope->positions = gguf_carve(carver, rows, sizeof(run_position));
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        rope->tables[kind] = gguf_carve(carver, (uint64_t)rows * model->hp.rope[kind].size, sizeof(float));
        rope->frequencies[kind] = gguf_carve(carver, model->hp.rope[kind].size / 2, sizeof(float));
    }
}

void run_rope_attach(run_rope *rope, quant_device *device) {
    gguf_error reported_later;
    rope->device = device;
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        size_t size = rope->model->hp.rope[kind].size;
        if (size) rope->attached[kind] = quant_attach_rows(device, rope->tables[kind], rope->rows, size);
    }
    device->finish(device, &reported_later); /* The tables are the host's to change again. */
}

void run_rope_detach(const run_rope *rope) {
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++)
        if (rope->attached[kind].memory) rope->device->detach(rope->device, rope->attached[kind].memory);
}

void run_rope_send(const run_rope *rope, size_t first, size_t count) {
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        quant_buffer rows = quant_buffer_rows(rope->attached[kind], first, count);
        if (rows.memory) rope->device->write(rope->device, rows, rope->tables[kind] + rows.offset);
    }
}

bool run_rope_is_long(const run_model *model, size_t context) {
    return model->outer.weight[GGUF_ROLE_ROPE_LONG].data &&
           context > model->hp.rope[GGUF_ROPE_GLOBAL].original_context;
}

void run_rope_set_context(run_rope *rope, size_t context) {
    rope->has_frequencies &=
        run_rope_is_long(rope->model, context) == run_rope_is_long(rope->model, rope->context);
    rope->context = context;
}

static const float *divisors_of(const run_rope *r) {
    const quant_matrix *outer = r->model->outer.weight;
    bool is_long = run_rope_is_long(r->model, r->context);
    return outer[GGUF_ROLE_ROPE_FREQS].data
               ? outer[GGUF_ROLE_ROPE_FREQS].data
               : outer[is_long ? GGUF_ROLE_ROPE_LONG : GGUF_ROLE_ROPE_SHORT].data;
}

static void set_frequencies(run_rope *r) {
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        const gguf_rope *rope = &r->model->hp.rope[kind];
        const float *divisors = kind == GGUF_ROPE_LOCAL ? NULL : divisors_of(r);
        for (size_t i = 0; i < rope->size / 2; i++)
            r->frequencies[kind][i] = (float)(pow(rope->base, -2.0 * (double)i / rope->size) /
                                              slowing_of(rope, i) / (divisors ? divisors[i] : 1));
    }
    for (size_t t = 0; t < r->rows; t++) r->positions[t] = (run_position){ { SIZE_MAX } };
    r->has_frequencies = true;
}

static double magnitude_at(const gguf_rope *rope, size_t position) {
    size_t contexts = rope->temperature > 0 ? position / rope->original_context : 0;
    return rope->magnitude * (1 + rope->temperature * log1p((double)contexts));
}

static size_t axis_of(const gguf_arch *arch, const gguf_rope *rope, size_t pair) {
    const uint32_t *sections = rope->sections;
    if (arch->interleaves_sections) return pair / 3 < sections[pair % 3] ? pair % 3 : 0;
    return pair < sections[0] ? 0 : pair < sections[0] + sections[1] ? 1 : 2;
}

static void set_row(const run_rope *r, size_t token) {
    const size_t *position = r->positions[token].axis;
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        const gguf_rope *rope = &r->model->hp.rope[kind];
        float *out = r->tables[kind] + token * rope->size;
        double magnitude = magnitude_at(rope, position[0]);
        for (size_t i = 0; i < rope->size / 2; i++) {
            double angle = (double)position[axis_of(r->model->hp.arch, rope, i)] * r->frequencies[kind][i];
            *out++ = (float)(magnitude * cos(angle));
            *out++ = (float)(magnitude * sin(angle));
        }
    }
}

enum { ROWS_PER_TASK = 16 };

typedef struct {
    const run_rope *rope;
    size_t end;
} stale_rows;

static void set_stale_rows(void *context, size_t task, unsigned worker) {
    const stale_rows *stale = context;
    (void)worker;
    size_t first = stale->rope->first + task * ROWS_PER_TASK;
    for (size_t t = first; t < GGUF_MIN(first + ROWS_PER_TASK, stale->end); t++) set_row(stale->rope, t);
}

/* With M-RoPE, all of a tile is at one time, and what follows goes on after its longer side. */
static run_position next_position(const run_image_tile *tile, int32_t token, size_t *time) {
    size_t now = *time;
    if (!tile) {
        ++*time;
        return (run_position){ { now, now, now } };
    }
    size_t index = (size_t)(token - tile->first_id), line = index / tile->columns;
    if (index + 1 == tile->count) *time += GGUF_MAX(line + 1, tile->columns);
    return (run_position){ { now, now + line, now + index % tile->columns } };
}

/* The span starts at row `t`. */
static void place_span(run_rope *rope, const run_span *span, size_t t, stale_rows *stale) {
    const run_images *images = rope->model->images;
    const int32_t *ids = images && rope->model->hp.arch->has_rope_sections ? span->ids : NULL;
    for (size_t i = ids ? 0 : span->first_position, time = i; i < span->first_position + span->tokens; i++) {
        int32_t token = ids ? ids[i] : 0;
        run_position position = next_position(run_tile_of(images, token), token, &time);
        if (i < span->first_position) continue;
        if (memcmp(&rope->positions[t], &position, sizeof position) != 0) stale->end = t + 1;
        rope->positions[t++] = position;
    }
}

void run_rope_update(run_rope *rope, const run_span *spans, size_t count) {
    if (!rope->has_frequencies) set_frequencies(rope);
    stale_rows stale = { .rope = rope };
    /* Where there are rows for a whole sequence, each of its batches has its own. */
    bool has_own_rows = count == 1 && spans->first_position + spans->tokens <= rope->rows;
    rope->first = has_own_rows ? spans->first_position : 0;
    for (size_t i = 0, t = rope->first; i < count; t += spans[i++].tokens)
        place_span(rope, &spans[i], t, &stale);
    if (!stale.end) return;
    size_t rows = stale.end - rope->first;
    gguf_pool_run(rope->model->env->pool, gguf_div_up(rows, ROWS_PER_TASK), set_stale_rows, &stale);
    run_rope_send(rope, rope->first, rows);
}
