/* The memory of a forward pass, and the weights that stream through it. */
#include "quant/quant.h"
#include "run/attention.h"
#include "run/forward.h"

/* Points the fields of `work` into `memory`, if that is not NULL, and returns the bytes that they take. */
static uint64_t lay_out(run_work *work, const run_model *model, size_t positions, char *memory) {
    const gguf_hparams *hp = &model->hp;
    uint64_t batch = work->batch = GGUF_MIN(positions, RUN_BATCH);
    gguf_carver carver = { memory, sizeof *work };
    uint64_t queries = (uint64_t)hp->heads * hp->head_size, keys = (uint64_t)hp->kv_heads * hp->head_size;
    bool is_fused = gguf_arch_tensor_for(hp->arch, GGUF_ROLE_ATTN_QKV) != NULL;
    work->normed = gguf_carve(&carver, batch * hp->width, sizeof(float));
    work->update = gguf_carve(&carver, batch * hp->width, sizeof(float));
    work->queries = gguf_carve(&carver, batch * queries, sizeof(float));
    work->mixed = gguf_carve(&carver, batch * queries, sizeof(float));
    work->fused = gguf_carve(&carver, is_fused ? batch * (queries + 2 * keys) : 0, sizeof(float));
    work->gate =
        gguf_carve(&carver, hp->arch->ffn == GGUF_FFN_SWIGLU ? batch * hp->ffn_width : 0, sizeof(float));
    work->up = gguf_carve(&carver, batch * hp->ffn_width, sizeof(float));
    work->hidden = gguf_carve(&carver, batch * hp->ffn_width, sizeof(float));
    work->turns = gguf_carve(&carver, positions * hp->rope[0].size, sizeof(float));
    work->cache.keys = gguf_carve(&carver, positions * keys, sizeof(float));
    work->cache.values = gguf_carve(&carver, positions * keys, sizeof(float));
    work->multiplier.scratch = gguf_carve(&carver, quant_matmul_scratch(RUN_BATCH, run_widest_input(hp)), 1);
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
    *work =
        (run_work){ .model = model, .multiplier = { model->env->pool, precision }, .positions = positions };
    lay_out(work, model, positions, (char *)work);
    run_set_turns(model, positions, work->turns);
    return work;
}

void run_work_destroy(run_work *work) { free(work); }

const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err) {
    if (work->model->resident_layers) return &work->model->resident_layers[layer];
    return run_model_load_layer(work->model, layer, work->layer_memory, &work->layer, err) ? &work->layer
                                                                                           : NULL;
}

static bool read_floats(run_work *work, const gguf_tensor *table, uint64_t row, float *out, gguf_error *err) {
    if (!gguf_source_read(work->model->source, table, row, 1, work->normed, err)) return false;
    quant_decode(table->dtype, work->normed, out, (size_t)table->shape[0]);
    return true;
}

bool run_embed(run_work *work, const int32_t *tokens, size_t count, size_t first_position, float *states,
               gguf_error *err) {
    const run_model *model = work->model;
    const gguf_tensor *positions =
        gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_POSITION_EMBD });
    for (size_t t = 0; t < count; t++, states += model->hp.width) {
        if (!read_floats(work, model->embedding, (uint64_t)tokens[t], states, err)) return false;
        if (!positions) continue;
        if (!read_floats(work, positions, first_position + t, work->update, err)) return false;
        for (size_t i = 0; i < model->hp.width; i++) states[i] += work->update[i];
    }
    return true;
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
    return model->resident_head ||
           run_model_read(model, model->head, first_row, part->rows, work->layer_memory, err);
}

bool run_head(run_work *work, const float *inputs, size_t count, bool alone, float *logits, gguf_error *err) {
    size_t vocabulary = work->model->hp.vocabulary;
    quant_matrix part;
    for (size_t row = 0; row < vocabulary; row += part.rows) {
        if (!run_head_rows(work, row, &part, err)) return false;
        if (alone)
            quant_matvec(&work->multiplier, &part, inputs, logits + row);
        else
            quant_matmul(&work->multiplier, &part, inputs, count, logits + row, vocabulary);
    }
    return true;
}
