/* The memory of a forward pass, and the weights that stream through it. */
#include <inttypes.h>

#include "quant/quant.h"
#include "run/attention.h"
#include "run/forward.h"

/* Points the fields of `work` into `memory`, if that is not NULL, and returns the bytes that they take. */
static uint64_t lay_out(run_work *work, const run_model *model, size_t positions, char *memory) {
    const gguf_hparams *hp = &model->hp;
    uint64_t batch = work->batch = GGUF_MIN(positions, RUN_BATCH), size = gguf_round_up(sizeof *work, 64);
    uint64_t queries = (uint64_t)hp->heads * hp->head_size, keys = (uint64_t)hp->kv_heads * hp->head_size;
    size_t widest = GGUF_MAX(GGUF_MAX(hp->width, hp->ffn_width), queries);
    bool is_fused = gguf_arch_tensor_for(hp->arch, GGUF_ROLE_ATTN_QKV) != NULL;
#define CARVE(field, bytes)                                                                                  \
    (work->field = memory ? (void *)(memory + size) : NULL, size += gguf_round_up(bytes, 64))
    CARVE(normed, batch * hp->width * sizeof(float));
    CARVE(update, batch * hp->width * sizeof(float));
    CARVE(queries, batch * queries * sizeof(float));
    CARVE(mixed, batch * queries * sizeof(float));
    CARVE(fused, is_fused ? batch * (queries + 2 * keys) * sizeof(float) : 0);
    CARVE(gate, hp->arch->ffn == GGUF_FFN_SWIGLU ? batch * hp->ffn_width * sizeof(float) : 0);
    CARVE(hidden, batch * hp->ffn_width * sizeof(float));
    CARVE(turns, positions * hp->rope_size * sizeof(float));
    CARVE(scores, gguf_pool_threads(model->env->pool) * run_attention_scratch(positions) * sizeof(float));
    CARVE(cache.keys, positions * keys * sizeof(float));
    CARVE(cache.values, positions * keys * sizeof(float));
    CARVE(multiplier.scratch, quant_matmul_scratch(RUN_BATCH, widest));
    if (!model->resident_layers)
        CARVE(layer_memory, GGUF_MAX(model->layer_bytes, gguf_tensor_row_bytes(model->head)));
#undef CARVE
    return size;
}

uint64_t run_work_bytes(const run_model *model, size_t positions) {
    return lay_out(&(run_work){ 0 }, model, positions, NULL);
}

run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                          gguf_error *err) {
    if (model->hp.arch->positions == GGUF_POSITIONS_LEARNED && positions > model->hp.context) {
        gguf_error_set(err, GGUF_ERR_ARGUMENT,
                       "it has positions for %" PRIu32 " tokens, not %zu; use a shorter context",
                       model->hp.context, positions);
        gguf_error_set_file(err, model->source->path);
        return NULL;
    }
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

bool run_head(run_work *work, const float *inputs, size_t count, bool alone, float *logits, gguf_error *err) {
    const run_model *model = work->model;
    size_t vocabulary = model->hp.vocabulary;
    size_t most_rows = model->resident_head
                           ? vocabulary
                           : (size_t)GGUF_MAX(model->layer_bytes / gguf_tensor_row_bytes(model->head), 1);
    for (size_t row = 0; row < vocabulary; row += most_rows) {
        quant_matrix part = { model->head->dtype, model->resident_head, GGUF_MIN(most_rows, vocabulary - row),
                              model->hp.width };
        if (!part.data) {
            if (!run_model_read(model, model->head, row, part.rows, work->layer_memory, err)) return false;
            part.data = work->layer_memory;
        }
        if (alone)
            quant_matvec(&work->multiplier, &part, inputs, logits + row);
        else
            quant_matmul(&work->multiplier, &part, inputs, count, logits + row, vocabulary);
    }
    return true;
}
