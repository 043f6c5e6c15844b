#include "convert/checkpoint/text_model.h"

#include "convert/checkpoint/repack.h"
#include "convert/checkpoint/weights.h"
#include "convert/folder.h"
#include "convert/hf/dense_modules.h"
#include "convert/hf/embedder.h"
#include "convert/hf/general.h"
#include "convert/hf/layer_kinds.h"
#include "convert/hf/reranker.h"
#include "convert/hf/rope.h"
#include "convert/hf/tensor_map.h"
#include "convert/hf/tokenizer/import.h"
#include "convert/hf/unwritten.h"
#include "convert/naming.h"
#include "convert/outtype.h"
#include "convert/quantized/nvfp4.h"
#include "libgguf/arch/factors.h"
#include "libgguf/support/show.h"

typedef struct {
    gguf_source source;
    hf_checkpoint *checkpoint;
    hf_map map; /* The tensors that follow its views are the Dense modules', factors, and RoPE's. */
    hf_transposer *transposer;
    hf_dense_modules dense;
    hf_rope rope;
} text_model;

static bool read_rows(const gguf_source *source, size_t index, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const text_model *self = (const text_model *)source;
    const gguf_tensor *tensor = &source->tensors[index];
    if (index < self->map.count)
        return hf_view_read(&self->map.views[index], tensor,
                            tensor->dtype == GGUF_NVFP4 ? &hf_nvfp4_store : self->checkpoint->store,
                            self->transposer, first_row, (size_t)rows, out, err);
    const gguf_tensor *scaled = gguf_scaled_matrix(source, tensor);
    if (scaled) return hf_read_factor(&self->map.views[scaled - source->tensors], out, err);
    gguf_role role = gguf_slot_of(tensor->name).role;
    if (gguf_role_follows_pooling(role))
        return hf_dense_modules_read(&self->dense, role, first_row, (size_t)rows, out, err);
    memcpy(out, self->rope.divisors[role], (size_t)gguf_tensor_bytes(tensor));
    return true;
}

static void read_ahead(const gguf_source *source, size_t index) {
    const text_model *self = (const text_model *)source;
    if (index < self->map.count) hf_view_read_ahead(&self->map.views[index], self->checkpoint->store);
}

static void release(gguf_source *source) {
    text_model *self = (text_model *)source;
    hf_transposer_destroy(self->transposer);
    hf_map_free(&self->map);
    hf_dense_modules_close(&self->dense);
    gguf_arena_free(&self->rope.memory);
    hf_checkpoint_close(self->checkpoint);
}

static bool import_tokenizer(text_model *self, const cJSON *generation, bool *suits_phi3_rule, gguf_env *env,
                             gguf_error *err) {
    static const char types_key[] = "tokenizer.ggml.token_type";
    hf_checkpoint *checkpoint = self->checkpoint;
    gguf_keys *keys = &self->source.keys;
    uint32_t vocabulary = hf_imported_count(keys, "vocab_size");
    hf_tokenizer_request request = { hf_tokenizer_folder(checkpoint->request, env),
                                     checkpoint->config.json,
                                     generation,
                                     vocabulary,
                                     checkpoint->request->pre_tokenizer,
                                     suits_phi3_rule,
                                     .embeds = checkpoint->config.arch->is_encoder ||
                                               hf_folder_has(checkpoint->request->folder, "modules.json"),
                                     .scores = checkpoint->config.has_scoring_head };
    if (!hf_check_embedding(&self->map, &checkpoint->config, vocabulary, err) ||
        !hf_tokenizer_import(&request, keys, env, err))
        return false;
    const gguf_value *types = gguf_keys_find(keys, types_key);
    if (types) gguf_keys_set(&checkpoint->token_types, types_key, *types);
    return gguf_keys_finish(&checkpoint->token_types, err);
}

static bool import_keys(text_model *self, const cJSON *generation, gguf_env *env, gguf_error *err) {
    const hf_checkpoint_request *request = self->checkpoint->request;
    hf_config *config = &self->checkpoint->config;
    gguf_keys *keys = &self->source.keys;
    gguf_keys_set_text(keys, "general.architecture", config->arch->name);
    gguf_keys_set_text(keys, "general.type", "model");
    config->draft_layers = hf_count_draft_layers(&self->map, config);
    hf_general_import_sampling(generation, keys, env);
    gguf_keys_set_text(keys, "general.name", ""); /* It has its place here, but depends on the tokenizer. */
    bool is_reranker =
        hf_names_reranker(gguf_str_of(request->name)) ||
        hf_names_reranker(gguf_str_of(gguf_base_name(json_text(config->json, "_name_or_path", ""))));
    bool suits_phi3_rule = false;
    return hf_general_import_card(request->folder, keys, &is_reranker, env, err) &&
           hf_config_import(config, keys, err) && hf_layer_kinds_import(config, keys, env, err) &&
           hf_rope_import(config, keys, &self->rope, env, err) &&
           hf_unwritten_import(config, &self->source, env, err) &&
           import_tokenizer(self, generation, &suits_phi3_rule, env, err) &&
           hf_reranker_import(config, request->folder, request->name, keys, env, err) &&
           hf_embedder_import(config, request->folder, is_reranker, keys, env, err) &&
           hf_general_set_name(request->name, suits_phi3_rule, keys, env, err) && gguf_keys_finish(keys, err);
}

static bool import_tensors(text_model *self, gguf_env *env, gguf_error *err) {
    const hf_config *config = &self->checkpoint->config;
    gguf_source *source = &self->source;
    gguf_hparams hp;
    if (!hf_config_hparams(config, source, &hp, err) ||
        !hf_map_tensors(&self->map, config, &hp, source, env, err) ||
        !hf_dense_modules_open(&self->dense, config, &hp, source, env, err))
        return false;
    if (self->checkpoint->request->keeps_factors && !hf_repack_nvfp4(&self->map, source, env, err))
        return false;

    size_t widest = 0;
    for (size_t i = 0; i < self->map.count; i++)
        if (self->map.views[i].layout.is_transposed)
            widest = GGUF_MAX(widest, (size_t)gguf_tensor_row_bytes(&source->tensors[i]));
    if (widest && !(self->transposer = hf_transposer_create(widest, err))) return false;

    for (gguf_slot slot = { 0 }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        if (!self->rope.divisors[slot.role]) continue;
        gguf_slot_text name = gguf_slot_name(slot);
        gguf_tensor divisors = gguf_hparams_shape(&hp, slot);
        divisors.name = name.text;
        if (!gguf_source_add_tensor(source, divisors, err)) return false;
    }
    return true;
}

static bool note_other_components(const hf_checkpoint *checkpoint, const gguf_env *env, gguf_error *err) {
    gguf_buffer list = { 0 };
    for (hf_component other = 0; other < HF_COMPONENT_COUNT; other++)
        if (checkpoint->parameters[other] && !hf_is_in_text_model(checkpoint->config.arch, other) &&
            !(other == HF_VISION && checkpoint->keeps_vision))
            gguf_buffer_printf(&list, "%s%s (%s parameters)", list.size ? ", " : "", hf_component_name(other),
                               show_count(checkpoint->parameters[other]).text);
    bool ok = gguf_buffer_finish(&list, err);
    if (ok && list.size)
        gguf_note(env, "only the %s converted; left out: %s",
                  checkpoint->keeps_vision              ? "text model and the projector are"
                  : checkpoint->config.arch->is_encoder ? "encoder is"
                                                        : "text model is",
                  list.data);
    gguf_buffer_free(&list);
    return ok;
}

static bool import(text_model *self, gguf_env *env, gguf_error *err) {
    const hf_checkpoint *checkpoint = self->checkpoint;
    gguf_source *source = &self->source;
    cJSON *generation = NULL;
    bool ok =
        hf_map_open(&self->map, checkpoint->config.arch, checkpoint->store, err) &&
        json_read_optional(checkpoint->request->folder, "generation_config.json", &generation, env, err) &&
        import_keys(self, generation, env, err) && import_tensors(self, env, err);
    cJSON_Delete(generation);
    const char *base = hf_general_base_name(&source->keys, checkpoint->config.json);
    if (!ok || !naming_set(&source->keys, source, checkpoint->request->name, base, err)) return false;
    outtype_label(&source->keys, source->tensors, source->tensor_count);
    return gguf_keys_finish(&source->keys, err) && note_other_components(checkpoint, env, err);
}

gguf_source *hf_text_model_open(hf_checkpoint *checkpoint, gguf_env *env, gguf_error *err) {
    static const gguf_source_ops ops = { .read = read_rows, .release = release, .read_ahead = read_ahead };
    text_model *self = gguf_source_create(sizeof *self, &ops, checkpoint->request->path, err);
    if (!self) return NULL;
    self->checkpoint = hf_checkpoint_retain(checkpoint);
    if (import(self, env, err)) return &self->source;
    gguf_source_close(&self->source);
    return NULL;
}
