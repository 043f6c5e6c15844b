#include "run/model/work.h"

#include "libgguf/support/mapping.h"
#include "quant/kernels/values.h"

const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err) {
    if (work->model->resident_layers) return &work->model->resident_layers[layer];
    if (!run_model_load_layer(work->model, layer, work->layer_memory, &work->layer, err)) return NULL;
    run_account(work, RUN_OP_READ_WEIGHTS, layer, 0, work->layer.bytes);
    return &work->layer;
}

bool run_read_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, gguf_error *err) {
    size_t count = (size_t)table->shape[0];
    if (!gguf_source_read(work->model->source, table, row, 1, work->table_row + count, err)) return false;
    quant_decode(table->dtype, work->table_row + count, work->table_row, count);
    return true;
}

bool run_add_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, float scale, float *to,
                       gguf_error *err) {
    if (!table) return true;
    if (!run_read_table_row(work, table, row, err)) return false;
    for (size_t i = 0; i < table->shape[0]; i++) to[i] += scale * work->table_row[i];
    return true;
}

bool run_finish(const run_work *work, gguf_error *err) {
    return work->device->finish(work->device, err) && gguf_mappings_check_unchanged(err);
}

quant_memory *run_attach(run_work *work, const void *host, size_t bytes) {
    if (!host) return NULL;
    size_t i = 0;
    while (i < work->attached_count && work->attached[i].host != host) i++;
    if (i == work->attached_count) {
        work->attached[i].host = host;
        work->attached[i].memory = work->device->attach(work->device, host, bytes);
        work->attached_count++;
    }
    return work->attached[i].memory;
}

quant_weights run_attach_matrix(run_work *work, const quant_matrix *w) {
    return (quant_weights){ .dtype = w->dtype,
                            .memory =
                                run_attach(work, w->data, w->rows * gguf_dtype_bytes(w->dtype, w->columns)),
                            .rows = w->rows,
                            .columns = w->columns };
}

void run_detach_weights(run_work *work) {
    while (work->attached_count)
        work->device->detach(work->device, work->attached[--work->attached_count].memory);
}

void run_account(const run_work *work, run_operation operation, int layer, uint64_t flops, uint64_t bytes) {
    if (!work->profile) return;
    gguf_error reported_later;
    work->device->finish(work->device, &reported_later);
    run_profile_add(work->profile, operation, layer, flops, bytes);
}
