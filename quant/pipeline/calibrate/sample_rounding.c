#include "quant/pipeline/calibrate/sample_rounding.h"

#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"

static bool try_type(void *context, size_t index, unsigned worker, gguf_error *err) {
    sample_rounding *t = context;
    gguf_dtype type = (gguf_dtype)index;
    const quant_feedback *fb = t->tensor->feedback;
    size_t columns = t->tensor->matrix.columns;
    (void)err;
    if (!(t->out->types & type_bit(type))) return true;
    rounder r = rounder_of(&t->scratch->rounders, worker);
    memcpy(r.values, t->scratch->sample, t->rows * columns * sizeof(float));
    if (!rounder_encode(&r, t->tensor, type, t->rows)) {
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

bool sample_rounding_run(sample_rounding *t, gguf_error *err) {
    return gguf_pool_try(t->scratch->model->env->pool, (unsigned)t->scratch->workers, GGUF_DTYPE_COUNT,
                         try_type, t, err);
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
    for (size_t i = 0; i < matrix->rows; i++) total += stakes[i] *= row_energy(t->tensor, i, sample);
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
