#include "quant/pipeline/calibrate/refit.h"

#include "quant/encode/on_grid.h"

/* About this fraction of the error's square can be predicted from the hidden values. The fit's own noise is
 * that of the columns for each token, and the change is scaled down by their ratio. */
static const float PREDICTABLE = 0.2f;

typedef struct {
    const refit_request *request;
    run_work *work;
    run_weights rounded;
    quant_buffer products;                           /* C */
    quant_buffer x, misses, errors, divisors;        /* A row for each token of a batch. */
    quant_buffer fold_x, fold_hidden, unfold_hidden; /* With folding: a row of factors for the columns. */
    float *host_divisors;
    double mass;
    gguf_arena memory;
} fit;

static uint64_t lay_out(fit *f, quant_memory *memory, size_t width, size_t hidden, size_t batch) {
    quant_carver carver = { memory };
    f->products = quant_carve(&carver, width, hidden);
    f->x = quant_carve(&carver, batch, width);
    f->misses = quant_carve(&carver, batch, hidden);
    f->errors = quant_carve(&carver, batch, width);
    f->divisors = quant_carve(&carver, batch, 1);
    return (uint64_t)carver.used * sizeof(float);
}

uint64_t refit_bytes(const gguf_hparams *hp, size_t batch) {
    return lay_out(&(fit){ 0 }, NULL, hp->width, refit_columns(hp), batch);
}

static void scale_columns(quant_device *d, quant_buffer x, quant_buffer scales) {
    if (scales.memory) d->fold(d, x, scales, (quant_buffer){ 0 });
}

/* The rounded matrices take folded inputs and give folded values, and so C is that of the folded matrix. */
static void add_batch(void *context, const kept_batch *batch) {
    fit *f = context;
    size_t count = batch->picks.rows;
    const rounding *source = f->request->source;
    quant_device *d = f->work->device;
    quant_buffer x = quant_buffer_rows(f->x, 0, count), misses = quant_buffer_rows(f->misses, 0, count),
                 errors = quant_buffer_rows(f->errors, 0, count),
                 divisors = quant_buffer_rows(f->divisors, 0, count);
    for (size_t t = 0; t < count; t++) {
        f->host_divisors[t] = 1 / batch->hidden_weights[t];
        f->mass += batch->hidden_weights[t];
    }
    d->write(d, divisors, f->host_divisors);

    d->gather(d, x, batch->inputs, batch->picks, false);
    d->copy(d, misses, run_mlp_hidden(f->work, source->layer, &source->weights, x));
    scale_columns(d, x, f->fold_x);
    quant_buffer hidden = run_mlp_hidden(f->work, source->layer, &f->rounded, x);
    scale_columns(d, misses, f->fold_hidden);
    d->add(d, misses, hidden, -1);
    scale_columns(d, misses, f->unfold_hidden);

    quant_projection down = { errors, run_attach_matrix(f->work, &source->weights.weight[f->request->role]) };
    d->multiply(d, &down, 1, misses, false);
    d->fold(d, errors, (quant_buffer){ 0 }, divisors);
    d->add_product(d, f->products, errors, hidden);
    run_detach_weights(f->work);
}

/* A row with the reciprocals of the scales, if there are any. */
static bool attach_inverses(fit *f, quant_buffer *out, const float *scales, size_t count, gguf_error *err) {
    if (!scales) return true;
    float *inverses = gguf_arena_alloc(&f->memory, count, sizeof *inverses, err);
    for (size_t j = 0; inverses && j < count; j++) inverses[j] = 1 / scales[j];
    if (inverses) *out = quant_attach_rows(f->work->device, inverses, 1, count);
    return inverses != NULL;
}

static bool take_rounded(fit *f, gguf_error *err) {
    const rounding *source = f->request->source;
    f->rounded = source->weights;
    for (gguf_slot slot = { .is_bias = true }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        if (!f->request->rounded[slot.role].data) continue;
        f->rounded.weight[slot.role] = f->request->rounded[slot.role];
        if (!source->weights.bias[slot.role] || !source->divisors[slot.role]) continue;
        folded bias = rounding_tensor(source, slot);
        float *values = gguf_arena_alloc(&f->memory, bias.matrix.rows, sizeof *values, err);
        if (!values) return false;
        folded_rows(&bias, 0, bias.matrix.rows, values);
        f->rounded.bias[slot.role] = values;
    }
    return true;
}

static bool find_correction(fit *f, const folded *tensor, gguf_error *err) {
    const refit_request *r = f->request;
    quant_device *d = f->work->device;
    mlp_inputs inputs = mlp_inputs_of(gguf_role_is_stacked(r->role));
    size_t columns = tensor->matrix.columns;
    if (!take_rounded(f, err) ||
        !(f->host_divisors = gguf_arena_alloc(&f->memory, f->divisors.rows, sizeof(float), err)) ||
        !attach_inverses(f, &f->fold_x, r->source->scales[inputs.first], f->x.columns, err) ||
        !attach_inverses(f, &f->fold_hidden, tensor->column_scales, columns, err))
        return false;
    if (tensor->column_scales) f->unfold_hidden = quant_attach_rows(d, tensor->column_scales, 1, columns);
    d->clear(d, f->products);
    kept_queue q = { &r->hessians->kept, add_batch, f };
    kept_queue_add_own(&q, r->expert, r->hessians->replayed);
    kept_queue_flush(&q);
    double signal = PREDICTABLE * (double)q.tokens, trust = signal / (signal + (double)columns);
    if (f->mass > 0)
        d->scale(d, f->products, (float)(trust * hessians_mass(r->hessians, inputs.hidden) / f->mass));
    return quant_factor_solve(tensor->factor, f->products, d, err);
}

/* Weights that were trained on the type's grid are exact as they are. The first row tells. */
static bool lies_on_grid(fit *f, const folded *tensor, gguf_dtype type, bool *lies, gguf_error *err) {
    float *row = gguf_arena_alloc(&f->memory, tensor->matrix.columns, sizeof *row, err);
    if (!row) return false;
    folded_rows(tensor, 0, 1, row);
    *lies = quant_keeps_grids(quant_format_of(type)) &&
            quant_is_on_grid(quant_format_of(type), row, tensor->matrix.columns);
    return true;
}

bool refit(const refit_request *request, folded *tensor, gguf_dtype type, gguf_error *err) {
    fit f = { request, request->hessians->work };
    quant_device *d = f.work->device;
    size_t width = tensor->matrix.rows, hidden = tensor->matrix.columns;
    bool is_exact, ok = lies_on_grid(&f, tensor, type, &is_exact, err);
    if (ok && !is_exact) {
        lay_out(&f, d->allocate(d, lay_out(&f, NULL, width, hidden, f.work->batch), err), width, hidden,
                f.work->batch);
        tensor->correction = f.products;
        ok = f.products.memory && find_correction(&f, tensor, err);
    }
    const quant_buffer attached[] = { f.fold_x, f.fold_hidden, f.unfold_hidden };
    for (size_t i = 0; i < GGUF_COUNT_OF(attached); i++)
        if (attached[i].memory) d->detach(d, attached[i].memory);
    gguf_arena_free(&f.memory);
    return ok;
}
