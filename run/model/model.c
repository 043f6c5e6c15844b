#include "run/model/model.h"

#include <inttypes.h>

#include "libgguf/support/platform.h"
#include "quant/kernels/values.h"

typedef struct {
    const gguf_source *source;
    const gguf_tensor *tensor;
    uint64_t first_row, rows, rows_per_task;
    char *out;
} reading;

static bool read_part(void *context, size_t task, unsigned worker, gguf_error *err) {
    const reading *r = context;
    uint64_t row = task * r->rows_per_task;
    (void)worker;
    return gguf_source_read(r->source, r->tensor, r->first_row + row,
                            GGUF_MIN(r->rows_per_task, r->rows - row),
                            r->out + row * gguf_tensor_row_bytes(r->tensor), err);
}

bool run_model_read(const run_model *model, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                    void *out, gguf_error *err) {
    reading r = {
        model->source, tensor, first_row, rows, gguf_div_up(GGUF_MIB, gguf_tensor_row_bytes(tensor)), out
    };
    return gguf_pool_try(model->env->pool, 0, (size_t)gguf_div_up(rows, r.rows_per_task), read_part, &r, err);
}

static bool is_multiplied(const gguf_tensor *tensor) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (slot.role == GGUF_ROLE_OUTPUT || slot.role == GGUF_ROLE_TOKEN_EMBD)
        return true; /* Even of one row. */
    if (gguf_role_scores(slot.role)) return false;
    return gguf_tensor_rows(tensor) > 1 && !slot.is_bias && gguf_role_form(slot.role) >= GGUF_FORM_MATRIX;
}

/* The rest is used element by element. If it is not F32, it is read behind the room for its floats. */
static uint64_t widened_bytes(const gguf_tensor *tensor) {
    return tensor->dtype == GGUF_F32 || is_multiplied(tensor) ? 0
                                                              : gguf_tensor_values(tensor) * sizeof(float);
}

static uint64_t loaded_bytes(const gguf_tensor *tensor) {
    return gguf_round_up(gguf_tensor_bytes(tensor) + widened_bytes(tensor), 64);
}

static bool load(const run_model *model, const gguf_tensor *tensor, char *memory, gguf_error *err) {
    char *stored = memory + widened_bytes(tensor);
    if (!run_model_read(model, tensor, 0, gguf_tensor_rows(tensor), stored, err)) return false;
    if (stored != memory)
        quant_decode(tensor->dtype, stored, (void *)memory, (size_t)gguf_tensor_values(tensor));
    return true;
}

static void attach(run_weights *weights, const gguf_tensor *tensor, const void *data) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    weights->bytes += gguf_tensor_bytes(tensor);
    /* Some vectors are stored in several rows. */
    size_t rows = gguf_role_is_vector(slot.role) ? 1 : (size_t)gguf_tensor_rows(tensor);
    if (gguf_role_form(slot.role) == GGUF_FORM_PATCH) rows = (size_t)tensor->shape[3];
    if (slot.is_bias) {
        weights->bias[slot.role] = data;
        weights->bias_floats[slot.role] = (size_t)gguf_tensor_values(tensor);
    } else {
        weights->weight[slot.role] = (quant_matrix){ is_multiplied(tensor) ? tensor->dtype : GGUF_F32, data,
                                                     rows, (size_t)gguf_tensor_values(tensor) / rows };
    }
}

void run_experts_weights(const gguf_hparams *hp, const run_weights *layer, gguf_range experts,
                         run_weights *out) {
    out->bytes = 0;
    for (gguf_role role = GGUF_ROLE_FFN_GATE_EXPERTS; role <= GGUF_ROLE_FFN_DOWN_EXPERTS; role++) {
        quant_matrix w = layer->weight[role];
        w.rows /= hp->experts;
        if (w.data) w.data = (const char *)w.data + experts.first * run_matrix_bytes(&w);
        out->bias[role] = layer->bias[role] ? layer->bias[role] + experts.first * w.rows : NULL;
        out->bias_floats[role] = w.rows *= experts.count;
        out->weight[role] = w;
        out->bytes += run_matrix_bytes(&w);
    }
}

size_t run_carried_before(const gguf_hparams *hp, uint32_t layer) {
    size_t floats = (size_t)hp->layer_input * hp->layers;
    for (const gguf_layer *l = hp->layer; l < hp->layer + layer; l++)
        if (l->borrowers) floats += 2 * (size_t)l->kv_heads * l->head_size;
    return floats;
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

void run_model_read_ahead(const run_model *model, int layer) {
    int cursor = 0;
    for (const gguf_tensor *tensor; (tensor = next_in_layer(model, layer, &cursor));)
        gguf_source_read_ahead(model->source, tensor);
}

enum { PAGES_BYTES = 2 << 20 }; /* What one page table maps. */

static void load_pages(void *context, size_t task, unsigned worker) {
    const gguf_str *mapped = context;
    size_t at = task * PAGES_BYTES;
    (void)worker;
    gguf_platform_load_pages(mapped->data + at, GGUF_MIN(mapped->size - at, PAGES_BYTES));
}

static const void *hold(run_model *model, const gguf_tensor *tensor, gguf_error *err) {
    const void *mapped = is_multiplied(tensor) ? gguf_source_borrow(model->source, tensor) : NULL;
    if (mapped) {
        gguf_str bytes = { mapped, (size_t)gguf_tensor_bytes(tensor) };
        gguf_pool_run(model->env->pool, gguf_div_up(bytes.size, PAGES_BYTES), load_pages, &bytes);
        return mapped;
    }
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
    if (model->hp.only_embeds) return true;
    model->resident_head = hold(model, model->head, err);
    return model->resident_head != NULL;
}

uint64_t run_model_held_bytes(const run_model *model) {
    return model->hp.layers * model->layer_bytes + (model->hp.only_embeds ? 0 : loaded_bytes(model->head));
}

/* It is read a row or a part at a time. */
static bool is_table(gguf_role role) {
    return role == GGUF_ROLE_TOKEN_EMBD || role == GGUF_ROLE_POSITION_EMBD || role == GGUF_ROLE_TOKEN_TYPES ||
           role == GGUF_ROLE_LAYER_INPUTS_EMBD || role == GGUF_ROLE_OUTPUT;
}

static bool hold_outer(run_model *model, const gguf_tensor *tensor, gguf_error *err) {
    const void *data = hold(model, tensor, err);
    attach(&model->outer, tensor, data);
    return data &&
           (quant_is_finite(is_multiplied(tensor) ? tensor->dtype : GGUF_F32, data,
                            (size_t)gguf_tensor_values(tensor)) ||
            gguf_fail(err, GGUF_ERR_FORMAT,
                      "it holds NaN or infinity; the weights are damaged, so download or export them again"));
}

static bool index_tensors(run_model *model, gguf_error *err) {
    uint64_t layer_bytes[GGUF_MAX_LAYERS] = { 0 };
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        gguf_slot slot = gguf_slot_of(tensor->name);
        if (gguf_is_of_audio(tensor->name)) continue;
        if (!quant_can_decode(tensor->dtype)) {
            gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                           "its type %s cannot be run; use the model in another type",
                           gguf_dtype_name(tensor->dtype));
            return gguf_fail_in_tensor(err, tensor->name);
        }
        if (slot.layer != GGUF_NO_LAYER) {
            layer_bytes[slot.layer] += loaded_bytes(tensor);
            model->layer_bytes = GGUF_MAX(model->layer_bytes, layer_bytes[slot.layer]);
        } else if (!is_table(slot.role) && !hold_outer(model, tensor, err)) {
            return gguf_fail_in_tensor(err, tensor->name);
        }
    }
    model->embedding = gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    model->head = gguf_slot_tensor(model->source, (gguf_slot){ .role = GGUF_ROLE_OUTPUT });
    if (!model->head) model->head = model->embedding;
    model->carried = run_carried_before(&model->hp, model->hp.layers);
    return true;
}

static void follow_checkpoint(gguf_hparams *hp, const gguf_source *source) {
    const gguf_unwritten *unwritten = &source->unwritten;
    if (unwritten->attention_scale > 0) hp->attention_scale = unwritten->attention_scale;
    hp->routing.ranks_by_best = unwritten->ranks_groups_by_best;
    if (!unwritten->window) return;
    for (uint32_t i = 0; i < hp->layers; i++)
        hp->layer[i].window = unwritten->has_window[i] ? unwritten->window : 0;
    hp->context = unwritten->context;
    int64_t longest = gguf_keys_int(&source->keys, GGUF_KEY_LONGEST_TEXT, hp->context);
    hp->longest_text = (uint32_t)GGUF_MIN(longest, hp->context);
}

run_model *run_model_open(gguf_source *source, const gguf_env *env, gguf_error *err) {
    run_model *model = gguf_alloc(1, sizeof *model, err);
    if (!model) return NULL;
    model->source = source;
    model->env = env;
    if (gguf_hparams_read(source, &model->hp, err) &&
        gguf_hparams_check_tensors(&model->hp, source, NULL, NULL, err) && index_tensors(model, err)) {
        follow_checkpoint(&model->hp, source);
        return model;
    }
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

bool run_model_check_head(const run_model *model, gguf_error *err) {
    if (!model->hp.only_embeds) return true;
    if (!gguf_check_not_projector(&model->source->keys, err))
        return gguf_fail_in_file(err, model->source->path);
    if (gguf_is_reranker(&model->hp))
        gguf_error_set(
            err, GGUF_ERR_ARGUMENT,
            "it is a reranker, and predicts no tokens; score documents with gguf-run --rerank QUERY");
    else
        gguf_error_set(err, GGUF_ERR_ARGUMENT,
                       "this %s model %s, and predicts no tokens; get its embeddings with gguf-run --embed",
                       model->hp.arch->name, model->hp.arch->is_encoder ? "is an encoder" : "has no head");
    return gguf_fail_in_file(err, model->source->path);
}

bool run_model_check_tokens(const run_model *model, const int32_t *tokens, size_t count, gguf_error *err) {
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= model->hp.vocabulary && !run_tile_of(model->images, tokens[i]))
            return gguf_fail(err, GGUF_ERR_ARGUMENT, "there is no token %" PRId32 ": ids go up to %" PRIu32,
                             tokens[i], model->hp.vocabulary - 1);
    return true;
}

void run_model_close(run_model *model) {
    if (model) gguf_arena_free(&model->memory);
    free(model);
}
