#include "quant/pipeline/calibrate/sample_rounding.h"

#include <float.h>

#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"

/* A sample, and what its device has made of it in the types that it rounds. */
typedef struct {
    sample_rounding *t;
    quant_rounded rounded[GGUF_DTYPE_COUNT];
    double energy; /* Of the sample, and above 0. */
    gguf_arena memory;
} candidates;

static bool is_wanted(const sample_rounding *t, gguf_dtype type) { return t->out->types & type_bit(type); }

static bool round_types_on_device(candidates *all, gguf_error *err) {
    const sample_rounding *t = all->t;
    quant_device *d = t->scratch->device;
    quant_buffer x = { 0 };
    size_t columns = t->tensor->matrix.columns;
    bool ok = true;
    for (gguf_dtype type = 0; ok && type < GGUF_DTYPE_COUNT; type++) {
        if (!is_wanted(t, type) || !rounds_on_device(t->tensor, type)) continue;
        if (!x.memory) x = quant_attach_rows(d, t->scratch->sample, t->rows, columns);
        quant_rounded *out = &all->rounded[type];
        ok = (out->blocks = gguf_arena_alloc(&all->memory, t->rows, gguf_dtype_bytes(type, columns), err)) &&
             (out->losses = gguf_arena_alloc(&all->memory, t->rows, sizeof(float), err)) &&
             round_on_device(d, out, x, t->tensor->factor, type, t->scratch->model->env->pool, err);
    }
    if (x.memory) d->detach(d, x.memory);
    return ok;
}

static bool try_type(void *context, size_t index, unsigned worker, gguf_error *err) {
    const candidates *all = context;
    sample_rounding *t = all->t;
    gguf_dtype type = (gguf_dtype)index;
    const quant_feedback *fb = t->tensor->factor ? &t->tensor->factor->host : NULL;
    size_t columns = t->tensor->matrix.columns;
    (void)err;
    if (!is_wanted(t, type)) return true;
    rounder r = rounder_of(&t->scratch->rounders, worker);
    quant_rounded rounded = all->rounded[type];
    if (!rounded.blocks) {
        memcpy(r.values, t->scratch->sample, t->rows * columns * sizeof(float));
        rounded = (quant_rounded){ r.encoded, r.losses, rounder_encode(&r, t->tensor, type, t->rows) };
    }
    if (!rounded.fits || (t->inputs && activations_overflow(t->inputs, t->tensor, type))) {
        t->out->kld[type] = INFINITY;
        return true;
    }
    quant_decode(type, rounded.blocks, r.values, t->rows * columns);
    for (size_t i = 0; i < t->rows; i++) {
        double loss = fb && gguf_dtype_is_quantized(type) ? rounded.losses[i] : 0;
        for (size_t p = 0; p < columns; p++) {
            size_t at = i * columns + (fb ? fb->order[p] : p);
            double error = t->scratch->sample[at] - r.values[at];
            t->errors[type] += error * error / all->energy;
            if (fb)
                loss +=
                    (gguf_dtype_is_quantized(type) ? -t->damping_fraction * fb->damped[p] : fb->weight[p]) *
                    error * error;
        }
        t->out->kld[type] += t->row_weights[i] * loss * (gguf_dtype_is_quantized(type) ? 1 - t->spared : 1);
    }
    return true;
}

static void add_activation_noise(const sample_rounding *t) {
    size_t columns = t->tensor->matrix.columns;
    float *squares = rounder_of(&t->scratch->rounders, 0).values;
    memset(squares, 0, columns * sizeof *squares);
    for (size_t i = 0; i < t->rows; i++) {
        const float *row = t->scratch->sample + i * columns;
        float weight = (float)(t->row_weights[i] * t->tensor->factor->trace);
        for (size_t j = 0; j < columns; j++) squares[j] += weight * row[j] * row[j];
    }
    double narrow = activation_noise(t->inputs, t->tensor, QUANT_MAX_GROUP, squares),
           wide = columns % QUANT_MAX_BLOCK
                      ? 0
                      : activation_noise(t->inputs, t->tensor, QUANT_MAX_BLOCK, squares);
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
        if (is_wanted(t, type) && quant_format_of(type))
            t->out->kld[type] += quant_format_of(type)->block == QUANT_MAX_BLOCK ? wide : narrow;
}

bool sample_rounding_run(sample_rounding *t, gguf_error *err) {
    const float *sample = t->scratch->sample;
    candidates all = { t, .energy = FLT_MIN };
    for (size_t i = 0; i < t->rows * t->tensor->matrix.columns; i++)
        all.energy += (double)sample[i] * sample[i];
    bool ok = round_types_on_device(&all, err) &&
              gguf_pool_try(t->scratch->model->env->pool, (unsigned)t->scratch->workers, GGUF_DTYPE_COUNT,
                            try_type, &all, err);
    if (ok && t->inputs && t->tensor->factor) add_activation_noise(t);
    gguf_arena_free(&all.memory);
    return ok;
}

uint64_t sample_rounding_bytes(const run_model *model) {
    uint64_t values = (uint64_t)SAMPLE_ROWS * gguf_widest_input(&model->hp);
    /* The sample, and either a band of as many rows, or the sample in every type, at most a byte a value on
     * average. */
    return values * (sizeof(float) + (model->env->gpu ? GGUF_DTYPE_COUNT : sizeof(float)));
}

/* Multiplies each row's stake by its energy. */
static bool multiply_by_energies(quant_device *d, const folded *tensor, float *stakes, gguf_error *err) {
    const quant_matrix *matrix = &tensor->matrix;
    size_t rows = d->is_host ? SAMPLE_ROWS : band_rows(matrix), floats = rows * matrix->columns;
    quant_buffer all = { d->allocate(d, (floats + matrix->rows) * sizeof(float), err) };
    float *host = all.memory ? gguf_alloc(matrix->rows, sizeof *host, err) : NULL;
    if (host) {
        quant_buffer energies = quant_buffer_reshape(all, floats, matrix->rows, 1);
        d->clear(d, energies);
        for (size_t first = 0; first < matrix->rows; first += rows) {
            quant_buffer x =
                quant_buffer_reshape(all, 0, GGUF_MIN(rows, matrix->rows - first), matrix->columns);
            folded_band(d, tensor, first, x);
            d->add_dot(d, quant_buffer_rows(energies, first, x.rows), x, x);
        }
        d->read(d, host, energies);
        for (size_t i = 0; i < matrix->rows; i++) stakes[i] *= host[i];
    }
    bool ok = host && d->finish(d, err);
    d->release(d, all.memory);
    free(host);
    return ok;
}

static float row_energy(const folded *tensor, size_t row, float *values) {
    folded_rows(tensor, row, 1, values);
    return quant_active()->dot(GGUF_F32, values, values, tensor->matrix.columns);
}

/* A row's loss is roughly in proportion to its energy, so rows are drawn by energy times squared gradient. */
bool sample_rounding_on_matrix(sample_rounding *t, float *squares, double weight, gguf_error *err) {
    const quant_matrix *matrix = &t->tensor->matrix;
    float *stakes = squares, *sample = t->scratch->sample;
    double total = 0, passed = 0;
    if (!multiply_by_energies(t->scratch->device, t->tensor, stakes, err)) return false;
    for (size_t i = 0; i < matrix->rows; i++) total += stakes[i];
    if (!isfinite(total))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the gradients hold NaN or infinity, so the weights are damaged; gguf-inspect "
                         "--check names the tensor");
    if (total == 0) return true;
    double each = total / (double)t->rows;
    for (size_t k = 0, row = 0; k < t->rows; k++) {
        while (row + 1 < matrix->rows && passed + stakes[row] < ((double)k + 0.5) * each)
            passed += stakes[row++];
        double energy = row_energy(t->tensor, row, sample + k * matrix->columns);
        t->row_weights[k] = energy > 0 ? weight * each / energy : 0;
    }
    return sample_rounding_run(t, err);
}
