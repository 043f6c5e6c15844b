#include "quant/pipeline/calibrate/sample_rounding.h"

#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"

/* From the sample to r->encoded and r->losses. */
static bool round_sample(const sample_rounding *t, rounder *r, gguf_dtype type, bool *fits, gguf_error *err) {
    const sample_scratch *scratch = t->scratch;
    if (!rounds_on_device(t->tensor, type)) {
        memcpy(r->values, scratch->sample, t->rows * t->tensor->matrix.columns * sizeof(float));
        *fits = rounder_encode(r, t->tensor, type, t->rows);
        return true;
    }
    quant_rounded out = { r->encoded, r->losses };
    bool ok = round_on_device(scratch->device, &out, t->attached, t->tensor->factor, type,
                              scratch->model->env->pool, err);
    *fits = out.fits;
    return ok;
}

static bool try_type(void *context, size_t index, unsigned worker, gguf_error *err) {
    sample_rounding *t = context;
    gguf_dtype type = (gguf_dtype)index;
    const quant_feedback *fb = t->tensor->factor ? &t->tensor->factor->host : NULL;
    size_t columns = t->tensor->matrix.columns;
    if (!(t->out->types & type_bit(type))) return true;
    rounder r = rounder_of(&t->scratch->rounders, worker);
    bool fits;
    if (!round_sample(t, &r, type, &fits, err)) return false;
    if (!fits) {
        t->out->kld[type] = INFINITY;
        return true;
    }
    quant_decode(type, r.encoded, r.values, t->rows * columns);
    for (size_t i = 0; i < t->rows; i++) {
        double loss = fb && gguf_dtype_is_quantized(type) ? r.losses[i] : 0;
        for (size_t p = 0; p < columns; p++) {
            size_t at = i * columns + (fb ? fb->order[p] : p);
            double error = t->scratch->sample[at] - r.values[at];
            t->errors[type] += error * error / (double)(t->rows * columns);
            if (fb)
                loss +=
                    (gguf_dtype_is_quantized(type) ? -t->damping_fraction * fb->damped[p] : fb->weight[p]) *
                    error * error;
        }
        t->out->kld[type] += t->row_weights[i] * loss;
    }
    return true;
}

/* The host's threads take a type each, and a device takes one after another. */
bool sample_rounding_run(sample_rounding *t, gguf_error *err) {
    const sample_scratch *scratch = t->scratch;
    quant_device *d = scratch->device;
    if (!t->tensor->factor || d->is_host)
        return gguf_pool_try(scratch->model->env->pool, (unsigned)scratch->workers, GGUF_DTYPE_COUNT,
                             try_type, t, err);
    t->attached = quant_attach_rows(d, scratch->sample, t->rows, t->tensor->matrix.columns);
    bool ok = gguf_pool_try(NULL, 1, GGUF_DTYPE_COUNT, try_type, t, err) && d->finish(d, err);
    d->detach(d, t->attached.memory);
    return ok;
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
