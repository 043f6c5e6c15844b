#include "convert/hf/leftovers.h"

#include <inttypes.h>

#include "convert/hf/names.h"
#include "libgguf/support/show.h"

static bool has_ending(const char *name, const char *const *endings) {
    while (*endings && !gguf_ends_with(name, *endings)) endings++;
    return *endings != NULL;
}

static bool is_buffer(const hf_family *family, const char *name) {
    static const char *const of_any_family[] = { "rotary_emb.inv_freq", "rotary_emb.original_inv_freq",
                                                 "rotary_emb.cos_cached", "rotary_emb.sin_cached", NULL };
    return has_ending(name, family->buffers) || has_ending(name, of_any_family);
}

/* The index in family->other_parts, or that of its end. */
static size_t other_part_of(const hf_family *family, const char *name) {
    const char *const *parts = family->other_parts;
    size_t i = 0;
    while (parts[i] && !(gguf_starts_with(name, parts[i]) && name[strlen(parts[i])] == '.')) i++;
    return i;
}

static bool note_parts(const hf_config *config, const uint64_t *values, const gguf_env *env,
                       gguf_error *err) {
    gguf_buffer list = { 0 };
    for (size_t i = 0; config->family->other_parts[i]; i++)
        if (values[i])
            gguf_buffer_printf(&list, "%s%s (%s parameters)", list.size ? ", " : "",
                               config->family->other_parts[i], show_count(values[i]).text);
    bool ok = gguf_buffer_finish(&list, err);
    if (ok && list.size)
        gguf_note(env, "only the %s is converted; left out: %s",
                  config->arch->is_encoder ? "encoder" : "text model", list.data);
    gguf_buffer_free(&list);
    return ok;
}

bool hf_check_leftovers(const hf_config *config, const gguf_hparams *hp, const hf_store *store,
                        const bool *used, const gguf_env *env, gguf_error *err) {
    const hf_family *family = config->family;
    uint64_t values[GGUF_COUNT_OF(family->other_parts)] = { 0 };
    for (size_t i = 0; i < store->count; i++) {
        const hf_tensor *tensor = &store->tensors[i];
        if (used[i] || tensor->may_go_unused || is_buffer(family, hf_unwrapped_name(tensor->name).text))
            continue;
        size_t part = other_part_of(family, hf_bare_name(config->arch, tensor->name).text);
        values[part] += hf_tensor_values(tensor);
        if (family->other_parts[part]) continue;
        gguf_error_set(
            err, GGUF_ERR_UNSUPPORTED,
            "a %s model of %" PRIu32
            " layers%s has no place for it, and leaving it out could change the model; " HF_MISMATCH,
            family->model_type, hp->layers,
            gguf_ends_with(tensor->name, ".bias") ? " with these bias settings" : "");
        return hf_fail_in_tensor(err, tensor);
    }
    return note_parts(config, values, env, err);
}
