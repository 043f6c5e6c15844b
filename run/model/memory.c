/* The memory of a forward pass, on the host and on the device. */
#include "gpu/gpu.h"
#include "quant/compute/cpu/device.h"
#include "run/model/blocks/block.h"
#include "run/model/forward.h"
#include "run/model/towers/projector.h"

static size_t projector_floats(run_work *work) {
    batch embedding = batch_outside_layers(work, work->batch), projection = embedding;
    const gguf_hparams *hp = embedding.hp;
    batch_buffer(&embedding, gguf_patch_values(&hp->tower));
    for (size_t i = 0; i <= PROJECTOR_BUFFERS; i++)
        projector_buffer(&projection,
                         GGUF_MAX(hp->width * gguf_square_patches(&hp->tower), hp->tower.projection));
    return GGUF_MAX(embedding.scratch.used, projection.scratch.used);
}

/* The most that any layer takes, or what lies outside them. */
static uint64_t scratch_bytes(run_work *work) {
    batch outer = batch_outside_layers(work, 0);
    batch_buffer(&outer, work->model->carried);
    size_t most = gguf_is_tower(outer.hp) ? projector_floats(work) : outer.scratch.used;
    for (int layer = 0; layer < (int)outer.hp->layers; layer++) {
        batch b = batch_in_layer(work, layer, NULL, 0);
        for (size_t i = 0; i < b.shape->block_count; i++) run_block_enter(&b, i)->reserve(&b);
        most = GGUF_MAX(most, b.scratch.used);
    }
    return (uint64_t)most * sizeof(float);
}

/* Results depend on it, so it follows from the model alone. */
static size_t gpu_batch(const run_model *model) {
    enum { USUAL_SCRATCH = 512 << 20 };
    uint64_t least = scratch_bytes(&(run_work){ .model = model, .positions = RUN_BATCH, .batch = RUN_BATCH });
    return RUN_BATCH * (size_t)GGUF_MIN(GGUF_MAX(USUAL_SCRATCH / least, 1), RUN_GPU_BATCH / RUN_BATCH);
}

/* The carried values of a sequence follow its states, so those of several are not one buffer. */
static size_t sequences_at_once(const run_model *model, size_t positions, bool is_host) {
    return is_host || model->carried || gguf_is_tower(&model->hp)
               ? 1
               : GGUF_MAX(gpu_batch(model) / GGUF_MAX(positions, 1), 1);
}

size_t run_sequences_at_once(const run_model *model, size_t positions) {
    return sequences_at_once(model, positions, !model->env->gpu);
}

/* A work with nothing but its sizes. An encoder's first token needs the keys of its last. */
static run_work sizes_of(const run_model *model, size_t positions, size_t sequences, bool is_host) {
    size_t most = GGUF_MAX(run_least_batch(model), is_host ? RUN_BATCH : gpu_batch(model));
    return (run_work){ .model = model,
                       .positions = positions,
                       .batch = (model->hp.is_causal ? GGUF_MIN(positions, most) : positions) *
                                GGUF_MIN(sequences, sequences_at_once(model, positions, is_host)),
                       .current.layer = GGUF_NO_LAYER,
                       .next.layer = GGUF_NO_LAYER,
                       .layer_ahead = GGUF_NO_LAYER };
}

/* Each run_stay has one set of tensors at most, and a model that is held may add all its layers. */
static size_t most_attachments(const run_model *model, bool is_host) {
    return RUN_MOST_TENSORS * (is_host ? 1 : RUN_FOR_WORK + 1 + (size_t)model->hp.layers);
}

/* Points the fields of `work` into `memory`, if that is not NULL, and returns the bytes that they take. */
static uint64_t lay_out(run_work *work, bool is_host, char *memory) {
    const uint64_t largest_prefetched = (uint64_t)4 << 30; /* Beyond it, the host's memory matters more. */
    const run_model *model = work->model;
    const gguf_hparams *hp = &model->hp;
    gguf_carver carver = { memory, sizeof *work };
    run_rope_lay_out(&work->rope, model, is_host ? work->batch : run_key_rows(work), work->positions,
                     &carver);
    run_patches_lay_out(&work->patches, gguf_is_tower(hp) ? work->positions : 0, &carver);
    work->attached.items = gguf_carve(&carver, most_attachments(model, is_host), sizeof(run_attachment));
    size_t row = GGUF_MAX(2 * GGUF_MAX(hp->width, model->carried), gguf_patch_values(&hp->tower));
    work->table_row = gguf_carve(&carver, row, sizeof(float));
    if (model->resident_layers) return carver.size;
    uint64_t slot = GGUF_MAX(model->layer_bytes, model->head ? gguf_tensor_row_bytes(model->head) : 0);
    work->current.memory = gguf_carve(&carver, slot, 1);
    if (!is_host && slot <= largest_prefetched) work->next.memory = gguf_carve(&carver, slot, 1);
    return carver.size;
}

/* The head may get a full batch even where the layers do not. */
static size_t most_tokens(const run_work *work) { return GGUF_MAX(work->batch, RUN_BATCH); }

uint64_t run_work_bytes(const run_model *model, size_t positions) {
    bool is_host = !model->env->gpu;
    run_work work = sizes_of(model, positions, SIZE_MAX, is_host);
    uint64_t bytes = lay_out(&work, is_host, NULL);
    if (!is_host) return bytes;
    return bytes + scratch_bytes(&work) +
           quant_cpu_device_bytes(most_tokens(&work), gguf_widest_input(&model->hp));
}

uint64_t run_work_gpu_bytes(const run_model *model, size_t positions) {
    run_work work = sizes_of(model, positions, 1, false);
    return scratch_bytes(&work) + model->outer.bytes;
}

/* The tensors outside the layers, and the layers of a model that is held. */
static void keep_weights(run_work *work) {
    const run_model *model = work->model;
    quant_device *d = work->device;
    if (model->outer.bytes <= run_spare_room(work))
        run_attachments_add_all(&work->attached, d, &model->outer, RUN_FOR_WORK);
    if (!model->resident_layers) return;
    uint64_t bytes = 0;
    for (size_t layer = 0; layer < model->hp.layers; layer++) bytes += model->resident_layers[layer].bytes;
    work->keeps_layers = bytes <= d->room(d);
    for (size_t layer = 0; work->keeps_layers && !d->is_host && layer < model->hp.layers; layer++)
        run_attachments_add_all(&work->attached, d, &model->resident_layers[layer], RUN_FOR_WORK);
}

run_work *run_work_create_on(quant_device *device, const run_model *model, size_t positions, size_t sequences,
                             gguf_error *err) {
    run_work sizes = sizes_of(model, positions, sequences, device->is_host);
    run_work *work = run_model_check_positions(model, positions, err)
                         ? gguf_alloc_aligned(1, (size_t)lay_out(&sizes, device->is_host, NULL), err)
                         : NULL;
    if (!work) {
        device->destroy(device);
        return NULL;
    }
    *work = sizes;
    lay_out(work, device->is_host, (char *)work);
    work->device = device;
    if (!(work->scratch = device->allocate(device, scratch_bytes(work), err))) {
        run_work_destroy(work);
        return NULL;
    }
    run_rope_attach(&work->rope, device);
    keep_weights(work);
    return work;
}

quant_device *run_device_create(const gguf_env *env, quant_precision precision, size_t tokens, size_t columns,
                                gguf_error *err) {
    return env->gpu ? gpu_device_create(env->gpu, precision, err)
                    : quant_cpu_device_create(env->pool, precision, tokens, columns, err);
}

run_work *run_work_create_for(const run_model *model, size_t positions, size_t sequences,
                              quant_precision precision, gguf_error *err) {
    run_work on_cpu = sizes_of(model, positions, sequences, true);
    quant_device *device =
        run_device_create(model->env, precision, most_tokens(&on_cpu), gguf_widest_input(&model->hp), err);
    return device ? run_work_create_on(device, model, positions, sequences, err) : NULL;
}

void run_work_destroy(run_work *work) {
    if (!work) return;
    quant_device *d = work->device;
    gguf_error ignored;
    d->finish(d, &ignored); /* It may still be reading the work's memory. */
    gguf_pool_destroy(work->reader);
    for (run_stay stay = 0; stay <= RUN_FOR_WORK; stay++) run_attachments_drop(&work->attached, d, stay);
    run_rope_detach(&work->rope);
    d->release(d, work->scratch);
    d->destroy(d);
    free(work);
}
