#include "run/model.h"

#include <math.h>

#include "quant/quant.h"

typedef struct {
    const gguf_source *source;
    const gguf_tensor *tensor;
    uint64_t first_row, rows, rows_a_task;
    char *out;
} reading;

static bool read_part(void *context, size_t task, unsigned worker, gguf_error *err) {
    const reading *r = context;
    uint64_t row = task * r->rows_a_task;
    (void)worker;
    return gguf_source_read(r->source, r->tensor, r->first_row + row, GGUF_MIN(r->rows_a_task, r->rows - row),
                            r->out + row * gguf_tensor_row_bytes(r->tensor), err);
}

bool run_model_read(const run_model *model, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                    void *out, gguf_error *err) {
    reading r = {
        model->source, tensor, first_row, rows, gguf_div_up(GGUF_MIB, gguf_tensor_row_bytes(tensor)), out
    };
    return gguf_pool_try(model->env->pool, 0, (size_t)gguf_div_up(rows, r.rows_a_task), read_part, &r, err);
}

/* A vector that is not F32 is read behind the room for its floats. */
static uint64_t loaded_bytes(const gguf_tensor *tensor) {
    bool widens = gguf_tensor_rows(tensor) == 1 && tensor->dtype != GGUF_F32;
    return gguf_round_up(gguf_tensor_bytes(tensor) + (widens ? tensor->shape[0] * sizeof(float) : 0), 64);
}

static bool load(const run_model *model, const gguf_tensor *tensor, char *memory, gguf_error *err) {
    if (gguf_tensor_rows(tensor) > 1 || tensor->dtype == GGUF_F32)
        return run_model_read(model, tensor, 0, gguf_tensor_rows(tensor), memory, err);
    char *stored = memory + tensor->shape[0] * sizeof(float);
    if (!gguf_source_read(model->source, tensor, 0, 1, stored, err)) return false;
    quant_decode(tensor->dtype, stored, (void *)memory, (size_t)tensor->shape[0]);
    return true;
}

static void attach(run_weights *weights, const gguf_tensor *tensor, const void *data) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    size_t rows = (size_t)gguf_tensor_rows(tensor);
    if (slot.is_bias)
        weights->bias[slot.role] = data;
    else
        weights->weight[slot.role] =
            (quant_matrix){ rows > 1 ? tensor->dtype : GGUF_F32, data, rows, (size_t)tensor->shape[0] };
}

/* Steps through the tensors of a layer: start `*cursor` at 0. */
static const gguf_tensor *next_in_layer(const run_model *model, int layer, int *cursor) {
    while (*cursor < 2 * GGUF_ROLE_COUNT) {
        gguf_slot slot = { (gguf_role)(*cursor / 2), layer, *cursor % 2 };
        ++*cursor;
        const gguf_tensor *tensor =
            gguf_role_in_layer(slot.role) ? gguf_slot_tensor(model->source, slot) : NULL;
        if (tensor) return tensor;
    }
    return NULL;
}

bool run_model_load_layer(const run_model *model, int layer, void *memory, run_weights *out,
                          gguf_error *err) {
    *out = (run_weights){ 0 };
    char *next = memory;
    int cursor = 0;
    for (const gguf_tensor *tensor; (tensor = next_in_layer(model, layer, &cursor));
         next += loaded_bytes(tensor)) {
        if (!load(model, tensor, next, err)) return false;
        attach(out, tensor, next);
    }
    return true;
}

static const void *hold(run_model *model, const gguf_tensor *tensor, gguf_error *err) {
    const void *mapped = gguf_tensor_rows(tensor) > 1 ? gguf_source_borrow(model->source, tensor) : NULL;
    if (mapped) return mapped;
    char *memory = gguf_arena_alloc(&model->memory, 1, (size_t)loaded_bytes(tensor), err);
    return memory && load(model, tensor, memory, err) ? memory : NULL;
}

bool run_model_hold(run_model *model, gguf_error *err) {
    run_weights *layers = gguf_arena_alloc(&model->memory, model->hp.layers, sizeof *layers, err);
    if (!layers) return false;
    for (int layer = 0; layer < (int)model->hp.layers; layer++) {
        int cursor = 0;
        for (const gguf_tensor *tensor; (tensor = next_in_layer(model, layer, &cursor));) {
            const void *data = hold(model, tensor, err);
            if (!data) return false;
            attach(&layers[layer], tensor, data);
        }
    }
    model->resident_layers = layers;
    model->resident_head = hold(model, model->head, err);
    return model->resident_head != NULL;
}

uint64_t run_model_held_bytes(const run_model *model) {
    return model->hp.layers * model->layer_bytes + loaded_bytes(model->head);
}

static bool hold_outer_vector(run_model *model, const gguf_tensor *tensor, gguf_error *err) {
    const void *data = hold(model, tensor, err);
    attach(&model->outer, tensor, data);
    return data &&
           (quant_is_finite(GGUF_F32, data, (size_t)tensor->shape[0]) ||
            gguf_fail(err, GGUF_ERR_FORMAT,
                      "it holds NaN or infinity; the weights are damaged, so download or export them again"));
}

static bool survey_tensors(run_model *model, gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    if ((hp->arch != gguf_archs[0] && hp->arch != gguf_archs[1]) || hp->experts || hp->rope[0].is_yarn ||
        model->hp.rope[0].magnitude > 1)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "this kind of %s model cannot be run", hp->arch->name);
    uint64_t layer_bytes[GGUF_MAX_LAYERS] = { 0 };
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        gguf_slot slot = gguf_slot_of(tensor->name);
        if (!quant_can_decode(tensor->dtype)) {
            gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                           "its type %s cannot be run; use the model in another type",
                           gguf_dtype_name(tensor->dtype));
            return gguf_fail_in_tensor(err, tensor->name);
        }
        if (slot.layer != GGUF_NO_LAYER) {
            layer_bytes[slot.layer] += loaded_bytes(tensor);
            model->layer_bytes = GGUF_MAX(model->layer_bytes, layer_bytes[slot.layer]);
        } else if (gguf_tensor_rows(tensor) == 1 && !hold_outer_vector(model, tensor, err)) {
            return gguf_fail_in_tensor(err, tensor->name);
        }
    }
    model->embedding = gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    model->head = gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_OUTPUT });
    if (!model->head) model->head = model->embedding;
    return true;
}

static bool set_rope_frequencies(run_model *model, gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    const float *divisors = model->outer.weight[GGUF_ROLE_ROPE_FREQS].data;
    model->rope_frequencies = gguf_arena_alloc(&model->memory, hp->rope[0].size / 2, sizeof(float), err);
    for (uint32_t i = 0; model->rope_frequencies && i < hp->rope[0].size / 2; i++)
        model->rope_frequencies[i] = (float)(pow(hp->rope[0].base, -2.0 * i / hp->rope[0].size) /
                                             hp->rope[0].factor / (divisors ? divisors[i] : 1));
    return model->rope_frequencies != NULL;
}

run_model *run_model_open(gguf_source *source, const gguf_env *env, gguf_error *err) {
    run_model *model = gguf_alloc(1, sizeof *model, err);
    if (!model) return NULL;
    model->source = source;
    model->env = env;
    if (gguf_hparams_read(source, &model->hp, err) &&
        gguf_hparams_check_tensors(&model->hp, source, NULL, NULL, err) && survey_tensors(model, err) &&
        set_rope_frequencies(model, err))
        return model;
    gguf_error_set_file(err, source->path);
    run_model_close(model);
    return NULL;
}

bool run_model_check_positions(const run_model *model, size_t positions, gguf_error *err) {
    if (model->hp.arch->positions != GGUF_POSITIONS_LEARNED || positions <= model->hp.context) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "it has positions for %zu tokens, not %zu; use a shorter context",
                   (size_t)model->hp.context, positions);
    return gguf_fail_in_file(err, model->source->path);
}

void run_model_close(run_model *model) {
    if (model) gguf_arena_free(&model->memory);
    free(model);
}
