#include "run/model/towers/projector.h"

/* The mean of each square's states. */
static quant_buffer average(batch *b) {
    size_t width = b->hp->width, patches = gguf_square_patches(&b->hp->tower);
    quant_buffer joined = projector_join(b, b->states), mean = projector_buffer(b, width);
    b->device->clear(b->device, mean);
    for (size_t i = 0; i < patches; i++)
        b->device->add(b->device, mean, quant_buffer_columns(joined, i * width, width), 1 / (float)patches);
    return mean;
}

/* The norm is by RMS, unlike the tower's, and the matrix has a row for each input. */
static void project_gemma3(batch *b, quant_buffer out) {
    quant_buffer x = average(b);
    quant_norm norm = batch_norm_of(b, GGUF_ROLE_MM_SOFT_NORM);
    quant_weights matrix = run_attach_matrix(b->work, &b->weights->weight[GGUF_ROLE_MM_PROJECTION]);
    b->device->norm(b->device, x, x, &norm);
    b->device->multiply_backward(b->device, out, x, &matrix, false);
}

const run_projector gemma3_projector = { "gemma3", .add_position = projector_add_learned,
                                         .project = project_gemma3 };

/* The tower itself takes its pixels from 0 to 1 into -1 to 1. */
static void embed(batch *b, quant_buffer out, quant_buffer pixels) {
    float *row = b->work->table_row;
    for (size_t i = 0; i < pixels.columns; i++) row[i] = 1;
    quant_buffer ones = run_attach_floats(b->work, row, 1, pixels.columns);
    b->device->scale(b->device, pixels, 2);
    b->device->add(b->device, pixels, ones, -1);
    batch_multiply(b, RUN_OP_EMBEDDING, pixels, INTO({ GGUF_ROLE_PATCH_EMBD, out }));
}

/* A table for the columns is followed by one for the rows. */
static bool add_position(const run_work *work, run_patch patch, float *state, gguf_error *err) {
    const run_model *model = work->model;
    uint32_t count = model->hp.context;
    if (GGUF_MAX(patch.column, patch.row) >= count)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "the projector has positions for %zu patches each way, and the picture has more; "
                         "use one that is nearer to a square",
                         (size_t)count);
    const gguf_tensor *table =
        gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_POSITION_EMBD });
    return run_add_table_row(work, table, patch.column, 1, state, err) &&
           run_add_table_row(work, table, (uint64_t)count + patch.row, 1, state, err);
}

/* The first half of a head turns by column, and the second by row. */
static double angle(const gguf_hparams *hp, run_patch patch, size_t pair) {
    const gguf_rope *rope = &hp->rope[GGUF_ROPE_GLOBAL];
    size_t pairs = rope->size / 4;
    return (pair < pairs ? patch.column : patch.row) *
           pow(rope->base, -(double)(pair % pairs) / (double)pairs);
}

static void project_gemma4(batch *b, quant_buffer out) {
    quant_device *d = b->device;
    quant_buffer x = average(b);
    d->scale(d, x, sqrtf((float)x.columns));
    if (batch_has(b, GGUF_ROLE_STD_BIAS) && batch_has(b, GGUF_ROLE_STD_SCALE)) {
        d->add(d, x, batch_tensor(b, GGUF_ROLE_STD_BIAS), -1);
        d->activate(d, x, batch_tensor(b, GGUF_ROLE_STD_SCALE), x, QUANT_PRODUCT);
    }
    d->norm(d, x, x, &(quant_norm){ .size = x.columns, .epsilon = b->hp->norm_epsilon });
    batch_multiply(b, RUN_OP_HEAD, x, INTO({ GGUF_ROLE_MM_PROJECTION, out }));
}

const run_projector gemma4_projector = { "gemma4v", .embed = embed, .add_position = add_position,
                                         .angle = angle, .project = project_gemma4 };
