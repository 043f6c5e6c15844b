#include "run/model/layer.h"

#include "quant/kernels/values.h"
#include "run/model/blocks/block.h"

/* The part of a layer that batches pass at once. */
typedef struct {
    run_work *work;
    int layer;
    const run_weights *weights;
    gguf_range blocks, experts;
    quant_buffer expert_sums; /* For the tokens that are yet to come, if there are several groups. */
} stage;

static stage whole_layer(run_work *work, int layer, const run_weights *weights) {
    const gguf_hparams *hp = &work->model->hp;
    return (stage){ work, layer, weights, { 0, hp->layer[layer].block_count }, { 0, hp->experts } };
}

/* Deepstack: an image's row may have a slice to add to the layer's output. The span starts at token `t`. */
static void add_image_slices(const batch *b, const run_span *span, size_t t) {
    const run_images *images = b->work->model->images;
    size_t width = b->hp->width, start = ((size_t)b->layer + 1) * width;
    if (!images || !span->ids || start >= images->row_floats) return;
    const int32_t *ids = span->ids + span->first_position;
    for (size_t first = 0, end = 1; first < span->tokens; first = end++) {
        const run_image_tile *tile = run_tile_of(images, ids[first]);
        if (!tile) continue;
        while (end < span->tokens && ids[end] == ids[end - 1] + 1 && run_tile_of(images, ids[end]) == tile)
            end++;
        quant_buffer rows =
            quant_attach_rows(b->device, run_image_row(images, ids[first]), end - first, images->row_floats);
        b->device->add(b->device, quant_buffer_rows(b->states, t + first, rows.rows),
                       quant_buffer_columns(rows, start, width), 1);
        b->device->detach(b->device, rows.memory);
    }
}

static void end_layer(const batch *b) {
    b->device->scale(b->device, b->states, run_layer_scale(b->weights));
    for (size_t i = 0, t = 0; i < b->span_count; t += b->spans[i++].tokens)
        add_image_slices(b, &b->spans[i], t);
    batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);
}

/* The model's last block leaves out the tokens whose states nobody reads, unless the others depend on them.
 */
static void pass_block(batch *b, size_t index) {
    const run_block *block = run_block_enter(b, index);
    bool is_last = (size_t)b->layer + 1 == b->hp->layers && index + 1 == b->shape->block_count;
    if (!is_last || (b->block->kind != GGUF_BLOCK_DENSE && b->block->kind != GGUF_BLOCK_EXPERTS)) {
        block->forward(b);
        return;
    }
    batch tail = *b;
    quant_buffer *buffers[] = { &tail.states, &tail.normed, &tail.spare, &tail.expert_sums };
    tail.tokens -= b->spans->unread;
    for (size_t i = 0; i < GGUF_COUNT_OF(buffers); i++)
        *buffers[i] = quant_buffer_rows(*buffers[i], b->spans->unread, tail.tokens);
    if (tail.tokens) block->forward(&tail);
}

static void pass_batch(stage *s, const run_span *spans, size_t span_count, run_array states,
                       run_array carried) {
    batch b = batch_in_layer(s->work, s->layer, s->weights, run_tokens_in(spans, span_count));
    size_t end = s->blocks.first + s->blocks.count;
    batch_set_spans(&b, spans, span_count);
    b.states = run_array_attach(b.device, states, b.tokens, b.hp->width);
    if (s->work->model->carried)
        b.carried = run_array_attach(b.device, carried, b.tokens, s->work->model->carried);
    b.experts = s->experts;
    b.expert_sums = quant_buffer_rows(s->expert_sums, 0, b.tokens);
    s->expert_sums.offset += b.tokens * s->expert_sums.stride;
    for (size_t i = s->blocks.first; i < end; i++) {
        pass_block(&b, i);
        run_detach_weights(s->work);
    }
    bool has_updated = batch_ends_experts(&b);
    if (has_updated && end == b.shape->block_count) end_layer(&b);
    (has_updated ? run_array_store : run_array_detach)(b.device, states, b.states);
    if (b.carried.columns) run_array_store(b.device, carried, b.carried);
}

static void pass_spans(stage *s, const run_span *spans, size_t span_count, run_array states) {
    const run_model *model = s->work->model;
    run_span piece = *spans;
    for (size_t done = 0, count = run_tokens_in(spans, span_count); done < count; done += piece.tokens) {
        piece.first_position = spans->first_position + done;
        piece.tokens = run_images_fit(model->images, piece.ids ? piece.ids + piece.first_position : NULL,
                                      count - done, s->work->batch);
        piece.unread = GGUF_MIN(spans->unread - GGUF_MIN(spans->unread, done), piece.tokens);
        pass_batch(s, span_count > 1 ? spans : &piece, span_count,
                   run_array_at(states, done * model->hp.width),
                   run_array_at(states, count * model->hp.width + done * model->carried));
    }
}

void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, run_array states) {
    stage all = whole_layer(work, layer, weights);
    pass_spans(&all, spans, span_count, states);
}

/* Sequences with their states. */
typedef struct {
    const run_span *spans;
    size_t count, at_once;
    run_array states;
} sequence_list;

static sequence_list part_of(const sequence_list *all, const run_model *model, size_t first, size_t most) {
    return (sequence_list){ all->spans + first, GGUF_MIN(most, all->count - first), all->at_once,
                            run_array_at(all->states, run_state_floats(model, first * all->spans->tokens)) };
}

static void pass_sequences(stage s, const sequence_list *all) {
    for (size_t first = 0; first < all->count; first += all->at_once) {
        sequence_list some = part_of(all, s.work->model, first, all->at_once);
        pass_spans(&s, some.spans, some.count, some.states);
    }
}

static uint64_t expert_bytes(const stage *s) {
    run_weights one = { 0 };
    run_expert_weights(&s->work->model->hp, s->weights, 0, &one);
    return one.bytes;
}

/* A token's sum runs in the order of the experts however they are grouped. */
static void pass_groups_of_experts(stage s, const sequence_list *all) {
    run_work *work = s.work;
    const gguf_hparams *hp = &work->model->hp;
    run_weights group = { 0 };
    size_t most = (size_t)GGUF_MIN(GGUF_MAX(run_spare_room(work) / expert_bytes(&s), 1), hp->experts);
    for (s.experts.first = 0; s.experts.first < hp->experts; s.experts.first += most) {
        s.experts.count = GGUF_MIN(most, hp->experts - s.experts.first);
        run_experts_weights(hp, s.weights, s.experts, &group);
        run_attachments_add_all(&work->attached, work->device, &group, RUN_FOR_EXPERTS);
        pass_sequences(s, all);
        run_attachments_drop(&work->attached, work->device, RUN_FOR_EXPERTS);
    }
}

/* The experts cross the bus once for as many batches as the device has room for sums. Those may always
 * take as much as one expert does. */
static bool pass_experts(stage s, const sequence_list *all, gguf_error *err) {
    quant_device *d = s.work->device;
    size_t columns = gguf_expert_columns(&s.work->model->hp), length = all->spans->tokens;
    uint64_t each = (uint64_t)length * columns * sizeof(float),
             batches = gguf_div_up(GGUF_MAX(run_spare_room(s.work), expert_bytes(&s)), each * all->at_once);
    size_t most = (size_t)GGUF_MIN(batches * all->at_once, all->count);
    s.expert_sums = quant_buffer_of(d->allocate(d, most * each, err), most * length, columns);
    if (!s.expert_sums.memory) return false;
    for (size_t first = 0; first < all->count; first += most) {
        sequence_list some = part_of(all, s.work->model, first, most);
        pass_groups_of_experts(s, &some);
    }
    d->release(d, s.expert_sums.memory);
    return true;
}

/* Its matrices but for the experts', and all the layer's vectors. */
static void keep_block(run_work *work, const run_weights *layer, const gguf_layer *shape,
                       const gguf_block *block) {
    run_weights own = *layer;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        if (own.weight[role].rows > 1) own.weight[role].data = NULL;
    for (gguf_block_cursor at = { shape }; gguf_next_block(&at);)
        for (const gguf_block_tensor *entry = at.desc->tensors; at.block == block && entry->role; entry++)
            if (!gguf_role_is_stacked(entry->role)) own.weight[entry->role] = layer->weight[entry->role];
    run_attachments_add_all(&work->attached, work->device, &own, RUN_FOR_BLOCK);
}

static bool pass_blocks(stage s, const sequence_list *all, gguf_error *err) {
    bool ok = true;
    const gguf_layer *shape = &s.work->model->hp.layer[s.layer];
    for (size_t i = 0; ok && i < shape->block_count; i++) {
        s.blocks = (gguf_range){ i, 1 };
        keep_block(s.work, s.weights, shape, &shape->blocks[i]);
        if (shape->blocks[i].kind == GGUF_BLOCK_EXPERTS)
            ok = pass_experts(s, all, err);
        else
            pass_sequences(s, all);
        run_attachments_drop(&s.work->attached, s.work->device, RUN_FOR_BLOCK);
    }
    return ok;
}

bool run_layer_is_at_hand(const run_work *work) {
    return work->device->is_host || work->keeps_layers || work->current.is_kept;
}

bool run_layer_sequences(run_work *work, int layer, const run_weights *weights,
                         const run_sequences *sequences, run_array states, gguf_error *err) {
    size_t length = sequences->length;
    run_span *spans = gguf_alloc(sequences->count, sizeof *spans, err);
    if (!spans) return false;
    for (size_t i = 0; i < sequences->count; i++)
        spans[i] =
            (run_span){ .tokens = length, .ids = sequences->ids + i * length, .unread = sequences->unread };
    sequence_list all = { spans, sequences->count, GGUF_MAX(work->batch / work->positions, 1), states };
    bool ok = true;
    if (run_layer_is_at_hand(work))
        pass_sequences(whole_layer(work, layer, weights), &all);
    else
        ok = pass_blocks(whole_layer(work, layer, weights), &all, err);
    free(spans);
    return ok;
}

/* A dot product with zeros is 0 for finite values, however large, and otherwise NaN. */
static bool are_finite(run_work *work, run_array states, size_t tokens) {
    quant_device *d = work->device;
    size_t columns = run_state_floats(work->model, 1),
           rows = GGUF_MIN(GGUF_MIN(tokens, work->batch), RUN_BATCH);
    if (!states.kept) return quant_is_finite(GGUF_F32, states.host, tokens * columns);
    float sums[RUN_BATCH];
    quant_buffer zeros = { work->scratch, .rows = 1, .columns = columns },
                 column = quant_buffer_reshape(zeros, columns, rows, 1),
                 all = run_array_attach(d, states, tokens, columns);
    d->clear(d, quant_buffer_reshape(zeros, 0, 1, columns + rows));
    for (size_t first = 0; first < tokens; first += rows) {
        size_t count = GGUF_MIN(rows, tokens - first);
        d->add_dot(d, quant_buffer_rows(column, 0, count), quant_buffer_rows(all, first, count), zeros);
    }
    d->read(d, memset(sums, 0, sizeof sums), column);
    return quant_is_finite(GGUF_F32, sums, rows);
}

static bool refuse_layer(const run_model *model, int layer, const run_weights *weights, gguf_error *err) {
    gguf_error_set(
        err, GGUF_ERR_FORMAT,
        "layer %d gives NaN or infinity, so the weights are damaged; gguf-inspect --check tells more", layer);
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        const quant_matrix *w = &weights->weight[role];
        if (w->data && !quant_is_finite(w->dtype, w->data, w->rows * w->columns))
            gguf_error_set_tensor(err, gguf_slot_name((gguf_slot){ role, layer }).text);
    }
    return gguf_fail_in_file(err, model->source->path);
}

bool run_check_layer(run_work *work, int layer, const run_weights *weights, run_array states, size_t tokens,
                     gguf_error *err) {
    if (work->observer.settle) work->observer.settle(work->observer.context);
    bool is_finite = are_finite(work, states, tokens);
    return work->device->finish(work->device, err) &&
           (is_finite || refuse_layer(work->model, layer, weights, err));
}
