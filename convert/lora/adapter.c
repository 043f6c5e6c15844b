#include "convert/lora/adapter.h"

#include <sys/stat.h>

#include "convert/folder.h"
#include "convert/hf/weight_files.h"

#define PREFIX "base_model.model."

typedef struct {
    const char *ending, *target_ending; /* After the module's name. */
    lora_part part;
    bool is_embedding, is_copy;
} spelling;

/* The first that fits counts. Any other tensor replaces the one of its own name. */
static const spelling spellings[] = {
    { ".lora_A.weight", ".weight", LORA_A },
    { ".lora_B.weight", ".weight", LORA_B },
    { ".lora_B.bias", ".bias", LORA_BIAS },
    { ".lora_embedding_A", ".weight", LORA_A, .is_embedding = true },
    { ".lora_embedding_B", ".weight", LORA_B, .is_embedding = true },
    { ".lora_magnitude_vector", ".weight", LORA_MAGNITUDE },
    { ".lora_magnitude_vector.weight", ".weight", LORA_MAGNITUDE },
    { ".token_adapter.trainable_tokens_delta", ".weight", LORA_TOKEN_ROWS },
    { ".token_adapter.base_layer.weight", ".weight", LORA_REPLACEMENT, .is_copy = true },
    { ".base_layer.weight", ".weight", LORA_REPLACEMENT, .is_copy = true },
    { ".base_layer.bias", ".bias", LORA_REPLACEMENT },
    { ".modules_to_save.weight", ".weight", LORA_REPLACEMENT },
    { "", "", LORA_REPLACEMENT },
};

const lora_change *lora_find(const lora_adapter *adapter, const char *bare) {
    uint32_t number = gguf_strmap_find(&adapter->targets.numbers, gguf_str_of(bare));
    return number == GGUF_STRMAP_NONE ? NULL : &adapter->changes[number];
}

const hf_tensor *lora_any_part(const lora_change *change) {
    lora_part part = LORA_PARTS - 1;
    while (part && !change->parts[part]) part--;
    return change->parts[part];
}

static lora_change *change_for(lora_adapter *self, const char *target, const char *module, gguf_error *err) {
    const lora_change *known = lora_find(self, target);
    if (known) return &self->changes[known - self->changes];
    lora_change *changes = gguf_grow(self->changes, &self->capacity, self->count + 1, sizeof *changes, err);
    if (!changes) return NULL;
    self->changes = changes;
    gguf_arena *arena = &self->targets.memory;
    lora_change change = { gguf_arena_copy(arena, target, strlen(target), err),
                           gguf_arena_copy(arena, module, strlen(module), err) };
    if (!change.target || !change.module || !hf_bare_index_add(&self->targets, target, self->count, err))
        return NULL;
    changes[self->count] = change;
    return &changes[self->count++];
}

/* Each stack of experts is adapted by a wrapper around their module. With two, that of gate_up_proj is the
 * inner. */
static hf_new_name stack_of(const lora_adapter *self, const hf_tensor *tensor, const char *module,
                            const char *ending) {
    if (gguf_ends_with(module, ".experts.base_layer"))
        return hf_renamed(module, "base_layer", "gate_up_proj");
    if (!gguf_ends_with(module, ".experts")) return (hf_new_name){ "" };
    hf_new_name down = hf_renamed(module, "", ".down_proj");
    bool is_outer = hf_store_find(self->store,
                                  hf_renamed(tensor->name, ending, ".base_layer.lora_A.weight").text) != NULL;
    return is_outer || lora_targets_parameter(self, down.text) ? down
                                                               : hf_renamed(module, "", ".gate_up_proj");
}

static bool add_tensor(lora_adapter *self, const gguf_arch *arch, const hf_tensor *tensor, size_t *left_out,
                       gguf_error *err) {
    const char *name = tensor->name + (gguf_starts_with(tensor->name, PREFIX) ? strlen(PREFIX) : 0);
    if (strstr(name, ".original_module.")) return true; /* The base's own, beside the trained copy. */
    const spelling *s = spellings;
    while (!gguf_ends_with(name, s->ending)) s++;
    hf_new_name module = hf_renamed(name, s->ending, ""),
                whole = hf_renamed(name, s->ending, s->target_ending);
    hf_new_name stack =
        stack_of(self, tensor, s->part == LORA_A || s->part == LORA_B ? module.text : "", s->ending);
    if (stack.text[0]) whole = stack;
    if (stack.text[0] || lora_targets_parameter(self, whole.text)) module = whole;
    hf_new_name target = hf_bare_name(arch, whole.text);
    if (hf_is_other_part(arch, target.text)) {
        ++*left_out;
        return true;
    }
    if (!*s->ending && strstr(name, ".lora_"))
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "plain LoRA and DoRA have no such tensor; " LORA_MERGE_ELSEWHERE);
    if (!tensor->is_readable)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "its type is %s; save the adapter in F32, F16 or BF16",
                         tensor->type_name);
    lora_change *change = change_for(self, target.text, module.text, err);
    if (!change) return false;
    /* A module that was trained whole may be saved under both of its names. */
    if (change->parts[s->part] && s->part != LORA_REPLACEMENT)
        return gguf_fail(err, GGUF_ERR_FORMAT, "%s means the same; save the adapter again",
                         change->parts[s->part]->name);
    if (s->part == LORA_REPLACEMENT) change->is_copy = s->is_copy;
    change->parts[s->part] = tensor;
    change->is_stacked |= stack.text[0] != '\0';
    change->is_transposed |= s->is_embedding || hf_is_stored_transposed(arch, target.text);
    return true;
}

static bool check_complete(const lora_adapter *self, const lora_change *change, gguf_error *err) {
    const hf_tensor *const *parts = change->parts;
    bool uses_dora = cJSON_IsTrue(json_member(self->config, "use_dora"));
    if (!parts[LORA_A] != !parts[LORA_B])
        gguf_error_set(err, GGUF_ERR_FORMAT, "only one of its two factors was saved; save the adapter again");
    else if (!parts[LORA_MAGNITUDE] == (uses_dora && parts[LORA_A]))
        gguf_error_set(
            err, GGUF_ERR_FORMAT,
            "a magnitude must come with the factors if use_dora is true, and only then; check that "
            "%s belongs to these weights",
            LORA_CONFIG);
    else
        return true;
    return hf_fail_in_tensor(err, lora_any_part(change));
}

static bool read_changes(lora_adapter *self, const gguf_arch *arch, const gguf_env *env, gguf_error *err) {
    size_t left_out = 0;
    for (size_t i = 0; i < self->store->count; i++)
        if (!add_tensor(self, arch, &self->store->tensors[i], &left_out, err))
            return hf_fail_in_tensor(err, &self->store->tensors[i]);
    for (size_t i = 0; i < self->count; i++)
        if (!check_complete(self, &self->changes[i], err)) return false;
    if (left_out)
        gguf_note(env, "%s: %zu tensors are left out, since they adapt parts that are not converted",
                  self->folder, left_out);
    return self->count ||
           gguf_fail(err, GGUF_ERR_FORMAT, "it changes no tensor of the model; save the adapter again");
}

static bool check_folder(const char *folder, gguf_error *err) {
    struct stat status;
    bool is_file = stat(folder, &status) == 0 && !S_ISDIR(status.st_mode);
    return (!is_file && hf_folder_has(folder, LORA_CONFIG)) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "%s; give --lora the folder that PEFT saved",
                     is_file ? "it is a file" : "there is no " LORA_CONFIG " there");
}

lora_adapter *lora_open(const char *folder, const gguf_arch *arch, gguf_env *env, gguf_error *err) {
    lora_adapter *self = check_folder(folder, err) ? gguf_alloc(1, sizeof *self, err) : NULL;
    if (self && (self->folder = gguf_format(err, "%s", folder)) &&
        (self->config_path = gguf_format(err, "%s/" LORA_CONFIG, folder)) &&
        (self->config = json_read(self->config_path, env, err)) && lora_check_settings(self, err) &&
        (self->store = hf_weight_files_open(folder, hf_adapter_formats, env, err)) &&
        read_changes(self, arch, env, err) && lora_apply_settings(self, err))
        return self;
    gguf_error_set_file(err, folder);
    lora_close(self);
    return NULL;
}

void lora_close(lora_adapter *adapter) {
    if (!adapter) return;
    hf_bare_index_free(&adapter->targets);
    free(adapter->changes);
    hf_store_close(adapter->store);
    cJSON_Delete(adapter->config);
    free(adapter->config_path);
    free(adapter->folder);
    free(adapter);
}
