#include "run/model/backward.h"

#include "libgguf/support/random.h"
#include "run/model/blocks/block.h"
#include "run/model/scoring_head.h"

enum { SEEDED_ROWS = 64 };

struct run_backward {
    run_work *work;
    run_span span;                        /* The whole sequence. */
    float *embedded, *scoring;            /* On the host. */
    quant_buffer states, carried;         /* What the blocks run forward on. */
    quant_buffer inputs[GGUF_MAX_BLOCKS]; /* The states as each block found them. */
    quant_buffer logits, variances;
    run_kept_head head; /* From the first run_backward_head() until the layers have their turn. */
    gradients g;        /* Its scratch is what follows these buffers. */
};

/* Returns the bytes on the host. `pass` is at the start of `host`, unless that is NULL. */
static uint64_t lay_out(run_backward *pass, const run_model *model, size_t tokens, char *host,
                        quant_memory *memory) {
    const gguf_hparams *hp = &model->hp;
    quant_carver device = { memory };
    pass->span = (run_span){ .tokens = tokens };
    pass->states = quant_carve(&device, tokens, hp->width);
    pass->carried = quant_carve(&device, tokens, model->carried);
    for (size_t i = 0; i < GGUF_MAX_BLOCKS; i++) pass->inputs[i] = quant_carve(&device, tokens, hp->width);
    pass->logits = quant_carve(&device, hp->only_embeds ? 0 : SEEDED_ROWS, hp->vocabulary);
    pass->variances = quant_carve(&device, tokens, 1);
    pass->g.normed = quant_carve(&device, tokens, hp->width);
    pass->g.update = quant_carve(&device, tokens, hp->width);
    pass->g.scratch = device;

    gguf_carver carver = { host, sizeof *pass };
    pass->embedded = gguf_carve(&carver, run_state_floats(model, tokens), sizeof(float));
    pass->scoring = gguf_carve(&carver, gguf_is_reranker(hp) ? run_scoring_floats(hp) : 0, sizeof(float));
    return carver.size;
}

/* The blocks use the scratch one after another. */
static uint64_t device_bytes(const run_backward *pass, const run_model *model) {
    run_work work = { .model = model, .positions = pass->span.tokens, .batch = pass->span.tokens };
    size_t most = 0;
    for (int layer = 0; layer < (int)model->hp.layers; layer++) {
        batch b = batch_in_layer(&work, layer, NULL, work.batch);
        for (size_t i = 0; i < b.shape->block_count; i++) {
            gradients g = pass->g;
            run_block_enter(&b, i)->reserve_backward(&b, &g);
            most = GGUF_MAX(most, g.scratch.used);
        }
    }
    return (uint64_t)most * sizeof(float);
}

uint64_t run_backward_bytes(const run_model *model, size_t positions) {
    run_backward sizes = { 0 };
    uint64_t host = lay_out(&sizes, model, positions, NULL, NULL);
    return host + (model->env->gpu ? 0 : device_bytes(&sizes, model));
}

run_backward *run_backward_create(run_work *work, gguf_error *err) {
    run_backward sizes = { 0 };
    run_backward *pass =
        gguf_alloc_aligned(1, (size_t)lay_out(&sizes, work->model, work->positions, NULL, NULL), err);
    quant_memory *memory =
        pass ? work->device->allocate(work->device, device_bytes(&sizes, work->model), err) : NULL;
    if (!memory) {
        free(pass);
        return NULL;
    }
    *pass = (run_backward){ .work = work };
    lay_out(pass, work->model, work->positions, (char *)pass, memory);
    return pass;
}

void run_backward_destroy(run_backward *pass) {
    if (!pass) return;
    run_head_release(pass->work->device, &pass->head);
    pass->work->device->release(pass->work->device, pass->states.memory);
    free(pass);
}

/* Gives the batch a copy of the states, and attaches their gradients. */
static gradients begin(const run_backward *pass, batch *b, run_array states, run_array d_states) {
    size_t floats = b->tokens * b->hp->width;
    gradients g = pass->g;
    run_array_get(b->device, b->states = pass->states, states);
    run_array_get(b->device, b->carried = pass->carried, run_array_at(states, floats));
    g.states = run_array_attach(b->device, d_states, b->tokens, b->states.columns);
    g.carried = run_array_attach(b->device, run_array_at(d_states, floats), b->tokens, b->carried.columns);
    return g;
}

static void end(const batch *b, const gradients *g, run_array d_states) {
    run_array_store(b->device, d_states, g->states);
    run_array_store(b->device, run_array_at(d_states, b->tokens * b->hp->width), g->carried);
    run_detach_weights(b->work);
}

void run_backward_layer(run_backward *pass, int layer, const run_weights *weights, run_array inputs,
                        run_array d_states, run_gradient_observer observer) {
    batch b = batch_in_layer(pass->work, layer, weights, pass->span.tokens), before[GGUF_MAX_BLOCKS];
    quant_device *d = b.device;
    size_t count = b.shape->block_count;
    run_head_release(d, &pass->head);
    batch_set_spans(&b, &pass->span, 1);
    gradients g = begin(pass, &b, inputs, d_states);
    g.observer = observer;
    for (size_t i = 0; i < count; i++) {
        before[i] = b;
        d->copy(d, before[i].states = pass->inputs[i], b.states);
        run_block_enter(&b, i)->forward(&b);
        run_detach_weights(b.work);
    }
    d->scale(d, g.states, run_layer_scale(weights));
    for (size_t i = count; i-- > 0;) {
        gradients own = g;
        run_block_enter(&before[i], i)->backward(&before[i], &own);
        run_detach_weights(b.work);
    }
    end(&b, &g, d_states);
}

bool run_backward_tables(run_backward *pass, const int32_t *tokens, run_array d_states,
                         float *const squares[GGUF_ROLE_COUNT], gguf_error *err) {
    if (!run_look_up(pass->work, tokens, &pass->span, 1, pass->embedded, err)) return false;
    batch b = batch_outside_layers(pass->work, pass->span.tokens);
    gradients g = begin(pass, &b, run_on_host(pass->embedded), d_states);
    g.table_squares = squares;
    for (size_t i = b.shape->block_count; i-- > 0;) {
        const run_block *block = run_block_enter(&b, i);
        if (block->embed_backward) block->embed_backward(&b, &g);
    }
    backward_norm(&b, gguf_embedding_norm(b.hp->arch), g.states, b.states);
    backward_look_up(&b, &g, GGUF_ROLE_TOKEN_EMBD, g.states, b.hp->embedding_scale);
    end(&b, &g, d_states);
    return b.device->finish(b.device, err);
}

/* d_normed += the gradients of its rows' logits, times the head. */
static bool backward_logits(const run_backward *pass, quant_buffer d_normed, quant_buffer d_logits,
                            gguf_error *err) {
    quant_device *d = pass->work->device;
    quant_weights part;
    for (size_t row = 0; row < d_logits.columns; row += part.rows) {
        if (!run_head_part(pass->work, &pass->head, row, &part, err)) return false;
        d->multiply_backward(d, d_normed, quant_buffer_columns(d_logits, row, part.rows), &part, true);
        run_detach_weights(pass->work);
    }
    return true;
}

static bool seed_predictions(run_backward *pass, quant_buffer normed, uint64_t seed, double *logit_variance,
                             gguf_error *err) {
    run_work *work = pass->work;
    quant_device *d = work->device;
    const gguf_hparams *hp = &work->model->hp;
    size_t tokens = normed.rows, counted = run_backward_counted(hp, tokens);
    if (!pass->head.count && run_head_bytes(work->model) <= run_spare_room(work) &&
        !run_head_keep(work, &pass->head, err))
        return false;
    d->clear(d, pass->g.normed);
    for (size_t t = tokens - counted; t < tokens; t += SEEDED_ROWS) {
        size_t rows = GGUF_MIN(SEEDED_ROWS, tokens - t);
        run_head_batch some = { quant_buffer_rows(pass->logits, 0, rows),
                                quant_buffer_rows(normed, t, rows) };
        if (!run_logits(work, &pass->head, &some, 1, err)) return false;
        d->seed_logits(d, quant_buffer_rows(pass->variances, t, rows), some.logits,
                       &(quant_seeding){ seed + t, hp->logit_scale, hp->logit_cap });
        if (!backward_logits(pass, quant_buffer_rows(pass->g.normed, t, rows), some.logits, err))
            return false;
    }
    d->read(d, pass->embedded, quant_buffer_rows(pass->variances, tokens - counted, counted));
    for (size_t t = 0; t < counted; t++) *logit_variance += pass->embedded[t];
    return true;
}

/* Random signs, less their part along the state and over its length, have the Hessian of 1 - cosine. */
static void seed_directions(const run_backward *pass, uint64_t seed) {
    quant_device *d = pass->work->device;
    size_t width = pass->states.columns;
    float *out = pass->embedded;
    for (size_t t = 0; t < pass->span.tokens; t++) {
        uint64_t state = seed + t, bits = 0;
        for (size_t i = 0; i < width; i++) *out++ = gguf_random_sign(i, &state, &bits) / sqrtf((float)width);
    }
    d->write(d, pass->g.normed, pass->embedded);
    d->norm_backward(d, pass->g.normed, pass->states, &(quant_norm){ .size = width, .epsilon = 1e-12f });
}

/* A pair has one score, so nothing is random. The tokens that are pooled share its gradient. */
static void seed_score(const run_backward *pass, const float *normed) {
    const run_model *model = pass->work->model;
    size_t width = model->hp.width, tokens = pass->span.tokens;
    size_t first = model->hp.pooling == GGUF_POOL_LAST ? tokens - 1 : 0,
           count = model->hp.pooling == GGUF_POOL_MEAN ? tokens : 1;
    float *d = (float *)memset(pass->embedded, 0, tokens * width * sizeof *d) + first * width;
    for (size_t i = 0; i < count * width; i++) d[i % width] += normed[first * width + i] / (float)count;
    run_scoring_head_backward(model, d, pass->scoring);
    for (size_t i = count * width; i-- > 0;) d[i] = d[i % width] / (float)count;
    pass->work->device->write(pass->work->device, pass->g.normed, pass->embedded);
}

bool run_backward_head(run_backward *pass, run_array states, uint64_t seed, double *logit_variance,
                       gguf_error *err) {
    batch b = batch_outside_layers(pass->work, pass->span.tokens);
    quant_device *d = b.device;
    run_array_get(d, pass->states, states);
    quant_buffer normed = pass->inputs[0];
    run_norm_rows(b.work, gguf_output_norm(b.hp->arch), normed, pass->states);
    if (gguf_is_reranker(b.hp)) {
        d->read(d, states.host, normed);
        seed_score(pass, states.host);
    } else if (b.hp->only_embeds) {
        seed_directions(pass, seed * RUN_BATCH);
    } else if (!seed_predictions(pass, normed, seed * RUN_BATCH, logit_variance, err)) {
        return false;
    }
    backward_norm(&b, gguf_output_norm(b.hp->arch), pass->g.normed, pass->states);
    run_array_set(d, states, pass->g.normed);
    run_array_clear(d, run_array_at(states, b.tokens * b.hp->width), b.tokens * pass->carried.columns);
    run_detach_weights(b.work);
    return run_finish(b.work, err);
}
