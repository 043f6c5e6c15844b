#include "convert/lora/mlx.h"

#include <math.h>

#include "convert/hf/weight_files.h"
#include "convert/store/overlay.h"
#include "convert/store/safetensors.h"
#include "convert/store/transposer.h"
#include "quant/kernels/values.h"

#define FUSE_INSTEAD "merge it with mlx_lm.fuse --dequantize, and convert the result"

bool lora_is_mlx(const cJSON *config) {
    return !json_member(config, "peft_type") &&
           (json_member(config, "lora_parameters") || json_member(config, "fine_tune_type"));
}

static bool refuse(const lora_adapter *adapter, const char *name, const cJSON *item, const char *problem,
                   gguf_error *err) {
    gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "it is %s, but an adapter from MLX %s", json_show(item).text,
                   problem);
    gguf_error_set_key(err, name);
    return gguf_fail_in_file(err, adapter->config_path);
}

/* A tied head calls the adapted embedding in MLX, so it changes with it. */
static bool translate_config(lora_adapter *adapter, gguf_error *err) {
    static const char kind_name[] = "fine_tune_type";
    const cJSON *config = adapter->config, *parameters = json_member(config, "lora_parameters");
    const cJSON *rank = json_member(parameters, "rank"), *scale = json_member(parameters, "scale");
    const char *kind =
        json_text(config, kind_name, cJSON_IsTrue(json_member(config, "use_dora")) ? "dora" : "lora");
    int64_t r;
    if (strcmp(kind, "lora") != 0 && strcmp(kind, "dora") != 0)
        return refuse(adapter, kind_name, json_member(config, kind_name),
                      "must be lora or dora; " FUSE_INSTEAD, err);
    if (!json_integer(rank, &r) || r < 1)
        return refuse(adapter, "lora_parameters.rank", rank, "needs a whole number above 0; correct it", err);
    double alpha = cJSON_GetNumberValue(scale) * (double)r;
    if (!isfinite((float)alpha))
        return refuse(adapter, "lora_parameters.scale", scale, "needs a finite number; correct it", err);
    char *text = gguf_format(
        err, "{\"r\": %.0f, \"lora_alpha\": %.17g, \"use_dora\": %s, \"ensure_weight_tying\": true}",
        (double)r, alpha, strcmp(kind, "dora") == 0 ? "true" : "false");
    cJSON_Delete(adapter->config);
    adapter->config = text ? json_parse(gguf_str_of(text), adapter->config_path, err) : NULL;
    free(text);
    return adapter->config != NULL;
}

typedef struct {
    hf_overlay overlay;
    hf_transposer *transposer;
} factor_overlay;

typedef struct {
    hf_formula formula;
    const factor_overlay *overlay;
    const hf_tensor *stored;
} factor;

static bool transpose_rows(const hf_formula *formula, uint64_t first_row, size_t rows, void *out,
                           gguf_error *err) {
    const factor *f = (const factor *)formula;
    size_t count = rows * (size_t)f->stored->shape[0];
    void *narrow = gguf_alloc_aligned(count, (size_t)hf_tensor_bytes(f->stored, 1), err);
    bool ok = narrow && hf_transposer_read(f->overlay->transposer, f->overlay->overlay.below, f->stored,
                                           first_row, rows, narrow, err);
    if (ok) quant_decode(f->stored->dtype, narrow, out, count);
    free(narrow);
    return ok;
}

static bool add_factor(factor_overlay *self, const hf_tensor *stored, gguf_error *err) {
    factor *f = gguf_arena_alloc(&self->overlay.store.arena, 1, sizeof *f, err);
    if (!f) return false;
    *f = (factor){ { transpose_rows }, self, hf_overlay_take(&self->overlay, stored) };
    hf_tensor transposed = *stored;
    transposed.shape[0] = stored->shape[1];
    transposed.shape[1] = stored->shape[0];
    return hf_overlay_add(&self->overlay, transposed, GGUF_F32, &f->formula, err);
}

static bool is_factor(const hf_tensor *tensor) {
    return gguf_ends_with(tensor->name, ".lora_a") || gguf_ends_with(tensor->name, ".lora_b");
}

/* MLX lays out experts and whole tensors in ways of its own, and DoRA scales an embedding's rows there. */
static bool can_merge(const gguf_arch *arch, const hf_tensor *tensor) {
    if (is_factor(tensor)) return tensor->rank == 2;
    return gguf_ends_with(tensor->name, ".m") &&
           strcmp(hf_bare_name(arch, hf_renamed(tensor->name, ".m", ".weight").text).text,
                  hf_outer_name(arch, GGUF_ROLE_TOKEN_EMBD).text) != 0;
}

static bool add_factors(factor_overlay *self, const gguf_arch *arch, gguf_error *err) {
    const hf_store *below = self->overlay.below;
    size_t widest = 1;
    for (const hf_tensor *tensor = below->tensors; tensor < below->tensors + below->count; tensor++) {
        if (!can_merge(arch, tensor)) {
            gguf_error_set(
                err, GGUF_ERR_UNSUPPORTED,
                "of an adapter from MLX, only the factors of single matrices and DoRA on linear layers "
                "can be read; " FUSE_INSTEAD);
            return hf_fail_in_tensor(err, tensor);
        }
        if (!is_factor(tensor) || !tensor->is_readable || !hf_tensor_values(tensor)) continue;
        if (!add_factor(self, tensor, err)) return false;
        widest = GGUF_MAX(widest, (size_t)hf_tensor_bytes(tensor, tensor->shape[0]));
    }
    return (self->transposer = hf_transposer_create(widest, err)) && hf_overlay_finish(&self->overlay, err);
}

static void release(hf_overlay *overlay) { hf_transposer_destroy(((factor_overlay *)overlay)->transposer); }

bool lora_open_mlx(lora_adapter *adapter, const gguf_arch *arch, gguf_env *env, gguf_error *err) {
    /* The pattern leaves out the numbered copies that training saves on its way. */
    static const hf_weight_format formats[] = {
        { "adapters.safetensors", NULL, "adapters*.safetensors", safetensors_create, safetensors_add_file },
        { 0 },
    };
    hf_store *stored =
        translate_config(adapter, err) ? hf_weight_files_open(adapter->folder, formats, env, err) : NULL;
    factor_overlay *overlay = stored ? hf_overlay_create(sizeof *overlay, stored, release, err) : NULL;
    if (overlay) adapter->store = &overlay->overlay.store;
    return overlay && add_factors(overlay, arch, err);
}
