#include "run/model/head.h"

#include "libgguf/support/mapping.h"
#include "run/model/blocks/block.h"

size_t run_head_rows_at_once(const run_model *model) {
    return model->resident_head
               ? model->hp.vocabulary
               : (size_t)GGUF_MAX(model->layer_bytes / gguf_tensor_row_bytes(model->head), 1);
}

bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err) {
    const run_model *model = work->model;
    *part = (quant_matrix){ .dtype = model->head->dtype,
                            .data = model->resident_head,
                            .rows = GGUF_MIN(run_head_rows_at_once(model), model->hp.vocabulary - first_row),
                            .columns = model->hp.width };
    if (model->resident_head) return true;
    void *memory = run_layer_memory(work);
    if (!run_model_read(model, model->head, first_row, part->rows, memory, err)) return false;
    part->data = memory;
    run_account(work, RUN_OP_READ_WEIGHTS, GGUF_NO_LAYER, 0, part->rows * gguf_tensor_row_bytes(model->head));
    return true;
}

bool run_head_keep(run_work *work, run_kept_head *kept, gguf_error *err) {
    quant_device *d = work->device;
    if (d->is_host) return true;
    size_t rows = run_head_rows_at_once(work->model), count = gguf_div_up(work->model->hp.vocabulary, rows);
    if (!(kept->parts = gguf_alloc(count, sizeof *kept->parts, err))) return false;
    kept->model = work->model;
    for (quant_matrix w; kept->count < count; kept->count++) {
        if (!run_head_rows(work, kept->count * rows, &w, err)) return false;
        quant_memory *memory = d->attach(d, w.data, run_matrix_bytes(&w));
        kept->parts[kept->count] = (quant_weights){ w.dtype, memory, w.rows, w.columns };
    }
    return run_finish(work, err);
}

void run_head_release(quant_device *device, run_kept_head *kept) {
    for (size_t i = 0; i < kept->count; i++) device->detach(device, kept->parts[i].memory);
    free(kept->parts);
    *kept = (run_kept_head){ 0 };
}

void run_head_hold(run_work *work) {
    const run_model *model = work->model;
    if (!work->device->is_host)
        run_attachments_add(&work->attached, work->device, model->resident_head,
                            (size_t)run_head_bytes(model), RUN_FOR_WORK, &(size_t){ 0 });
}

bool run_head_part(run_work *work, const run_kept_head *kept, size_t first_row, quant_weights *part,
                   gguf_error *err) {
    quant_matrix w;
    if (!kept->count && !run_head_rows(work, first_row, &w, err)) return false;
    *part = kept->count ? kept->parts[first_row / kept->parts->rows] : run_attach_matrix(work, &w);
    return true;
}

bool run_logits(run_work *work, const run_kept_head *kept, const run_head_batch *batches, size_t count,
                gguf_error *err) {
    const run_model *model = kept->count ? kept->model : work->model;
    if (!run_model_check_head(model, err)) return false;
    batch b = batch_outside_layers(work, 0);
    b.hp = &model->hp;
    quant_projection head;
    for (size_t row = 0; row < b.hp->vocabulary; row += head.weights.rows) {
        if (!run_head_part(work, kept, row, &head.weights, err)) return false;
        for (size_t i = 0; i < count; i++) {
            head.out = quant_buffer_columns(batches[i].logits, row, head.weights.rows);
            b.is_decode = batches[i].is_decode;
            batch_project(&b, RUN_OP_HEAD, batches[i].inputs, &head, 1);
        }
        run_detach_weights(work);
    }
    for (size_t i = 0; i < count; i++) {
        b.device->scale(b.device, batches[i].logits, b.hp->logit_scale);
        if (b.hp->logit_cap > 0) b.device->soft_cap(b.device, batches[i].logits, b.hp->logit_cap);
    }
    batch_account(&b, RUN_OP_ELEMENTWISE, 0, 0);
    return true;
}

bool run_head(run_work *work, const float *inputs, size_t count, bool is_decode, float *logits,
              gguf_error *err) {
    quant_device *d = work->device;
    const gguf_hparams *hp = &work->model->hp;
    run_array out = run_array_keep(work, logits, count * hp->vocabulary);
    run_head_batch one = { run_array_attach(d, out, count, hp->vocabulary),
                           quant_attach_rows(d, inputs, count, hp->width), is_decode };
    bool ok = run_logits(work, &(run_kept_head){ 0 }, &one, 1, err);
    run_array_store(d, out, one.logits);
    ok = ok && run_array_fetch(d, out, count * hp->vocabulary, err);
    d->detach(d, one.inputs.memory);
    d->release(d, out.kept);
    return ok && gguf_mappings_check_unchanged(err);
}
