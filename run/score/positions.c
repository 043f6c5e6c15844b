#include "run/score/positions.h"

#include "quant/kernels/kernels.h"

enum { SCRATCH_SPARE = 16, SMALL_COLUMNS = 2 * QUANT_SOFTMAX_COLUMNS + 2 };

static bool reads_file(const run_score_request *r) { return run_score_compares(r) && !r->reference; }
static bool writes_file(const run_score_request *r) { return r->file && r->file->out; }

/* A row for each thread. */
static quant_buffer scratch_shape(const run_model *model) {
    return quant_buffer_of(NULL, gguf_pool_threads(model->env->pool),
                           (size_t)model->hp.vocabulary + SCRATCH_SPARE);
}

static uint64_t bytes_with(const run_score_request *r, size_t rows, uint64_t sides) {
    quant_buffer scratch = scratch_shape(r->model);
    return sizeof(float) *
           (scratch.rows * scratch.columns + rows * (sides * r->model->hp.vocabulary + 2 * SMALL_COLUMNS));
}

uint64_t run_logit_tile_device_bytes(const run_score_request *r, size_t rows) {
    return bytes_with(r, rows, run_score_compares(r) ? 2 : 1);
}

uint64_t run_logit_tile_bytes(const run_score_request *r, size_t rows) {
    return r->model->env->gpu ? bytes_with(r, rows, (uint64_t)reads_file(r) + writes_file(r))
                              : run_logit_tile_device_bytes(r, rows);
}

static bool allocate(quant_device *d, quant_buffer *x, size_t rows, size_t columns, gguf_error *err) {
    *x = quant_buffer_of(d->allocate(d, (uint64_t)rows * columns * sizeof(float), err), rows, columns);
    return x->memory != NULL;
}

/* Rows that both the host and the device have. On the CPU they are the same memory. */
static bool share(quant_device *d, quant_buffer *x, float **host, size_t rows, size_t columns,
                  gguf_error *err) {
    if ((*host = gguf_alloc_aligned(rows * columns, sizeof(float), err)))
        *x = quant_attach_rows(d, *host, rows, columns);
    return *host && d->finish(d, err);
}

static bool open_side(const run_logit_tile *tile, run_tile_side *side, size_t rows, bool has_file,
                      gguf_error *err) {
    quant_device *d = tile->device;
    size_t vocabulary = tile->request->model->hp.vocabulary;
    return (has_file ? share(d, &side->rows.logits, &side->file_rows, rows, vocabulary, err)
                     : allocate(d, &side->rows.logits, rows, vocabulary, err)) &&
           allocate(d, &side->rows.softmaxes, rows, QUANT_SOFTMAX_COLUMNS, err) &&
           (side->softmaxes = gguf_alloc(rows, sizeof *side->softmaxes, err));
}

bool run_logit_tile_open(run_logit_tile *tile, const run_score_request *r, quant_device *d, size_t rows,
                         gguf_error *err) {
    quant_buffer scratch = scratch_shape(r->model);
    *tile = (run_logit_tile){ r, d };
    return share(d, &tile->scratch, &tile->host_scratch, scratch.rows, scratch.columns, err) &&
           share(d, &tile->divergences, &tile->host_divergences, rows, 1, err) &&
           allocate(d, &tile->targets, rows, 1, err) &&
           (tile->host_targets = gguf_alloc(rows, sizeof *tile->host_targets, err)) &&
           open_side(tile, &tile->ours, rows, writes_file(r), err) &&
           (!run_score_compares(r) || open_side(tile, &tile->theirs, rows, reads_file(r), err));
}

static void release(quant_device *d, quant_buffer x, float *host) {
    (host ? d->detach : d->release)(d, x.memory);
    free(host);
}

static void close_side(quant_device *d, const run_tile_side *side) {
    release(d, side->rows.logits, side->file_rows);
    release(d, side->rows.softmaxes, NULL);
    free(side->softmaxes);
}

void run_logit_tile_close(run_logit_tile *tile) {
    quant_device *d = tile->device;
    close_side(d, &tile->ours);
    close_side(d, &tile->theirs);
    release(d, tile->scratch, tile->host_scratch);
    release(d, tile->divergences, tile->host_divergences);
    release(d, tile->targets, NULL);
    free(tile->host_targets);
}

/* The index among the chunks' tokens of the one that a position predicts. */
static size_t target_of(const run_chunks *chunks, size_t position) {
    size_t scored = run_scored_in_chunk(chunks);
    return position / scored * chunks->length + run_first_scored(chunks) + position % scored + 1;
}

void run_logit_tile_place(run_logit_tile *tile, size_t first, size_t count) {
    const run_chunks *chunks = tile->request->chunks;
    tile->first = first;
    tile->count = tile->targets.rows = tile->divergences.rows = count;
    tile->ours.rows.logits.rows = tile->ours.rows.softmaxes.rows = count;
    tile->theirs.rows.logits.rows = tile->theirs.rows.softmaxes.rows = count;
    for (size_t i = 0; i < count; i++)
        tile->host_targets[i] = (uint32_t)chunks->tokens[target_of(chunks, first + i)];
    tile->device->write(tile->device, tile->targets, tile->host_targets);
}

static bool take_softmaxes(const run_logit_tile *tile, const run_tile_side *side, const run_model *model,
                           gguf_error *err) {
    quant_device *d = tile->device;
    d->softmax(d, &side->rows, tile->targets, tile->scratch);
    d->read(d, side->softmaxes, side->rows.softmaxes);
    if (side->file_rows) d->read(d, side->file_rows, side->rows.logits);
    if (!d->finish(d, err)) return false;
    for (size_t i = 0; i < tile->count; i++) {
        if (side->softmaxes[i].is_finite) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT, RUN_DAMAGED_LOGITS);
        return gguf_fail_in_file(err, model->source->path);
    }
    return true;
}

static bool read_row(void *context, size_t index, unsigned worker, gguf_error *err) {
    const run_logit_tile *tile = context;
    size_t count = tile->theirs.rows.logits.columns;
    float *row = tile->theirs.file_rows + index * count, target_log_p;
    if (!logits_file_read(tile->request->file, tile->first + index, (int32_t)tile->host_targets[index], row,
                          &target_log_p, tile->host_scratch + worker * tile->scratch.stride, err))
        return false;
    /* llama-perplexity does not renormalize what the file has left. */
    size_t top = quant_index_of_max(row, count);
    tile->theirs.softmaxes[index] = (quant_softmax){
        .total = 1, .loss = -target_log_p, .top_loss = -row[top], .top = (uint32_t)top, .is_finite = true
    };
    return true;
}

static bool write_row(void *context, size_t index, unsigned worker, gguf_error *err) {
    const run_logit_tile *tile = context;
    const run_tile_side *side = &tile->ours;
    return logits_file_write(tile->request->file, tile->first + index,
                             side->file_rows + index * side->rows.logits.columns, &side->softmaxes[index],
                             tile->host_scratch + worker * tile->scratch.stride, err);
}

bool run_logit_tile_take_reference(run_logit_tile *tile, gguf_error *err) {
    const run_score_request *r = tile->request;
    const run_tile_side *side = &tile->theirs;
    if (r->reference) return take_softmaxes(tile, side, r->reference, err);
    if (!gguf_pool_try(r->model->env->pool, 0, tile->count, read_row, tile, err)) return false;
    tile->device->write(tile->device, side->rows.logits, side->file_rows);
    tile->device->write(tile->device, side->rows.softmaxes, side->softmaxes);
    return true;
}

static struct run_top_token top_token(const quant_softmax *softmax) {
    return (struct run_top_token){ (int32_t)softmax->top, expf(-softmax->top_loss) };
}

static bool compare(const run_logit_tile *tile, run_outcome *outcomes, gguf_error *err) {
    quant_device *d = tile->device;
    d->divergence(d, tile->divergences, &tile->ours.rows, &tile->theirs.rows, tile->scratch);
    d->read(d, tile->host_divergences, tile->divergences);
    if (!d->finish(d, err)) return false;
    for (size_t i = 0; i < tile->count; i++) {
        outcomes[i].reference_loss = tile->theirs.softmaxes[i].loss;
        outcomes[i].divergence.theirs = top_token(&tile->theirs.softmaxes[i]);
        outcomes[i].divergence.kld = tile->host_divergences[i];
    }
    return true;
}

bool run_logit_tile_score(run_logit_tile *tile, const run_model *model, run_outcome *outcomes,
                          gguf_error *err) {
    const run_score_request *r = tile->request;
    if (!take_softmaxes(tile, &tile->ours, model, err) ||
        (writes_file(r) && !gguf_pool_try(model->env->pool, 0, tile->count, write_row, tile, err)))
        return false;
    for (size_t i = 0, position = tile->first; i < tile->count; i++, position++) {
        const quant_softmax *ours = &tile->ours.softmaxes[i];
        outcomes[position] =
            (run_outcome){ .loss = ours->loss,
                           .divergence = { target_of(r->chunks, position), .ours = top_token(ours) } };
    }
    return !run_score_compares(r) || compare(tile, outcomes + tile->first, err);
}
