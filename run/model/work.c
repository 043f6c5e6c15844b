/* The memory of a forward pass, and the weights that stream through it. */
#include "run/model/forward.h"

static float *carve_floats(gguf_carver *carver, uint64_t count) {
    return gguf_carve(carver, count, sizeof(float));
}

static void lay_out_mixers(run_work *work, const gguf_hparams *hp, gguf_carver *carver) {
    uint64_t batch = work->batch, mixed = gguf_hparams_largest(hp, GGUF_SIZE_MIXED);
    uint64_t fused =
        gguf_arch_has(hp->arch, GGUF_ROLE_ATTN_QKV) ? gguf_hparams_largest(hp, GGUF_SIZE_FUSED) : 0;
    uint64_t keys = (uint64_t)work->positions * hp->kv_heads * hp->head_size, heads = hp->delta.value_heads;
    work->fused = carve_floats(carver, batch * GGUF_MAX(fused, hp->arch->gates_attention ? 2 * mixed : 0));
    work->queries = carve_floats(carver, batch * (heads ? fused : mixed));
    work->mixed = carve_floats(carver, batch * mixed);
    work->keys = carve_floats(carver, keys);
    work->values = carve_floats(carver, keys);
    work->delta.gates = carve_floats(carver, batch * heads * hp->delta.head_size);
    work->delta.alphas = carve_floats(carver, batch * heads);
    work->delta.betas = carve_floats(carver, batch * heads);
    work->delta.state = carve_floats(carver, gguf_hparams_delta_floats(hp));
    work->rope.positions = gguf_carve(carver, batch, sizeof(size_t));
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        work->rope.turns[kind] = carve_floats(carver, batch * hp->rope[kind].size);
        work->rope.frequencies[kind] = carve_floats(carver, hp->rope[kind].size / 2);
    }
}

static void lay_out_experts(run_work *work, const gguf_hparams *hp, gguf_carver *carver) {
    uint64_t batch = work->batch, hidden = batch * hp->expert_width;
    work->experts.inputs = gguf_arch_has(hp->arch, GGUF_ROLE_EXPERTS_NORM)
                               ? carve_floats(carver, batch * hp->width)
                               : work->normed;
    work->experts.scores = carve_floats(carver, batch * hp->experts);
    work->experts.shares = carve_floats(carver, batch);
    work->experts.sum = carve_floats(carver, batch * hp->width);
    work->experts.choices = gguf_carve(carver, batch * hp->experts_used, sizeof(run_choice));
    work->experts.chosen = gguf_carve(carver, batch * hp->experts_used, sizeof(uint32_t));
    work->experts.rows = carve_floats(carver, batch * hp->width);
    work->experts.gate = carve_floats(carver, 2 * hidden); /* A fused matrix fills both halves. */
    work->experts.up = carver->base ? work->experts.gate + hidden : NULL;
    work->experts.hidden = carve_floats(carver, hidden);
}

/* Points the fields of `work` into `memory`, if that is not NULL, and returns the bytes that they take. */
static uint64_t lay_out(run_work *work, const run_model *model, size_t positions, char *memory) {
    const gguf_hparams *hp = &model->hp;
    work->positions = work->context = positions;
    /* An encoder's first token needs the keys of its last. */
    uint64_t batch = work->batch = hp->is_causal ? GGUF_MIN(positions, RUN_BATCH) : positions;
    gguf_carver carver = { memory, sizeof *work };
    work->normed = carve_floats(&carver, batch * hp->width);
    work->update = carve_floats(&carver, batch * hp->width);
    lay_out_mixers(work, hp, &carver);
    bool has_gate = hp->arch->ffn != GGUF_FFN_GELU && !hp->arch->fuses_gate;
    work->gate = carve_floats(&carver, has_gate ? batch * hp->ffn_width : 0);
    work->up = carve_floats(&carver, batch * gguf_hparams_largest(hp, GGUF_SIZE_UP));
    work->hidden = carve_floats(&carver, batch * hp->ffn_width);
    if (hp->experts) lay_out_experts(work, hp, &carver);
    work->layer_input.gate = carve_floats(&carver, batch * hp->layer_input);
    work->layer_input.hidden = carve_floats(&carver, batch * hp->layer_input);
    work->table_row = carve_floats(&carver, 2 * GGUF_MAX(hp->width, (uint64_t)hp->layer_input * hp->layers));
    work->multiplier.scratch =
        gguf_carve(&carver, quant_matmul_scratch(GGUF_MAX(work->batch, RUN_BATCH), gguf_widest_input(hp)), 1);
    if (!model->resident_layers)
        work->layer_memory =
            gguf_carve(&carver, GGUF_MAX(model->layer_bytes, gguf_tensor_row_bytes(model->head)), 1);
    return carver.size;
}

uint64_t run_work_bytes(const run_model *model, size_t positions) {
    return lay_out(&(run_work){ 0 }, model, positions, NULL);
}

run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                          gguf_error *err) {
    if (!run_model_check_positions(model, positions, err)) return NULL;
    run_work *work = gguf_alloc_aligned(1, (size_t)run_work_bytes(model, positions), err);
    if (!work) return NULL;
    *work = (run_work){ .model = model, .multiplier = { model->env->pool, precision } };
    lay_out(work, model, positions, (char *)work);
    return work;
}

void run_work_destroy(run_work *work) { free(work); }

const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err) {
    if (work->model->resident_layers) return &work->model->resident_layers[layer];
    if (!run_model_load_layer(work->model, layer, work->layer_memory, &work->layer, err)) return NULL;
    run_account(work, RUN_OP_READ_WEIGHTS, layer, 0, work->layer.bytes);
    return &work->layer;
}

size_t run_head_rows_at_once(const run_model *model) {
    return model->resident_head
               ? model->hp.vocabulary
               : (size_t)GGUF_MAX(model->layer_bytes / gguf_tensor_row_bytes(model->head), 1);
}

bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err) {
    const run_model *model = work->model;
    *part =
        (quant_matrix){ model->head->dtype, model->resident_head ? model->resident_head : work->layer_memory,
                        GGUF_MIN(run_head_rows_at_once(model), model->hp.vocabulary - first_row),
                        model->hp.width };
    if (model->resident_head) return true;
    if (!run_model_read(model, model->head, first_row, part->rows, work->layer_memory, err)) return false;
    run_account(work, RUN_OP_READ_WEIGHTS, GGUF_NO_LAYER, 0, part->rows * gguf_tensor_row_bytes(model->head));
    return true;
}

void run_multiply(const run_work *work, run_operation operation, int layer, const quant_inputs *inputs,
                  const quant_product *products, size_t count) {
    quant_multiply(&work->multiplier, inputs, products, count);
    if (!work->profile) return;
    uint64_t weights = 0, bytes = 0;
    for (const quant_product *p = products; p < products + count; p++) {
        weights += p->w->rows * p->w->columns;
        bytes += p->w->rows * gguf_dtype_bytes(p->w->dtype, p->w->columns);
    }
    run_account(work, operation, layer, 2 * inputs->tokens * weights, bytes);
}
