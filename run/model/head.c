#include "run/model/head.h"

#include "run/model/blocks/block.h"

size_t run_head_rows_at_once(const run_model *model) {
    return model->resident_head
               ? model->hp.vocabulary
               : (size_t)GGUF_MAX(model->layer_bytes / gguf_tensor_row_bytes(model->head), 1);
}

bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err) {
    const run_model *model = work->model;
    *part = (quant_matrix){ .dtype = model->head->dtype,
                            .data = model->resident_head ? model->resident_head : work->layer_memory,
                            .rows = GGUF_MIN(run_head_rows_at_once(model), model->hp.vocabulary - first_row),
                            .columns = model->hp.width };
    if (model->resident_head) return true;
    if (!work->device->finish(work->device, err) || /* It may still be reading the last part. */
        !run_model_read(model, model->head, first_row, part->rows, work->layer_memory, err))
        return false;
    run_account(work, RUN_OP_READ_WEIGHTS, GGUF_NO_LAYER, 0, part->rows * gguf_tensor_row_bytes(model->head));
    return true;
}

static bool compute_logits(const batch *b, quant_buffer logits, gguf_error *err) {
    quant_device *d = b->device;
    quant_matrix part;
    for (size_t row = 0; row < logits.columns; row += part.rows) {
        if (!run_head_rows(b->work, row, &part, err)) return false;
        quant_projection head = { quant_buffer_columns(logits, row, part.rows),
                                  run_attach_matrix(b->work, &part) };
        batch_project(b, RUN_OP_HEAD, b->states, &head, 1);
        run_detach_weights(b->work);
    }
    d->scale(d, logits, b->hp->logit_scale);
    if (b->hp->logit_cap > 0) d->soft_cap(d, logits, b->hp->logit_cap);
    batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);
    return true;
}

bool run_head(run_work *work, const float *inputs, size_t count, bool is_decode, float *logits,
              gguf_error *err) {
    if (!run_model_check_head(work->model, err)) return false;
    batch b = batch_outside_layers(work, count);
    b.is_decode = is_decode;
    b.states = quant_attach_rows(b.device, inputs, count, b.hp->width);
    quant_buffer out = quant_attach_rows(b.device, logits, count, b.hp->vocabulary);
    bool ok = compute_logits(&b, out, err);
    quant_read_back(b.device, logits, out);
    b.device->detach(b.device, b.states.memory);
    return ok && run_finish(work, err);
}
