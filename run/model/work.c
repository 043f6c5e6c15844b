#include "run/model/work.h"

#include "libgguf/support/mapping.h"
#include "quant/kernels/values.h"

/* Half is left for what comes later, and for another model's work. */
uint64_t run_spare_room(const run_work *work) {
    uint64_t room = work->device->is_host ? 0 : work->device->room(work->device);
    return (room - GGUF_MIN(room, work->reserved)) / 2;
}

run_array run_array_keep(const run_work *work, float *host, size_t floats) {
    uint64_t bytes = (uint64_t)floats * sizeof *host;
    gguf_error stays_on_host;
    bool fits = host && bytes && bytes <= run_spare_room(work);
    return (run_array){ host, fits ? work->device->allocate(work->device, bytes, &stays_on_host) : NULL };
}

run_array run_array_create(const run_work *work, size_t floats, gguf_error *err) {
    return run_array_keep(work, gguf_alloc_aligned(floats, sizeof(float), err), floats);
}

void run_array_destroy(const run_work *work, run_array x) {
    if (x.kept) work->device->release(work->device, x.kept);
    free(x.host);
}

static void empty_slot(run_work *work, run_layer_slot *slot, run_stay stay) {
    run_attachments_drop(&work->attached, work->device, stay);
    slot->layer = GGUF_NO_LAYER;
    slot->is_kept = false;
}

static bool fill_slot(run_work *work, run_layer_slot *slot, int layer, gguf_error *err) {
    const run_model *model = work->model;
    if (model->resident_layers) {
        slot->weights = model->resident_layers[layer];
    } else {
        if (!run_model_load_layer(model, layer, slot->memory, &slot->weights, err)) return false;
        run_account(work, RUN_OP_READ_WEIGHTS, layer, 0, slot->weights.bytes);
    }
    slot->layer = layer;
    return true;
}

static void keep_slot(run_work *work, run_layer_slot *slot, run_stay stay) {
    if (slot->is_kept || slot->weights.bytes > run_spare_room(work)) return;
    run_attachments_add_all(&work->attached, work->device, &slot->weights, stay);
    slot->is_kept = true;
}

const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err) {
    if (work->keeps_layers) return &work->model->resident_layers[layer];
    if (!work->device->finish(work->device, err)) return NULL; /* It may still be reading the slots. */
    run_detach_weights(work);
    empty_slot(work, &work->current, RUN_FOR_LAYER);
    if (work->next.layer == layer) {
        void *vacant = work->current.memory;
        work->current = work->next;
        work->next.memory = vacant;
        run_attachments_change(&work->attached, RUN_FOR_NEXT_LAYER, RUN_FOR_LAYER);
    }
    empty_slot(work, &work->next, RUN_FOR_NEXT_LAYER);
    if (work->current.layer != layer && !fill_slot(work, &work->current, layer, err)) return NULL;
    keep_slot(work, &work->current, RUN_FOR_LAYER);
    return &work->current.weights;
}

static void read_ahead(void *context, size_t task, unsigned worker) {
    const run_work *work = context;
    (void)task, (void)worker;
    run_model_read_ahead(work->model, work->layer_ahead);
}

/* A disk's queue holds less than a large layer, so the advice must come from a thread that can wait. */
static void start_reading(run_work *work, int layer) {
    if (layer == work->layer_ahead || work->model->layer_bytes < GGUF_MIB) return;
    if (!work->reader && !(work->reader = gguf_pool_create(2, &(gguf_error){ 0 }))) return;
    gguf_pool_wait(work->reader);
    work->layer_ahead = layer;
    gguf_pool_start(work->reader, 1, read_ahead, work);
}

void run_prefetch_layer(run_work *work, int layer) {
    gguf_error met_again;
    if (work->keeps_layers || (uint32_t)layer >= work->model->hp.layers) return;
    if (!work->next.memory && !work->model->resident_layers)
        start_reading(work, layer);
    else if (work->next.layer == GGUF_NO_LAYER && fill_slot(work, &work->next, layer, &met_again))
        keep_slot(work, &work->next, RUN_FOR_NEXT_LAYER);
}

void *run_layer_memory(run_work *work) {
    gguf_error reported_later;
    work->device->finish(work->device, &reported_later);
    run_detach_weights(work);
    empty_slot(work, &work->current, RUN_FOR_LAYER);
    return work->current.memory;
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

quant_buffer run_attach_floats(run_work *work, const void *host, size_t rows, size_t columns) {
    quant_weights w = run_attach_matrix(work, &(quant_matrix){ GGUF_F32, host, rows, columns });
    return (quant_buffer){ w.memory, w.offset / sizeof(float), rows, columns, rows == 1 ? 0 : columns };
}

quant_weights run_attach_matrix(run_work *work, const quant_matrix *matrix) {
    quant_weights w = { matrix->dtype, .rows = matrix->rows, .columns = matrix->columns };
    if (matrix->data)
        w.memory = run_attachments_add(&work->attached, work->device, matrix->data, run_matrix_bytes(matrix),
                                       RUN_FOR_STEP, &w.offset);
    return w;
}

void run_detach_weights(run_work *work) { run_attachments_drop(&work->attached, work->device, RUN_FOR_STEP); }

void run_account(const run_work *work, run_operation operation, int layer, uint64_t flops, uint64_t bytes) {
    if (!work->profile) return;
    gguf_error reported_later;
    work->device->finish(work->device, &reported_later);
    run_profile_add(work->profile, operation, layer, flops, bytes);
}
