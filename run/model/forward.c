#include "run/model/forward.h"

#include "libgguf/support/mapping.h"
#include "quant/kernels/values.h"
#include "run/model/blocks/batch.h"
#include "run/model/rope.h"

static size_t tokens_in(const run_span *spans, size_t count) {
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += spans[i].tokens;
    return tokens;
}

batch batch_outside_layers(run_work *work, float *states, size_t count) {
    const run_model *model = work->model;
    return (batch){ work,
                    &model->hp,
                    .weights = &model->outer,
                    .tokens = count,
                    .states = states,
                    .carried = states + count * model->hp.width };
}

/* Adds `scale` times a row of the table, if there is one. */
static bool add_row(const run_work *work, const gguf_tensor *table, uint64_t row, float scale, float *to,
                    gguf_error *err) {
    if (!table) return true;
    size_t count = (size_t)table->shape[0];
    float *values = work->table_row;
    if (!gguf_source_read(work->model->source, table, row, 1, values + count, err)) return false;
    quant_decode(table->dtype, values + count, values, count);
    for (size_t i = 0; i < count; i++) to[i] += scale * values[i];
    return true;
}

static const gguf_tensor *table_of(const run_model *model, gguf_role role) {
    return gguf_slot_tensor(model->source, (gguf_slot){ .role = role });
}

bool batch_look_up(const batch *b, const int32_t *tokens, const run_span *spans, size_t span_count,
                   gguf_error *err) {
    const run_model *model = b->work->model;
    const gguf_tensor *positions = table_of(model, GGUF_ROLE_POSITION_EMBD),
                      *types = table_of(model, GGUF_ROLE_TOKEN_TYPES);
    float *state = memset(b->states, 0, run_state_floats(model, b->tokens) * sizeof(float));
    for (const run_span *span = spans; span < spans + span_count; span++)
        for (size_t i = 0; i < span->tokens; i++, tokens++, state += b->hp->width)
            if (!add_row(b->work, model->embedding, (uint64_t)*tokens, b->hp->embedding_scale, state, err) ||
                !add_row(b->work, types, 0, 1, state, err) ||
                !add_row(b->work, positions, span->first_position + i, 1, state, err))
                return false;
    return true;
}

void batch_project_layer_inputs(const batch *b) {
    const run_work *work = b->work;
    const quant_matrix *matrix = &b->weights->weight[GGUF_ROLE_LAYER_INPUTS_PROJ];
    for (size_t t = 0; t < b->tokens; t += work->batch) {
        quant_inputs inputs = { batch_row(b, b->states, t), GGUF_MIN(work->batch, b->tokens - t), b->alone };
        run_multiply(work, RUN_OP_LAYER_INPUT, GGUF_NO_LAYER, &inputs,
                     &(quant_product){ matrix, batch_carried(b, t), work->model->carried }, 1);
    }
    for (size_t t = 0; t < b->tokens; t++)
        batch_scale(batch_carried(b, t), matrix->rows, 1 / sqrtf((float)b->hp->width));
}

/* Each is half a projection of the embedding, and half a row of a table of its own. */
static bool make_layer_inputs(const batch *b, const int32_t *tokens, gguf_error *err) {
    const gguf_tensor *table = table_of(b->work->model, GGUF_ROLE_LAYER_INPUTS_EMBD);
    size_t size = b->hp->layer_input, count = size * b->hp->layers;
    batch_project_layer_inputs(b);
    for (size_t t = 0; t < b->tokens; t++) {
        float *inputs = batch_carried(b, t);
        for (size_t i = 0; i < count; i += size)
            batch_rms_norm(b, batch_vector(b, GGUF_ROLE_LAYER_INPUTS_NORM), inputs + i, inputs + i, size);
        batch_scale(inputs, count, sqrtf(0.5f));
        if (!add_row(b->work, table, (uint64_t)tokens[t], run_layer_input_scale(b->hp), inputs, err))
            return false;
    }
    return gguf_mappings_check_unchanged(err);
}

bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count, float *states,
               gguf_error *err) {
    batch b = batch_outside_layers(work, states, tokens_in(spans, span_count));
    b.alone = spans->alone;
    if (!batch_look_up(&b, tokens, spans, span_count, err)) return false;
    for (size_t t = 0; t < b.tokens; t++)
        batch_normalize(&b, GGUF_ROLE_TOKEN_EMBD_NORM, batch_row(&b, states, t), batch_row(&b, states, t));
    run_account(work, RUN_OP_EMBEDDING, GGUF_NO_LAYER, 0,
                b.tokens * gguf_tensor_row_bytes(work->model->embedding));
    return !b.hp->layer_input || make_layer_inputs(&b, tokens, err);
}

batch batch_in_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
                     size_t span_count, float *states) {
    const gguf_hparams *hp = &work->model->hp;
    size_t tokens = tokens_in(spans, span_count);
    run_set_turns(work, spans, span_count);
    return (batch){ work,
                    hp,
                    layer,
                    &hp->layer[layer],
                    weights,
                    spans,
                    span_count,
                    tokens,
                    .alone = spans->alone,
                    .states = states,
                    .carried = states + tokens * hp->width };
}

static void scale_state(const batch *b, size_t t) {
    batch_scale(batch_row(b, b->states, t), b->hp->width, *batch_vector(b, GGUF_ROLE_LAYER_SCALE));
}

static void pass_through_layer(batch *b) {
    (b->shape->is_delta ? batch_delta_net : batch_attend)(b);
    batch_feed_forward(b);
    if (b->hp->layer_input) batch_layer_input(b);
    if (batch_has(b, GGUF_ROLE_LAYER_SCALE)) batch_for_each_token(b, scale_state);
}

void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, float *states) {
    size_t count = tokens_in(spans, span_count), width = work->model->hp.width;
    for (size_t done = 0; done < count; done += work->batch) {
        run_span piece = { spans->cache, spans->first_position + done, GGUF_MIN(work->batch, count - done),
                           spans->alone };
        batch b = batch_in_layer(work, layer, weights, span_count > 1 ? spans : &piece, span_count,
                                 states + done * width);
        b.carried = states + count * width + done * work->model->carried;
        b.earlier = spans->cache ? 0 : done;
        pass_through_layer(&b);
    }
}

static void normalize_for_head(const batch *b, size_t t) {
    batch_normalize(b, GGUF_ROLE_OUTPUT_NORM, batch_row(b, b->states, t), batch_row(b, b->states, t));
}

void run_final_norm(run_work *work, float *states, size_t count) {
    batch b = batch_outside_layers(work, states, count);
    batch_for_each_token(&b, normalize_for_head);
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
    return gguf_mappings_check_unchanged(err);
}

/* The states stand for logits here. A cap would hide those of damaged weights. */
static void finish_logits(const batch *b, size_t t) {
    size_t count = b->hp->vocabulary;
    float *logits = b->states + t * count;
    if (b->hp->logit_scale != 1) batch_scale(logits, count, b->hp->logit_scale);
    if (b->hp->logit_cap > 0 && quant_is_finite(GGUF_F32, logits, count))
        quant_active()->soft_cap(logits, count, b->hp->logit_cap);
}

bool run_head(run_work *work, const float *inputs, size_t count, bool alone, float *logits, gguf_error *err) {
    if (!run_model_check_head(work->model, err)) return false;
    batch b = { work, &work->model->hp, .tokens = count, .states = logits };
    quant_matrix part;
    for (size_t row = 0; row < b.hp->vocabulary; row += part.rows) {
        if (!run_head_rows(work, row, &part, err)) return false;
        run_multiply(work, RUN_OP_HEAD, GGUF_NO_LAYER, &(quant_inputs){ inputs, count, alone },
                     &(quant_product){ &part, logits + row, b.hp->vocabulary }, 1);
    }
    if (b.hp->logit_scale != 1 || b.hp->logit_cap > 0) batch_for_each_token(&b, finish_logits);
    return gguf_mappings_check_unchanged(err);
}
