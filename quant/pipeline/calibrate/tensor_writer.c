#include "quant/pipeline/calibrate/tensor_writer.h"

#include "quant/encode/encode.h"
#include "quant/pipeline/calibrate/costs.h"

enum { BAND_THREADS = 4 }; /* Writes to one file mostly take turns, so more would gain nothing. */

static const gguf_tensor *planned(const tensor_place *to) {
    return &to->outputs[0]->plan->file.tensors[to->index];
}

static zero_watch *watches_of(const tensor_writer *w, const calibrated_output *o) {
    return w->watches + (size_t)(o - w->c->outputs) * o->plan->file.tensor_count;
}

static bool put(const tensor_place *to, size_t first, size_t rows, const void *data, gguf_error *err) {
    for (size_t i = 0; i < to->count; i++) {
        const calibrated_output *o = to->outputs[i];
        bool in_layer = o->plan->layers[to->index] != GGUF_NO_LAYER;
        if (!gguf_writer_put(o->writer, to->index, to->first_row + first, rows, data, err) ||
            (in_layer && !resume_put(o->resume, to->index, to->first_row + first, rows, data, err)))
            return false;
    }
    return true;
}

static bool put_rounded(const tensor_writer *w, const tensor_place *to, size_t first, size_t rows,
                        const void *data, gguf_error *err) {
    const gguf_tensor *tensor = planned(to);
    size_t row_bytes = gguf_tensor_row_bytes(tensor);
    if (to->copy) memcpy(to->copy + first * row_bytes, data, rows * row_bytes);
    for (size_t i = 0; i < to->count; i++)
        zeros_see_written(&watches_of(w, to->outputs[i])[to->index], tensor->dtype, data,
                          rows * (size_t)tensor->shape[0]);
    return put(to, first, rows, data, err);
}

static void count_progress(const tensor_writer *w, const tensor_place *to, size_t rows) {
    progress_add(w->c->progress, WORK_ROUNDING,
                 cost_of_rounding(planned(to)->dtype, rows, planned(to)->shape[0]));
}

static bool refuse_value(const tensor_writer *w, const tensor_place *to, gguf_error *err) {
    transcode_error_too_large(err, w->c->model->source, planned(to));
    return false;
}

bool tensor_writer_write_vector(tensor_writer *w, const tensor_place *to, const folded *tensor,
                                gguf_error *err) {
    rounder r = rounder_of(&w->rounders, 0);
    size_t values = tensor->matrix.rows;
    folded_rows(tensor, 0, values, r.values);
    return quant_encode(planned(to)->dtype, r.values, 1, values, NULL, r.encoded)
               ? put(to, 0, values / (size_t)planned(to)->shape[0], r.encoded, err)
               : refuse_value(w, to, err);
}

typedef struct {
    const tensor_writer *w;
    const tensor_place *to;
    const folded *tensor;
    size_t rows; /* Of a tile. */
} tiling;

static bool write_tile(void *context, size_t tile, unsigned worker, gguf_error *err) {
    const tiling *job = context;
    rounder r = rounder_of(&job->w->rounders, worker);
    size_t first = tile * job->rows, rows = GGUF_MIN(job->rows, job->tensor->matrix.rows - first);
    folded_rows(job->tensor, first, rows, r.values);
    if (!rounder_encode(&r, job->tensor, planned(job->to)->dtype, rows))
        return refuse_value(job->w, job->to, err);
    count_progress(job->w, job->to, rows);
    return put_rounded(job->w, job->to, first, rows, r.encoded, err);
}

/* Rounded rows on their way to the files. Two take turns. */
typedef struct band {
    const tensor_writer *w;
    tensor_place to;
    size_t rows;
    quant_rounded rounded;
    struct {
        bool has_failed;
        gguf_error err;
    } parts[BAND_THREADS];
} band;

static void write_part(void *context, size_t part, unsigned worker) {
    band *b = context;
    size_t first = b->rows * part / BAND_THREADS, rows = b->rows * (part + 1) / BAND_THREADS - first;
    const char *data = (const char *)b->rounded.blocks + first * gguf_tensor_row_bytes(planned(&b->to));
    (void)worker;
    b->parts[part].has_failed = rows && !put_rounded(b->w, &b->to, first, rows, data, &b->parts[part].err);
}

bool tensor_writer_flush(tensor_writer *w, gguf_error *err) {
    if (!w->bands_begun) return true;
    const band *last = &w->bands[(w->bands_begun - 1) % 2];
    gguf_pool_wait(w->band_pool);
    for (size_t part = 0; part < BAND_THREADS; part++) {
        if (!last->parts[part].has_failed) continue;
        *err = last->parts[part].err;
        return false;
    }
    return true;
}

static bool write_band(tensor_writer *w, const tensor_place *to, const folded *tensor, size_t first,
                       quant_buffer x, gguf_error *err) {
    band *b = &w->bands[w->bands_begun % 2];
    folded_band(w->device, tensor, first, x);
    if (!round_on_device(w->device, &b->rounded, x, tensor->factor, planned(to)->dtype,
                         w->c->model->env->pool, err))
        return false;
    if (!b->rounded.fits) return refuse_value(w, to, err);
    count_progress(w, to, x.rows);
    if (!tensor_writer_flush(w, err)) return false;
    for (size_t i = 0; i < to->count; i++) b->to.outputs[i] = to->outputs[i];
    b->to = (tensor_place){ b->to.outputs, to->count, to->index, to->first_row + first,
                            to->copy ? to->copy + first * gguf_tensor_row_bytes(planned(to)) : NULL };
    b->rows = x.rows;
    gguf_pool_start(w->band_pool, BAND_THREADS, write_part, b);
    w->bands_begun++;
    return true;
}

static bool write_bands(tensor_writer *w, const tensor_place *to, const folded *tensor, gguf_error *err) {
    const quant_matrix *matrix = &tensor->matrix;
    size_t rows = band_rows(matrix);
    quant_memory *values = w->device->allocate(w->device, rows * matrix->columns * sizeof(float), err);
    bool ok = values != NULL;
    for (size_t first = 0; ok && first < matrix->rows; first += rows)
        ok = write_band(w, to, tensor, first,
                        quant_buffer_of(values, GGUF_MIN(rows, matrix->rows - first), matrix->columns), err);
    w->device->release(w->device, values);
    return ok;
}

static bool write_heads(tensor_writer *w, const tensor_place *to, const folded *tensor, gguf_error *err) {
    size_t most = w->rows.most_rows / tensor->heads.size * tensor->heads.size;
    for (size_t first = 0; first < tensor->matrix.rows; first += most) {
        gguf_range rows = { first, GGUF_MIN(most, tensor->matrix.rows - first) };
        bool fits;
        if (!row_feedback_round(&w->rows, tensor, rows, planned(to)->dtype, &fits, err)) return false;
        if (!fits) return refuse_value(w, to, err);
        count_progress(w, to, rows.count);
        if (!put_rounded(w, to, first, rows.count, w->rows.blocks, err)) return false;
    }
    return true;
}

bool tensor_writer_write_matrix(tensor_writer *w, const tensor_place *to, const folded *tensor,
                                gguf_error *err) {
    const quant_matrix *matrix = &tensor->matrix;
    if (output_copies(to->outputs[0], to->index)) return put(to, 0, matrix->rows, matrix->data, err);
    /* Folding makes no weight zero, so the source tells, and nearly always by its first block. */
    for (size_t i = 0; i < to->count; i++)
        zeros_see_read(&watches_of(w, to->outputs[i])[to->index], matrix->dtype, matrix->data,
                       matrix->rows * matrix->columns);
    if (tensor->heads.size && tensor->factor && quant_format_of(planned(to)->dtype))
        return write_heads(w, to, tensor, err);
    if (rounds_on_device(tensor, planned(to)->dtype)) return write_bands(w, to, tensor, err);
    size_t rows = rounder_tile_rows(matrix->rows, w->workers);
    return gguf_pool_try(w->c->model->env->pool, (unsigned)w->workers, gguf_div_up(matrix->rows, rows),
                         write_tile, &(tiling){ w, to, tensor, rows }, err);
}

void tensor_writer_note(const tensor_writer *w) {
    const calibration *c = w->c;
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++)
        zeros_note(watches_of(w, o), &o->plan->file, c->model->source, c->model->env);
}

/* No block type is larger. */
static size_t band_bytes(void) { return (size_t)gguf_dtype_bytes(GGUF_Q8_0, BAND_MOST_VALUES); }

uint64_t tensor_writer_bytes(const run_model *model) {
    return row_feedback_bytes(&model->hp) +
           (model->env->gpu ? 2 * (band_bytes() + BAND_MOST_ROWS * sizeof(float)) + BAND_WORK_BYTES : 0);
}

static bool init_bands(tensor_writer *w, gguf_error *err) {
    if (!(w->bands = gguf_arena_alloc(&w->memory, 2, sizeof *w->bands, err))) return false;
    for (band *b = w->bands; b < w->bands + 2; b++) {
        b->w = w;
        if (!(b->to.outputs =
                  gguf_arena_alloc(&w->memory, w->c->output_count, sizeof(calibrated_output *), err)) ||
            !(b->rounded.blocks = gguf_arena_alloc(&w->memory, band_bytes(), 1, err)) ||
            !(b->rounded.losses = gguf_arena_alloc(&w->memory, BAND_MOST_ROWS, sizeof(float), err)))
            return false;
    }
    w->band_pool =
        gguf_pool_create(GGUF_MIN(gguf_pool_threads(w->c->model->env->pool), BAND_THREADS + 1), err);
    return w->band_pool != NULL;
}

bool tensor_writer_init(tensor_writer *w, const calibration *c, quant_device *device, size_t workers,
                        gguf_error *err) {
    *w = (tensor_writer){ c, device, .workers = workers,
                          .rows = { device, c->model->env->pool, &w->rounders, workers } };
    w->watches = gguf_arena_alloc(&w->memory, c->output_count * c->outputs->plan->file.tensor_count,
                                  sizeof *w->watches, err);
    return w->watches && rounders_init(&w->rounders, &c->model->hp, workers, err) &&
           row_feedback_init(&w->rows, &c->model->hp, err) && (device->is_host || init_bands(w, err));
}

void tensor_writer_free(tensor_writer *w) {
    gguf_pool_destroy(w->band_pool);
    row_feedback_free(&w->rows);
    free(w->rounders.memory);
    gguf_arena_free(&w->memory);
}
