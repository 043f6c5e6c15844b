/* Every architecture gives the same bits on a second device as on the CPU: forward, with a cache, backward,
 * and in its statistics. So no block touches memory itself, and the CPU's fusing changes nothing. */
#include "imatrix/hessian.h"
#include "run/model/backward.h"
#include "tests/unit/random_model.h"
#include "tests/unit/remote_device.h"

enum { TOKENS = 41, PROMPT = 13, CHUNKS = 3 };

/* Jobs add all that they compute to `results`. */
typedef struct {
    check *t;
    run_work *work;
    const gguf_hparams *hp;
    int32_t tokens[TOKENS];
    float *states;
    gguf_buffer results;
    gguf_error err;
} job;

static void keep(job *j, const float *values, size_t count) {
    size_t broken = 0;
    for (size_t i = 0; i < count; i++) broken += isfinite(values[i]) ? 0U : 1U;
    check_that(j->t, !broken, "%zu of %zu values are not finite", broken, count);
    gguf_buffer_append(&j->results, values, count * sizeof *values);
}

static void predict(job *j, const run_span *spans, size_t span_count, size_t tokens) {
    check_require(run_forward(j->work, j->tokens, spans, span_count, j->states, &j->err), j->err.what);
    keep(j, j->states, tokens * j->hp->width);
    if (j->hp->only_embeds) return;
    float *logits = check_floats(j->t, tokens * VOCABULARY, 0);
    check_require(run_head(j->work, j->states, tokens, spans->is_decode, logits, &j->err), j->err.what);
    keep(j, logits, tokens * VOCABULARY);
}

static void run_two_sequences(job *j) {
    predict(j, (run_span[]){ { .tokens = PROMPT }, { .tokens = TOKENS - PROMPT } }, 2, TOKENS);
}

/* A prompt, and then two continuations of it, which share its pages at first. */
static void decode(job *j) {
    if (j->hp->only_embeds) return;
    run_cache_kind kind = { j->hp, GGUF_F16, GGUF_F32, &(uint64_t){ UINT64_MAX }, j->work->device };
    run_cache *a = run_cache_create(&kind, &j->err), *b = run_cache_create(&kind, &j->err);
    check_require(a && b && run_cache_extend(a, PROMPT, &j->err), j->err.what);
    predict(j, &(run_span){ .cache = a, .tokens = PROMPT }, 1, PROMPT);
    check_require(run_cache_copy(b, a, &j->err), j->err.what);
    for (size_t position = PROMPT; position < PROMPT + 3; position++) {
        check_require(run_cache_extend(a, 1, &j->err) && run_cache_extend(b, 1, &j->err), j->err.what);
        predict(j,
                (run_span[]){ { a, position, 1, .is_decode = true }, { b, position, 1, .is_decode = true } },
                2, 2);
    }
    run_cache_destroy(a);
    run_cache_destroy(b);
}

static void keep_array(job *j, run_array x, size_t floats) {
    check_require(run_array_fetch(j->work->device, x, floats, &j->err), j->err.what);
    keep(j, x.host, floats);
}

/* The second device takes two of them in a batch. */
static void sweep_chunks(job *j) {
    int32_t tokens[CHUNKS * TOKENS];
    for (int32_t i = 0; i < CHUNKS * TOKENS; i++) tokens[i] = i * 29 % VOCABULARY;
    run_chunks chunks = { tokens, TOKENS, CHUNKS, .bos = -1 };
    size_t floats = CHUNKS * run_chunk_floats(&chunks, j->work->model);
    run_array states = run_array_create(j->work, floats, &j->err);
    check_require(states.host && run_chunks_sweep(j->work, &chunks, 0, CHUNKS, states, &j->err), j->err.what);
    keep_array(j, states, floats);
    run_array_destroy(j->work, states);
}

/* Each takes two batches, between which the keys and the recurrent states wait in the scratch. */
static void sweep_long_chunks(job *j) {
    size_t batch = j->work->batch;
    if (j->hp->is_causal) j->work->batch = QUANT_SCAN_CHUNK;
    sweep_chunks(j);
    j->work->batch = batch;
}

static void keep_statistics(job *j, hessians *h, int layer, const run_weights *weights) {
    if (j->hp->layer[layer].experts) {
        run_weights expert = { 0 };
        run_expert_weights(j->hp, weights, 1, &expert);
        size_t batch = j->work->batch;
        j->work->batch = TOKENS; /* The sums go a batch at a time, so their last bits depend on its size. */
        hessians_take_expert(h, &expert, 1);
        j->work->batch = batch;
    }
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) {
        size_t columns = gguf_input_columns(j->hp, layer, input);
        if (!h->sums[input]) continue;
        float *sums = check_alloc(j->t, columns * columns + 1, sizeof *sums);
        j->work->device->read(j->work->device, sums, hessians_sums(h, input, columns));
        sums[columns * columns] = (float)hessians_mass(h, input);
        keep(j, sums, columns * columns + 1);
    }
}

static void keep_gradients(void *context, gguf_role role, size_t expert, quant_buffer d_out) {
    job *j = context;
    float *values = check_alloc(j->t, d_out.rows * d_out.columns, sizeof *values);
    (void)role, (void)expert;
    j->work->device->read(j->work->device, values, d_out);
    keep(j, values, d_out.rows * d_out.columns);
}

static void go_back_through_layer(job *j, run_backward *backward, hessians *h, int layer, run_array inputs,
                                  run_array states) {
    const run_weights *weights = run_layer_weights(j->work, layer, &j->err);
    check_require(weights, j->err.what);
    hessians_clear(h);
    run_backward_layer(backward, layer, weights, inputs, states,
                       (run_gradient_observer){ keep_gradients, j });
    keep_array(j, states, run_state_floats(j->work->model, TOKENS));
    keep_statistics(j, h, layer, weights);
}

static void go_forward_and_back(job *j) {
    run_span span = { .tokens = TOKENS };
    run_backward *backward = run_backward_create(j->work, &j->err);
    hessians h;
    size_t floats = run_state_floats(j->work->model, TOKENS);
    run_array states = run_array_keep(j->work, j->states, floats), inputs[LAYERS];
    double variance = 0;
    float squares[2][TOKENS] = { 0 }, *tables[GGUF_ROLE_COUNT] = {
        [GGUF_ROLE_TOKEN_EMBD] = squares[0], [GGUF_ROLE_LAYER_INPUTS_EMBD] = squares[1]
    };
    check_require(backward && hessians_init(&h, j->work, (hessian_tokens){ TOKENS }, &j->err) &&
                      run_embed(j->work, j->tokens, &span, 1, states, &j->err),
                  j->err.what);
    for (int layer = 0; layer < LAYERS; layer++) {
        inputs[layer] = run_on_host(check_alloc(j->t, floats, sizeof(float)));
        run_array_copy(j->work->device, inputs[layer], states, floats);
        run_layer(j->work, layer, run_layer_weights(j->work, layer, &j->err), &span, 1, states);
    }
    check_require(run_backward_head(backward, states, 1, &variance, &j->err), j->err.what);
    j->work->observer = hessians_observer(&h);
    for (int layer = LAYERS; layer-- > 0;)
        go_back_through_layer(j, backward, &h, layer, inputs[layer], states);
    j->work->observer = (run_observer){ 0 };
    check_require(run_backward_tables(backward, j->tokens, states, tables, &j->err), j->err.what);
    check_that(j->t, squares[0][TOKENS - 1] > 0, "no gradient reaches the embedding");
    gguf_buffer_append(&j->results, squares, sizeof squares);
    j->work->device->release(j->work->device, states.kept);
    hessians_free(&h);
    run_backward_destroy(backward);
}

static gguf_buffer results_of(check *t, run_work *work, void (*run)(job *j)) {
    job j = { .t = t, .work = work, .hp = &work->model->hp };
    j.states = check_floats(t, run_state_floats(work->model, TOKENS), 0);
    for (int32_t i = 0; i < TOKENS; i++) j.tokens[i] = i * 17 % VOCABULARY;
    run(&j);
    check_require(gguf_buffer_finish(&j.results, &j.err), j.err.what);
    return j.results;
}

/* The most that the matrices of one block take, or the head, or one outside the layers. */
static size_t largest_block(const run_model *model) {
    size_t most = gguf_tensor_bytes(model->head);
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        most = GGUF_MAX(most,
                        model->outer.weight[role].rows * model->outer.weight[role].columns * sizeof(float));
    for (int layer = 0; layer < LAYERS; layer++) {
        size_t bytes[GGUF_MAX_BLOCKS] = { 0 };
        for (gguf_block_cursor at = { &model->hp.layer[layer] }; gguf_next_block(&at);) {
            size_t *sum = &bytes[at.block - at.layer->blocks];
            for (const gguf_block_tensor *entry = at.desc->tensors; entry->role; entry++) {
                const gguf_tensor *w = gguf_slot_tensor(model->source, (gguf_slot){ entry->role, layer });
                if (w) *sum += gguf_tensor_bytes(w) / w->shape[2]; /* One expert. */
            }
            most = GGUF_MAX(most, *sum);
        }
    }
    return most;
}

static void check_model(check *t, const gguf_arch *arch, bool has_experts) {
    static void (*const jobs[])(job * j) = { run_two_sequences, decode, sweep_chunks, sweep_long_chunks,
                                             go_forward_and_back };
    gguf_error err = { 0 };
    gguf_env env = { .pool = gguf_pool_create(2, &err) };
    gguf_source *source = make_model(t, arch, has_experts);
    run_model *model = run_model_open(source, &env, &err);
    check_require(model, err.what);
    remote *second = remote_create(
        quant_cpu_device_create(NULL, QUANT_EXACT, RUN_BATCH, gguf_widest_input(&model->hp), &err));
    run_work *here = run_work_create(model, TOKENS, QUANT_EXACT, &err),
             *there = run_work_create_on(&second->table, model, TOKENS, 2, &err);
    check_require(here && there, err.what);
    /* Room for nothing, for part of a layer, and for everything. */
    const uint64_t rooms[] = { 0, model->layer_bytes, UINT64_MAX };
    gguf_buffer wanted[GGUF_COUNT_OF(jobs)];
    for (size_t i = 0; i < GGUF_COUNT_OF(jobs); i++) wanted[i] = results_of(t, here, jobs[i]);
    for (size_t k = 0; k < GGUF_COUNT_OF(rooms); k++) {
        second->room = rooms[k];
        for (size_t i = 0; i < GGUF_COUNT_OF(jobs); i++) {
            check_subject(t, "%s%s, job %zu, room %zu", arch->name, has_experts ? " with experts" : "", i, k);
            second->bytes_attached = 0;
            gguf_buffer got = results_of(t, there, jobs[i]);
            check_require(got.size == wanted[i].size, "the results differ in size");
            check_same(t, got.data, wanted[i].data, got.size, "that of the CPU");
            gguf_buffer_free(&got);
            if (jobs[i] == sweep_chunks && rooms[k] == UINT64_MAX)
                check_that(
                    t, second->bytes_attached <= LAYERS * model->layer_bytes + CHUNKS * model->outer.bytes,
                    "weights crossed more than once");
        }
        check_that(t, rooms[k] || second->most_weights <= largest_block(model),
                   "the device held more than one block's matrices");
    }
    for (size_t i = 0; i < GGUF_COUNT_OF(jobs); i++) gguf_buffer_free(&wanted[i]);
    run_work_destroy(there);
    run_work_destroy(here);
    run_model_close(model);
    gguf_source_close(source);
    gguf_pool_destroy(env.pool);
    check_release(t);
}

static void check_architectures(check *t) { for_each_architecture(t, check_model); }

int main(int argc, char **argv) {
    return check_main(argc, argv, (check_suite *[]){ check_architectures }, 1);
}
