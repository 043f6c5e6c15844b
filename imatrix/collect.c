#include "imatrix/imatrix.h"

enum { MOST_PENDING = 1024, GPU_SQUARES = 1 << 20 };

/* The squares of one batch, for one entry. */
typedef struct {
    imatrix_entry *entry;
    size_t part; /* An expert, or a head. */
    size_t offset, rows, columns;
} imatrix_pending;

/* Adds to `m` what a forward pass shows it. Each batch's squares are summed on the device, and those of many
 * batches come to the host together. */
typedef struct {
    imatrix *m;
    run_work *work;
    float *squares;
    imatrix_pending *pending;
    quant_memory *attached; /* `squares`, while any are pending. */
    size_t capacity, used, pending_count;
} imatrix_collector;

/* As in llama.cpp, all heads stand in one row, under one count. */
static void add_to_entry(const imatrix_pending *p, const float *squares) {
    size_t first = p->part * p->columns;
    for (size_t i = 0; i < p->columns; i++) p->entry->sums[first + i] += squares[i];
    if (first % p->entry->columns == 0) p->entry->counts[first / p->entry->columns] += (double)p->rows;
}

static void settle(void *context) {
    imatrix_collector *c = context;
    if (!c->used) return;
    quant_read_back(c->work->device, c->squares, quant_buffer_of(c->attached, 1, c->used));
    for (const imatrix_pending *p = c->pending; p < c->pending + c->pending_count; p++)
        add_to_entry(p, c->squares + p->offset);
    c->used = c->pending_count = 0;
}

/* For the entries of the matrices that share the input. */
static void add_squares(imatrix_collector *c, imatrix_entry *const *entries, size_t count, size_t part,
                        quant_buffer values) {
    quant_device *d = c->work->device;
    if (c->used + values.columns > c->capacity || c->pending_count + count > MOST_PENDING) settle(c);
    if (!c->used) c->attached = d->attach(d, c->squares, c->capacity * sizeof *c->squares);
    quant_buffer squares = { c->attached, c->used, 1, values.columns, values.columns };
    d->clear(d, squares);
    d->add_squares(d, squares, values);
    for (size_t i = 0; i < count; i++)
        c->pending[c->pending_count++] =
            (imatrix_pending){ entries[i], part, c->used, values.rows, values.columns };
    c->used += values.columns;
}

static void observe(void *context, const run_observation *o) {
    imatrix_collector *c = context;
    imatrix_entry *entries[GGUF_ROLE_COUNT];
    size_t count = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        if (gguf_input_of(role) == o->input &&
            (entries[count] = imatrix_find(c->m, gguf_slot_name((gguf_slot){ role, o->layer }).text)))
            count++;
    if (count) add_squares(c, entries, count, o->expert, o->values);
}

/* Gives `m` an entry for each matrix in the layers; with `head`, for that too. */
static bool imatrix_collector_init(imatrix_collector *c, const run_model *model, bool head, gguf_error *err) {
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        gguf_slot slot = gguf_slot_of(tensor->name);
        bool is_run = gguf_input_of(slot.role) != GGUF_INPUT_COUNT && slot.layer < (int)model->hp.layers;
        bool wanted = is_run || (head && tensor == model->head);
        size_t heads = gguf_role_has_heads(slot.role) ? (size_t)tensor->shape[2] : 1;
        if (wanted && !slot.is_bias &&
            !imatrix_require(c->m, tensor->name, (size_t)tensor->shape[0] * heads,
                             (size_t)tensor->shape[2] / heads, err))
            return gguf_fail_in_file(err, model->source->path);
    }
    c->capacity =
        gguf_round_up(GGUF_MAX(gguf_widest_input(&model->hp), model->env->gpu ? GPU_SQUARES : 0), 2);
    c->squares = gguf_alloc(1, c->capacity * sizeof(float) + MOST_PENDING * sizeof *c->pending, err);
    if (c->squares) c->pending = (void *)(c->squares + c->capacity);
    return c->squares != NULL;
}

static bool observe_head(imatrix_collector *c, const run_chunks *chunks, size_t count, run_array states,
                         gguf_error *err) {
    run_work *work = c->work;
    imatrix_entry *entry = imatrix_find(c->m, work->model->head->name);
    for (size_t i = 0; i < count; i++) {
        run_array own = run_array_at(states, i * run_chunk_floats(chunks, work->model));
        run_final_norm(work, own, chunks->length);
        quant_buffer values = run_array_attach(work->device, own, chunks->length, work->model->hp.width);
        add_squares(c, &entry, 1, 0, values);
        run_array_detach(work->device, own, values);
    }
    settle(c);
    return run_finish(work, err);
}

bool imatrix_collect(imatrix *m, const run_model *model, const run_chunks *chunks, bool head,
                     gguf_error *err) {
    const gguf_env *env = model->env;
    if (head && model->head == model->embedding) {
        gguf_note(env, "the model has no output.weight, so --process-output adds nothing");
        head = false;
    }
    imatrix_collector c = { m };
    bool ok = imatrix_collector_init(&c, model, head, err);
    if (!ok || !chunks->count) {
        free(c.squares);
        return ok;
    }
    size_t floats = run_chunk_floats(chunks, model);
    /* The sums are not resident yet, and writing them takes a copy. */
    size_t group = run_chunks_group(model, chunks, run_work_bytes(model, chunks->length) + 2 * m->memory.size,
                                    floats * sizeof(float), err);
    run_work *work = c.work = group ? run_chunks_work(model, chunks, QUANT_CLOSE, err) : NULL;
    run_array states = work ? run_array_create(work, group * floats, err) : (run_array){ 0 };
    if ((ok = states.host != NULL)) work->observer = (run_observer){ observe, &c, settle };

    gguf_progress_begin(env, "collecting", chunks->count * chunks->length, "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += group) {
        size_t count = GGUF_MIN(group, chunks->count - first);
        ok = run_chunks_sweep(work, chunks, first, count, states, err) &&
             (!head || observe_head(&c, chunks, count, states, err));
    }
    gguf_progress_end(env);
    m->chunk_count += chunks->count;
    free(c.squares);
    run_array_destroy(work, states);
    run_work_destroy(work);
    return ok;
}
