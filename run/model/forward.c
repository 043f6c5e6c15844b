#include "run/model/forward.h"

#include "libgguf/support/mapping.h"
#include "run/model/blocks/dense/dense.h"

static bool write_embedding(const run_work *work, int32_t token, float *to, gguf_error *err) {
    const run_model *model = work->model;
    const float *row = run_image_row(model->images, token);
    if (row) memcpy(to, row, model->hp.width * sizeof *to);
    return row ||
           run_add_table_row(work, model->embedding, (uint64_t)token, model->hp.embedding_scale, to, err);
}

bool run_look_up(const run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err) {
    const run_model *model = work->model;
    const gguf_tensor *positions =
                          gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_POSITION_EMBD }),
                      *types = gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_TOKEN_TYPES });
    memset(states, 0, run_state_floats(model, run_tokens_in(spans, span_count)) * sizeof *states);
    for (const run_span *span = spans; span < spans + span_count; span++) {
        uint32_t type = 0;
        for (size_t i = 0; i < span->tokens; i++, tokens++, states += model->hp.width) {
            if (!write_embedding(work, *tokens, states, err) ||
                !run_add_table_row(work, types, type, 1, states, err) ||
                !run_add_table_row(work, positions, span->first_position + i, 1, states, err))
                return false;
            if (*tokens == model->hp.scoring.query_end && i) type = model->hp.scoring.document_type;
        }
    }
    return true;
}

static bool embed_batch(batch *b, const int32_t *tokens, gguf_error *err) {
    batch_norm(b, gguf_embedding_norm(b->hp->arch), b->states, b->states);
    batch_account(b, RUN_OP_EMBEDDING, 0, b->tokens * gguf_tensor_row_bytes(b->work->model->embedding));
    for (size_t i = 0; i < b->shape->block_count; i++) {
        const run_block *block = run_block_enter(b, i);
        if (block->embed && !block->embed(b, tokens, err)) return false;
    }
    return true;
}

bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
               run_array states, gguf_error *err) {
    const run_model *model = work->model;
    size_t count = run_tokens_in(spans, span_count), width = model->hp.width;
    bool ok = run_look_up(work, tokens, spans, span_count, states.host, err);
    if (ok) run_array_send(work->device, states, run_state_floats(model, count));
    for (size_t done = 0; ok && done < count; done += work->batch) {
        batch b = batch_outside_layers(work, GGUF_MIN(work->batch, count - done));
        run_array own = run_array_at(states, done * width),
                  carried = run_array_at(states, count * width + done * model->carried);
        b.is_decode = spans->is_decode;
        b.states = run_array_attach(b.device, own, b.tokens, width);
        if (model->carried) b.carried = run_array_attach(b.device, carried, b.tokens, model->carried);
        ok = embed_batch(&b, tokens + done, err);
        run_array_store(b.device, own, b.states);
        if (model->carried) run_array_store(b.device, carried, b.carried);
        run_detach_weights(work);
    }
    return ok && gguf_mappings_check_unchanged(err);
}

run_expert_values run_expert(run_work *work, int layer, const run_weights *weights, quant_buffer routed,
                             quant_buffer picks) {
    batch b = batch_in_layer(work, layer, weights, picks.rows);
    size_t index = 0;
    while (!run_block_enter(&b, index)->run_expert) index++;
    run_expert_values values = run_block_enter(&b, index)->run_expert(&b, routed, picks);
    run_detach_weights(work);
    return values;
}

quant_buffer run_mlp_hidden(run_work *work, int layer, const run_weights *weights, quant_buffer x) {
    batch b = batch_in_layer(work, layer, weights, x.rows);
    mlp_roles roles = b.shape->experts ? mlp_expert_roles(&b) : mlp_dense_roles(&b);
    mlp_buffers s = mlp_carve(&b, &b.scratch, work->batch, weights->weight[roles.down].columns);
    mlp_activate(&b, RUN_OP_FFN_UP, roles, &s, x);
    run_detach_weights(work);
    return s.hidden;
}

void run_norm_rows(run_work *work, gguf_role norm, quant_buffer out, quant_buffer x) {
    batch b = batch_outside_layers(work, x.rows);
    batch_norm(&b, norm, out, x);
    batch_account(&b, RUN_OP_ELEMENTWISE, 0, 0);
    run_detach_weights(work);
}

void run_norm_states(run_work *work, gguf_role norm, run_array states, size_t count) {
    size_t width = work->model->hp.width;
    for (size_t done = 0; done < count; done += RUN_GPU_BATCH) {
        run_array some = run_array_at(states, done * width);
        quant_buffer rows =
            run_array_attach(work->device, some, GGUF_MIN(RUN_GPU_BATCH, count - done), width);
        run_norm_rows(work, norm, rows, rows);
        run_array_store(work->device, some, rows);
    }
}

static bool run_layers(run_work *work, const run_span *spans, size_t span_count, run_array states,
                       gguf_error *err) {
    for (int layer = 0; layer < (int)work->model->hp.layers; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        if (!weights) return false;
        run_layer(work, layer, weights, spans, span_count, states);
        run_prefetch_layer(work, layer + 1);
    }
    return true;
}

bool run_forward(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err) {
    size_t count = run_tokens_in(spans, span_count);
    run_array x = run_array_keep(work, states, run_state_floats(work->model, count));
    bool ok =
        run_embed(work, tokens, spans, span_count, x, err) && run_layers(work, spans, span_count, x, err);
    if (ok) run_final_norm(work, x, count);
    ok = ok && run_array_fetch(work->device, x, count * work->model->hp.width, err);
    work->device->release(work->device, x.kept);
    return ok && gguf_mappings_check_unchanged(err);
}
