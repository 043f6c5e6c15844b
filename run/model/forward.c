#include "run/model/forward.h"

#include "run/model/blocks/block.h"

static size_t tokens_in(const run_span *spans, size_t count) {
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += spans[i].tokens;
    return tokens;
}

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
    memset(states, 0, run_state_floats(model, tokens_in(spans, span_count)) * sizeof *states);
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

/* Where the host keeps a batch. */
typedef struct {
    float *states, *carried;
} host_rows;

/* The batch starts at token `first` of `count`. */
static host_rows attach_states(batch *b, float *states, size_t first, size_t count) {
    size_t width = b->hp->width, carried = b->work->model->carried;
    host_rows host = { states + first * width, states + count * width + first * carried };
    b->states = quant_attach_rows(b->device, host.states, b->tokens, width);
    b->carried = quant_attach_rows(b->device, host.carried, b->tokens, carried);
    return host;
}

static void read_states_back(const batch *b, host_rows host) {
    quant_read_back(b->device, host.states, b->states);
    quant_read_back(b->device, host.carried, b->carried);
    run_detach_weights(b->work);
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

bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count, float *states,
               gguf_error *err) {
    bool ok = run_look_up(work, tokens, spans, span_count, states, err);
    for (size_t done = 0, count = tokens_in(spans, span_count); ok && done < count; done += work->batch) {
        batch b = batch_outside_layers(work, GGUF_MIN(work->batch, count - done));
        b.is_decode = spans->is_decode;
        host_rows host = attach_states(&b, states, done, count);
        ok = embed_batch(&b, tokens + done, err);
        read_states_back(&b, host);
    }
    return ok && run_finish(work, err);
}

/* Deepstack: an image's row may have a slice to add to the layer's output. */
static void add_image_slices(const batch *b, float *states) {
    const run_images *images = b->work->model->images;
    size_t width = b->hp->width, start = ((size_t)b->layer + 1) * width;
    if (!images || start >= images->row_floats) return;
    for (const run_span *span = b->spans; span < b->spans + b->span_count; span++) {
        for (size_t t = 0; t < span->tokens; t++, states += width) {
            const float *row = span->ids ? run_image_row(images, span->ids[span->first_position + t]) : NULL;
            for (size_t i = 0; row && i < width; i++) states[i] += row[start + i];
        }
    }
}

void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, float *states) {
    run_span piece = *spans;
    for (size_t done = 0, count = tokens_in(spans, span_count); done < count; done += piece.tokens) {
        piece.first_position = spans->first_position + done;
        piece.tokens =
            run_images_fit(work->model->images, piece.ids ? piece.ids + piece.first_position : NULL,
                           count - done, work->batch);
        batch b = batch_in_layer(work, layer, weights, piece.tokens);
        batch_set_spans(&b, span_count > 1 ? spans : &piece, span_count);
        host_rows host = attach_states(&b, states, done, count);
        for (size_t i = 0; i < b.shape->block_count; i++) {
            run_block_enter(&b, i)->forward(&b);
            run_detach_weights(work);
        }
        b.device->scale(b.device, b.states, run_layer_scale(weights));
        batch_account(&b, RUN_OP_ELEMENTWISE, 0, 0);
        read_states_back(&b, host);
        add_image_slices(&b, host.states);
    }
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

void run_norm_states(run_work *work, gguf_role norm, float *states, size_t count) {
    batch b = batch_outside_layers(work, count);
    b.states = quant_attach_rows(b.device, states, count, b.hp->width);
    batch_norm(&b, norm, b.states, b.states);
    batch_account(&b, RUN_OP_ELEMENTWISE, 0, 0);
    quant_read_back(b.device, states, b.states);
    run_detach_weights(work);
}

bool run_forward(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err) {
    if (!run_embed(work, tokens, spans, span_count, states, err)) return false;
    for (int layer = 0; layer < (int)work->model->hp.layers; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        if (!weights) return false;
        run_layer(work, layer, weights, spans, span_count, states);
    }
    run_final_norm(work, states, tokens_in(spans, span_count));
    return run_finish(work, err);
}
