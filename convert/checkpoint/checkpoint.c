#include "convert/checkpoint/checkpoint.h"

#include "convert/checkpoint/weights.h"
#include "convert/hf/embedder.h"
#include "convert/hf/general.h"
#include "convert/hf/layer_kinds.h"
#include "convert/hf/rope.h"
#include "convert/hf/size_label.h"
#include "convert/hf/tensor_map.h"
#include "convert/hf/tokenizer/import.h"
#include "convert/hf/unwritten.h"
#include "convert/hf/weight_files.h"
#include "convert/outtype.h"

typedef struct {
    gguf_source source;
    hf_store *store;
    hf_map map; /* The tensors that follow its views are RoPE's. */
    hf_transposer *transposer;
    hf_rope rope;
} checkpoint;

static bool read_rows(const gguf_source *source, size_t index, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const checkpoint *self = (const checkpoint *)source;
    const gguf_tensor *tensor = &source->tensors[index];
    if (index < self->map.count)
        return hf_view_read(&self->map.views[index], tensor, self->store, self->transposer, first_row,
                            (size_t)rows, out, err);
    memcpy(out, self->rope.divisors[gguf_slot_of(tensor->name).role], (size_t)gguf_tensor_bytes(tensor));
    return true;
}

static void release(gguf_source *source) {
    checkpoint *self = (checkpoint *)source;
    hf_transposer_destroy(self->transposer);
    hf_map_free(&self->map);
    gguf_arena_free(&self->rope.memory);
    hf_store_close(self->store);
}

static bool import_keys(checkpoint *self, const hf_checkpoint_request *request, hf_config *config,
                        const cJSON *generation, gguf_env *env, gguf_error *err) {
    gguf_keys *keys = &self->source.keys;
    gguf_keys_set_text(keys, "general.architecture", config->arch->name);
    gguf_keys_set_text(keys, "general.type", "model");
    config->draft_layers = hf_count_draft_layers(&self->map, config);
    hf_general_import_sampling(generation, keys, env);
    gguf_keys_set_text(keys, "general.name", ""); /* It has its place here, but depends on the tokenizer. */
    bool is_reranker =
        hf_names_reranker(gguf_str_of(request->name)) ||
        hf_names_reranker(gguf_str_of(gguf_base_name(json_text(config->json, "_name_or_path", ""))));
    if (!hf_general_import_card(request->folder, keys, &is_reranker, env, err) ||
        !hf_config_import(config, keys, err) || !hf_layer_kinds_import(config, keys, env, err) ||
        !hf_rope_import(config, keys, &self->rope, env, err) ||
        !hf_unwritten_import(config, &self->source, env, err))
        return false;
    uint32_t vocabulary = hf_imported_count(keys, "vocab_size");
    bool suits_phi3_rule = false;
    hf_tokenizer_request tokenizer = { hf_tokenizer_folder(request, env),
                                       config->json,
                                       generation,
                                       vocabulary,
                                       request->pre_tokenizer,
                                       &suits_phi3_rule };
    return hf_check_embedding(&self->map, config, vocabulary, err) &&
           hf_tokenizer_import(&tokenizer, keys, env, err) &&
           hf_embedder_import(config, request->folder, is_reranker, keys, env, err) &&
           hf_general_set_name(request->name, suits_phi3_rule, keys, env, err) && gguf_keys_finish(keys, err);
}

static bool import_tensors(checkpoint *self, const hf_config *config, const gguf_env *env, gguf_error *err) {
    gguf_source *source = &self->source;
    gguf_hparams hp;
    if (!hf_config_hparams(config, source, &hp, err) ||
        !hf_map_tensors(&self->map, config, &hp, source, env, err))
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

static bool import(checkpoint *self, const hf_checkpoint_request *request, gguf_env *env, gguf_error *err) {
    gguf_source *source = &self->source;
    hf_config config = { 0 };
    cJSON *generation = NULL;
    bool known = hf_weight_files_check(request->folder, env, err) &&
                 hf_config_open(&config, request->folder, env, err);
    self->store = known ? hf_weights_open_checked(request, &config, &source->keys, env, err) : NULL;
    bool ok = self->store && hf_map_open(&self->map, config.arch, self->store, err) &&
              json_read_optional(request->folder, "generation_config.json", &generation, env, err) &&
              import_keys(self, request, &config, generation, env, err) &&
              import_tensors(self, &config, env, err);
    cJSON_Delete(generation);
    hf_config_close(&config);
    if (ok) hf_label_size(source);
    if (ok) outtype_label(&source->keys, source->tensors, source->tensor_count);
    return ok && gguf_keys_finish(&source->keys, err);
}

gguf_source *hf_checkpoint_open(const hf_checkpoint_request *request, gguf_env *env, gguf_error *err) {
    static const gguf_source_ops ops = { .read = read_rows, .release = release };
    checkpoint *self = gguf_source_create(sizeof *self, &ops, request->path, err);
    if (!self) return NULL;
    if (import(self, request, env, err)) return &self->source;
    gguf_error_set_file(err, request->path);
    gguf_source_close(&self->source);
    return NULL;
}
