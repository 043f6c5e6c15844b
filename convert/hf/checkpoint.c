#include "convert/hf/checkpoint.h"

#include "convert/hf/general.h"
#include "convert/hf/rope.h"
#include "convert/hf/tensor_map.h"
#include "convert/hf/tokenizer.h"
#include "convert/hf/weight_files.h"
#include "convert/outtype.h"
#include "convert/quantized/quantized.h"
#include "quant/quant.h"

typedef struct {
    gguf_source source;
    hf_store *store;
    hf_view *views; /* For the first `view_count` tensors. If one more follows, it is rope_freqs. */
    size_t view_count;
    hf_band_cache *bands;
    hf_rope rope;
} checkpoint;

static bool read_rows(const gguf_source *source, size_t index, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const checkpoint *self = (const checkpoint *)source;
    const gguf_tensor *tensor = &source->tensors[index];
    size_t values = (size_t)(rows * tensor->shape[0]);
    if (index == self->view_count) {
        hf_rope_divisors(&self->rope, values, out);
        return true;
    }
    const hf_view *view = &self->views[index];
    gguf_dtype stored = view->tensor->dtype;
    if (stored == tensor->dtype)
        return hf_view_read(view, self->store, self->bands, (size_t)first_row, (size_t)rows, out, err);
    void *narrow = gguf_alloc_aligned(values, (size_t)gguf_dtype_bytes(stored, 1), err);
    bool ok =
        narrow && hf_view_read(view, self->store, self->bands, (size_t)first_row, (size_t)rows, narrow, err);
    if (ok) quant_decode(stored, narrow, out, values);
    free(narrow);
    return ok;
}

static void release(gguf_source *source) {
    checkpoint *self = (checkpoint *)source;
    hf_band_cache_destroy(self->bands);
    free(self->views);
    hf_store_close(self->store);
}

static bool import_keys(checkpoint *self, const hf_checkpoint_request *request, const hf_config *config,
                        const cJSON *generation, gguf_env *env, gguf_error *err) {
    gguf_keys *keys = &self->source.keys;
    gguf_keys_set_text(keys, "general.architecture", config->arch->name);
    gguf_keys_set_text(keys, "general.type", "model");
    hf_general_import_sampling(generation, keys, env);
    if (!hf_general_set_name(request->name, keys, env, err) ||
        !hf_general_import_card(request->folder, keys, env, err) ||
        !hf_config_import(config, keys, env, err) || !hf_rope_import(config, keys, &self->rope, err))
        return false;
    uint32_t vocabulary = (uint32_t)gguf_keys_int(keys, gguf_arch_key(keys, "vocab_size").text, 0);
    hf_tokenizer_request tokenizer = { request->folder, config->json, generation, vocabulary,
                                       request->pre_tokenizer };
    return hf_check_embedding(config, self->store, vocabulary, err) &&
           hf_tokenizer_import(&tokenizer, keys, env, err) && gguf_keys_finish(keys, err);
}

static bool import_tensors(checkpoint *self, const hf_config *config, const gguf_env *env, gguf_error *err) {
    gguf_source *source = &self->source;
    gguf_hparams hp;
    if (!hf_config_hparams(config, source, &hp, err)) return false;
    self->views = hf_map_tensors(config, &hp, self->store, source, env, err);
    if (!self->views) return false;
    self->view_count = source->tensor_count;

    size_t widest_transposed = 0;
    for (size_t i = 0; i < self->view_count; i++)
        if (self->views[i].layout == GGUF_LAYOUT_TRANSPOSE)
            widest_transposed =
                GGUF_MAX(widest_transposed, (size_t)gguf_tensor_row_bytes(&source->tensors[i]));
    if (widest_transposed) self->bands = hf_band_cache_create(widest_transposed, err);
    if (widest_transposed && !self->bands) return false;

    if (!self->rope.needs_divisors) return true;
    gguf_slot slot = { .role = GGUF_ROLE_ROPE_FREQS };
    gguf_slot_text name = gguf_slot_name(slot);
    gguf_tensor divisors = gguf_hparams_shape(&hp, slot);
    divisors.name = name.text;
    return gguf_source_add_tensor(source, divisors, err);
}

/* The stored tensors, as plain weights. */
static hf_store *open_weights(const hf_checkpoint_request *request, const hf_config *config, gguf_env *env,
                              gguf_error *err) {
    hf_quantization quantization;
    hf_store *store = NULL;
    if (hf_quantization_open(&quantization, request->folder, config->json, config->path, env, err))
        store = hf_weight_files_open(request->folder, hf_model_formats, env, err);
    if (store) store = hf_dequantize(store, &quantization, request->unrounded, env, err);
    hf_quantization_close(&quantization);
    return store;
}

static bool import(checkpoint *self, const hf_checkpoint_request *request, gguf_env *env, gguf_error *err) {
    gguf_source *source = &self->source;
    hf_config config = { 0 };
    cJSON *generation = NULL;
    bool known =
        hf_weight_files_check(request->folder, err) && hf_config_open(&config, request->folder, env, err);
    self->store = known ? open_weights(request, &config, env, err) : NULL;
    bool ok =
        self->store && json_read_optional(request->folder, "generation_config.json", &generation, env, err) &&
        import_keys(self, request, &config, generation, env, err) && import_tensors(self, &config, env, err);
    cJSON_Delete(generation);
    hf_config_close(&config);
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
