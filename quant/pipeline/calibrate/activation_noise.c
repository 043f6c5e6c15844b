#include "quant/pipeline/calibrate/activation_noise.h"

/* None is the batch's first, which may be a sink. */
void input_sample_add(input_sample *sample, quant_device *d, quant_buffer batch) {
    enum { MOST_AT_ONCE = 8 };
    size_t count = GGUF_MIN(GGUF_MIN(INPUT_SAMPLE_ROWS - sample->rows, MOST_AT_ONCE), batch.rows / 2);
    if (!count) return;
    size_t gap = batch.rows / count;
    quant_buffer some = quant_buffer_rows(batch, gap - 1, count);
    some.stride *= gap;
    d->read(d, sample->values + sample->rows * batch.columns, some);
    sample->rows += count;
}

double activation_noise(const input_sample *sample, const folded *tensor, size_t block,
                        const float *squares) {
    size_t columns = tensor->matrix.columns;
    double total = 0;
    for (size_t t = 0; t < sample->rows; t++) {
        const float *x = sample->values + t * columns;
        double energy = 0, noise = 0;
        for (size_t first = 0; first < columns; first += block) {
            double peak = 0, weight = 0;
            for (size_t j = first; j < first + block; j++) {
                peak = fmax(peak, fabsf(tensor->column_scales ? x[j] / tensor->column_scales[j] : x[j]));
                energy += (double)x[j] * x[j];
                weight += squares[j];
            }
            noise += weight * (peak / 127) * (peak / 127) / 12;
        }
        if (energy > 0) total += noise / energy / (double)sample->rows;
    }
    return total;
}
