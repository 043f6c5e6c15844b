#include "quant/pipeline/calibrate/activation_noise.h"

#include "run/model/overflow.h"

static void keep_longest(input_sample *sample, quant_device *d, quant_buffer batch, quant_buffer squares) {
    float host[RUN_BATCH];
    size_t longest = batch.rows;
    d->clear(d, squares);
    d->add_dot(d, squares, batch, batch);
    d->read(d, host, squares);
    for (size_t t = 0; t < batch.rows; t++)
        if (host[t] > sample->longest) sample->longest = host[t], longest = t;
    if (longest < batch.rows) d->read(d, sample->values, quant_buffer_rows(batch, longest, 1));
}

/* None of the few is the batch's first, which may be a sink. */
void input_sample_add(input_sample *sample, quant_device *d, quant_buffer batch, quant_buffer scratch) {
    enum { MOST_AT_ONCE = 8 };
    keep_longest(sample, d, batch, quant_buffer_rows(scratch, 0, batch.rows));
    size_t count = GGUF_MIN(GGUF_MIN(INPUT_SAMPLE_ROWS - sample->rows, MOST_AT_ONCE), batch.rows / 2);
    if (!count) return;
    size_t gap = batch.rows / count;
    quant_buffer some = quant_buffer_rows(batch, gap - 1, count);
    some.stride *= gap;
    d->read(d, sample->values + (1 + sample->rows) * batch.columns, some);
    sample->rows += count;
}

static float folded_input(const folded *tensor, const float *x, size_t column) {
    return tensor->column_scales ? x[column] / tensor->column_scales[column] : x[column];
}

double activation_noise(const input_sample *sample, const folded *tensor, size_t block,
                        const float *squares) {
    size_t columns = tensor->matrix.columns;
    double total = 0;
    for (size_t t = 0; t < sample->rows; t++) {
        const float *x = sample->values + (1 + t) * columns;
        double energy = 0, noise = 0;
        for (size_t first = 0; first < columns; first += block) {
            double peak = 0, weight = 0;
            for (size_t j = first; j < first + block; j++) {
                peak = fmax(peak, fabsf(folded_input(tensor, x, j)));
                energy += (double)x[j] * x[j];
                weight += squares[j];
            }
            noise += weight * (peak / 127) * (peak / 127) / 12;
        }
        if (energy > 0) total += noise / energy / (double)sample->rows;
    }
    return total;
}

bool activations_overflow(const input_sample *sample, const folded *tensor, gguf_dtype type) {
    size_t summed = run_inputs_in_f16(type);
    for (size_t first = 0; summed && sample->longest > 0 && first < tensor->matrix.columns; first += summed) {
        float sum = 0;
        for (size_t j = first; j < first + summed; j++) sum += folded_input(tensor, sample->values, j);
        if (fabsf(sum) > RUN_SAFE_PEAK) return true;
    }
    return false;
}
