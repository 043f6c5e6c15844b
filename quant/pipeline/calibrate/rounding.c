#include "quant/pipeline/calibrate/rounding.h"

#include <math.h>

#include "quant/kernels/feedback_bytes.h"
#include "quant/pipeline/calibrate/folding.h"

/* The fewer tokens there are for each column, the more of the correlations is chance. With very few, so is
 * the diagonal. Both are fractions of it, as in quant_statistics. */
static const float DAMPING = 0.06f;
static const float DAMPING_BY_SCARCITY = 0.1f;
static const float FLOOR = 0.01f;
static const float FLOOR_TOKENS = 32;
/* A tied head is also read as the embedding, where no error cancels another. */
static const float TIED_DAMPING = 0.1f;
static const float TIED_FLOOR = 0.05f;
/* See choose_scales(). Somewhat below the quarter of the theory does better on unseen text. */
static const float WEIGHT_POWER = 0.21f;

static const float MOST_SCALE = 20; /* Keeps the blocks' F16 scales, and an F16 value cache, well in range. */

bool rounding_text_worth(const run_model *model, const run_chunks *chunks, size_t *tokens, gguf_error *err) {
    enum { FRESH_USES = 32 }; /* After so many uses, a token tells little that is new. */
    uint8_t *uses = gguf_alloc(model->hp.vocabulary, sizeof *uses, err);
    if (!uses) return false;
    size_t total = chunks->count * chunks->length, distinct = 0, fresh = 0,
           widest = gguf_widest_input(&model->hp);
    for (size_t i = 0; i < total; i++) {
        uint8_t *used = &uses[chunks->tokens[i]];
        distinct += !*used;
        if (*used < FRESH_USES) ++*used, fresh++;
    }
    free(uses);
    /* In ordinary text, about half of the tokens are fresh. */
    *tokens = GGUF_MIN(total, 2 * fresh);
    if (*tokens < total / 2 && *tokens < 2 * widest)
        gguf_note(model->env,
                  "the calibration text has only %zu different token%s, so its statistics are nearly "
                  "singular and are damped; a varied text gives a better file",
                  distinct, distinct == 1 ? "" : "s");
    else if (total < GGUF_MAX(widest, 2048))
        gguf_note(model->env,
                  "%zu tokens are little text for inputs of up to %zu columns, so the statistics are damped; "
                  "more chunks give a better file",
                  total, widest);
    return true;
}

/* Whether the role's matrix takes in these very values, or those of some tokens. */
static bool reads(const rounding *r, const gguf_hparams *hp, gguf_role role, gguf_input input) {
    gguf_input own = gguf_input_of(role);
    return r->weights.weight[role].data && own != GGUF_INPUT_COUNT &&
           (own == input || gguf_input_origin(hp, own) == input);
}

/* The RMS of each column over all the matrices that share the input, once each row has an RMS of 1. */
static bool measure_spread(const rounding *r, gguf_input input, run_work *work, size_t columns, float *spread,
                           gguf_error *err) {
    quant_device *d = work->device;
    quant_buffer sums = quant_buffer_of(d->allocate(d, columns * sizeof(float), err), 1, columns);
    quant_weights readers[GGUF_ROLE_COUNT];
    size_t count = 0, rows = 0;
    if (!sums.memory) return false;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        if (!reads(r, &work->model->hp, role, input)) continue;
        readers[count] = run_attach_matrix(work, &r->weights.weight[role]);
        rows += readers[count++].rows;
    }
    d->spread(d, sums, readers, count);
    d->read(d, spread, sums);
    d->release(d, sums.memory);
    for (size_t j = 0; j < columns; j++) spread[j] = sqrtf(spread[j] / (float)GGUF_MAX(rows, 1) + 1e-4f);
    return true;
}

static float damping_for(const rounding *r, size_t columns) {
    return DAMPING + DAMPING_BY_SCARCITY * (float)columns / (float)r->settings.tokens;
}

float rounding_chance_fraction(const rounding *r, size_t columns) {
    return 1 - DAMPING / damping_for(r, columns);
}

size_t rounding_units_of_type(gguf_dtype type) {
    return quant_format_of(type) ? quant_feedback_unit_sizes(quant_format_of(type)) : 0;
}

rounding_units rounding_units_for(const gguf_hparams *hp, const gguf_dtype types[GGUF_ROLE_COUNT]) {
    rounding_units units = { 0 };
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        size_t sizes = rounding_units_of_type(types[role]);
        gguf_input input = sizes ? gguf_input_of(role) : GGUF_INPUT_COUNT;
        if (input == GGUF_INPUT_COUNT) continue;
        units.of[input] |= sizes;
        units.of[gguf_input_origin(hp, input)] |= sizes;
    }
    return units;
}

static quant_statistics statistics_of(const rounding *r, hessians *h, gguf_input input, size_t columns,
                                      size_t unit_sizes, quant_memory *spare) {
    for (size_t unit = QUANT_OCTET;
         r->settings.for_any_type && unit <= QUANT_MAX_BLOCK && columns % unit == 0; unit *= 2)
        unit_sizes |= unit;
    return (quant_statistics){ hessians_sums(h, input, columns), .damping = damping_for(r, columns),
                               .floor = FLOOR + FLOOR_TOKENS / (float)r->settings.tokens,
                               .unit_sizes = unit_sizes, .spare = spare };
}

static bool factorize(rounding *r, gguf_input input, quant_statistics *s, const hessians *h,
                      gguf_error *err) {
    quant_device *d = h->work->device;
    size_t columns = s->h.columns;
    float *diagonal = gguf_arena_alloc(&r->memory, columns, sizeof *diagonal, err);
    if (!diagonal || !quant_read_diagonal(d, diagonal, s->h, err)) return false;
    for (size_t j = 0; j < columns; j++) {
        r->dead_columns += !s->spare && diagonal[j] == 0;
        if (isfinite(diagonal[j])) continue;
        gguf_error_set(
            err, GGUF_ERR_FORMAT,
            "the model's activations are too large for statistics; quantize it without calibration");
        return gguf_fail_in_file(err, h->model->source->path);
    }
    s->diagonal = diagonal;
    quant_factor_free(&r->factors[input]); /* It may have been made once for its scales. */
    if (!quant_factor_init(&r->factors[input], s, d, err)) return false;
    r->factors[input].host.screened = r->settings.screened;
    r->singular_inputs += !s->spare && r->factors[input].host.rank < columns / 10;
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* A block's noise grows with the sum of (s * spread)^2 over its columns, and costs the sum of weight / s^2.
 * The product is least where s^2 = sqrt(weight) / spread. `scales` holds the spread on entry. */
static void choose_scales(const quant_feedback *fb, const gguf_producer *producer, float *sorted,
                          float *scales) {
    for (size_t p = 0; p < fb->columns; p++)
        scales[fb->order[p]] = WEIGHT_POWER * logf(fb->weight[p]) - 0.5f * logf(scales[fb->order[p]]);
    fold_average_repeats(producer, scales);
    qsort(memcpy(sorted, scales, fb->columns * sizeof *scales), fb->columns, sizeof *scales, ascending);
    for (size_t j = 0; j < fb->columns; j++)
        scales[j] = fminf(fmaxf(expf(scales[j] - sorted[fb->columns / 2]), 1 / MOST_SCALE), MOST_SCALE);
}

void rounding_begin_layer(rounding *r, int layer, const run_weights *weights, rounding_settings settings) {
    *r = (rounding){ layer, *weights, .settings = settings };
}

bool rounding_factor(rounding *r, gguf_input input, size_t unit_sizes, quant_memory *spare, hessians *h,
                     gguf_error *err) {
    if (!unit_sizes || !h->sums[input]) return true;
    const gguf_hparams *hp = &h->model->hp;
    size_t columns = gguf_input_columns(hp, r->layer, input);
    quant_statistics s = statistics_of(r, h, input, columns, unit_sizes, spare);
    float *spread = gguf_arena_alloc(&r->memory, columns, sizeof *spread, err);
    s.spread = spread;
    if (!spread || !measure_spread(r, input, h->work, columns, spread, err) ||
        !factorize(r, input, &s, h, err))
        return false;

    gguf_producer producer = gguf_producer_of(hp, r->layer, input);
    const quant_matrix *w = &r->weights.weight[producer.role];
    if (r->settings.folds && w->data) {
        size_t rows = gguf_role_is_vector(producer.role) ? w->columns : w->rows;
        float *sorted = gguf_arena_alloc(&r->memory, columns, sizeof *sorted, err);
        if (!sorted || !(r->divisors[producer.role] = gguf_arena_alloc(&r->memory, rows, sizeof(float), err)))
            return false;
        choose_scales(&r->factors[input].host, &producer, sorted, r->scales[input] = spread);
        fold_divisors(&producer, rows, r->scales[input], r->divisors[producer.role]);
    }
    if (r->scales[input] && !quant_factor_rescale(&r->factors[input], r->scales[input], h->work->device, err))
        return false;
    quant_feedback_pack(&r->factors[input].host, h->model->env->pool);
    return true;
}

void rounding_share(rounding *r, const rounding *from, const gguf_hparams *hp, gguf_input input) {
    gguf_role producer = gguf_producer_of(hp, r->layer, input).role;
    if (r->scales[input] != from->scales[input]) r->divisors[producer] = from->divisors[producer];
    r->scales[input] = from->scales[input];
}

void rounding_end_layer(rounding *r, const gguf_hparams *hp) {
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
        r->scales[input] = r->scales[gguf_input_origin(hp, input)];
}

void rounding_begin_expert(rounding *r, const rounding *layer, const gguf_hparams *hp, size_t expert) {
    *r = (rounding){ layer->layer, .scales[GGUF_INPUT_EXPERT] = layer->scales[GGUF_INPUT_EXPERT],
                     .settings = layer->settings };
    run_expert_weights(hp, &layer->weights, expert, &r->weights);
}

bool rounding_init_layer(rounding *r, int layer, const run_weights *weights, const rounding_units *units,
                         hessians *h, rounding_settings settings, gguf_error *err) {
    rounding_begin_layer(r, layer, weights, settings);
    for (gguf_input input = 0; input < GGUF_INPUT_EXPERT; input++)
        if (!rounding_factor(r, input, units->of[input], NULL, h, err)) return false;
    rounding_end_layer(r, &h->model->hp);
    return true;
}

bool rounding_init_expert(rounding *r, const rounding *layer, size_t expert, const rounding_units *units,
                          hessians *h, gguf_error *err) {
    rounding_begin_expert(r, layer, &h->model->hp, expert);
    if (!rounding_units_need_experts(units)) return true;
    size_t worth = hessians_take_expert(h, &r->weights, expert);
    r->settings.tokens = GGUF_MIN(r->settings.tokens, worth);
    for (gguf_input input = GGUF_INPUT_EXPERT; input < GGUF_INPUT_COUNT; input++)
        if (!rounding_factor(r, input, units->of[input], NULL, h, err)) return false;
    return true;
}

bool rounding_init_head(rounding *r, size_t unit_sizes, quant_memory *spare, hessians *h,
                        rounding_settings settings, gguf_error *err) {
    size_t columns = h->model->hp.width;
    *r = (rounding){ .settings = settings };
    if (!unit_sizes) return true;
    quant_statistics s = statistics_of(r, h, GGUF_INPUT_MIXER, columns, unit_sizes, spare);
    if (h->model->head == h->model->embedding) s.damping += TIED_DAMPING, s.floor += TIED_FLOOR;
    float *spread = gguf_arena_alloc(&r->memory, columns, sizeof *spread, err);
    for (size_t j = 0; spread && j < columns; j++) spread[j] = 1;
    s.spread = spread;
    if (!spread || !factorize(r, GGUF_INPUT_MIXER, &s, h, err)) return false;
    quant_feedback_pack(&r->factors[GGUF_INPUT_MIXER].host, h->model->env->pool);
    return true;
}

void rounding_free(rounding *r) {
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) quant_factor_free(&r->factors[input]);
    gguf_arena_free(&r->memory);
    *r = (rounding){ 0 };
}

folded rounding_tensor(const rounding *r, gguf_slot slot) {
    quant_matrix weight = r->weights.weight[slot.role];
    gguf_input input = gguf_input_of(slot.role);
    bool is_matrix = !gguf_role_is_vector(slot.role);
    if (is_matrix && !slot.is_bias)
        return input == GGUF_INPUT_COUNT ? (folded){ weight }
                                         : (folded){ weight, r->scales[input], r->divisors[slot.role],
                                                     rounding_factor_of(r, input) };
    quant_matrix vector = { GGUF_F32, slot.is_bias ? r->weights.bias[slot.role] : weight.data,
                            is_matrix ? weight.rows : weight.columns, 1 };
    return (folded){ vector, .row_divisors = r->divisors[slot.role] };
}
