#include "convert/hf/tensor_map.h"

#include <inttypes.h>
#include <stdio.h>

#include "quant/quant.h"

#define MISMATCH "check that config.json belongs to these weights"

typedef struct {
    const hf_config *config;
    const gguf_hparams *hp;
    const hf_store *store;
    gguf_source *source;
    const gguf_env *env;
    hf_view *views;
    bool *used; /* For each tensor of the store. */
} mapper;

typedef struct {
    char text[192];
} hf_text;

static hf_text name_of(const gguf_arch *arch, gguf_slot slot, bool with_prefix) {
    hf_text name;
    char layer[48] = "";
    if (gguf_role_in_layer(slot.role))
        snprintf(layer, sizeof layer, "%s%d.", arch->hf_layer_prefix, slot.layer);
    snprintf(name.text, sizeof name.text, "%s%s%s.%s",
             with_prefix && slot.role != GGUF_ROLE_OUTPUT ? arch->hf_body_prefix : "", layer,
             gguf_arch_tensor_for(arch, slot.role)->hf_name, slot.is_bias ? "bias" : "weight");
    return name;
}

static const hf_tensor *find(const hf_config *config, const hf_store *store, gguf_slot slot) {
    const hf_tensor *tensor = hf_store_find(store, name_of(config->arch, slot, true).text);
    if (!tensor) tensor = hf_store_find(store, name_of(config->arch, slot, false).text);
    /* Of two tied tensors, some savers keep only the head. */
    if (!tensor && config->tied && slot.role == GGUF_ROLE_TOKEN_EMBD && !slot.is_bias)
        tensor =
            hf_store_find(store, name_of(config->arch, (gguf_slot){ .role = GGUF_ROLE_OUTPUT }, true).text);
    return tensor;
}

static bool refuse_missing(const hf_config *config, gguf_slot slot, gguf_error *err) {
    if (slot.role == GGUF_ROLE_OUTPUT)
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it is missing, and tie_word_embeddings is not true, so the model has no head; use a "
                       "checkpoint saved as %s",
                       config->family->classes[0]);
    else
        gguf_error_set(err, GGUF_ERR_FORMAT, "it is missing, but the settings call for it; " MISMATCH);
    return gguf_fail_in_tensor(err, name_of(config->arch, slot, true).text);
}

bool hf_check_embedding(const hf_config *config, const hf_store *store, uint32_t vocabulary,
                        gguf_error *err) {
    gguf_slot slot = { .role = GGUF_ROLE_TOKEN_EMBD };
    const hf_tensor *embedding = find(config, store, slot);
    if (!embedding) return refuse_missing(config, slot, err);
    uint64_t rows = embedding->rank == 2 && embedding->shape[1] ? embedding->shape[0] : 0;
    if (rows == vocabulary) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "it is %" PRIu32 ", but %s has %" PRIu64 " rows; " MISMATCH,
                   vocabulary, embedding->name, rows);
    return hf_fail_in_field(err, config, "vocab_size");
}

static hf_text shape_of(const hf_tensor *tensor) {
    hf_text shape = { "[" };
    size_t at = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) /* A size has at most 16 digits. */
        at += (size_t)snprintf(shape.text + at, sizeof shape.text - at, "%s%" PRIu64, i ? ", " : "",
                               tensor->shape[i]);
    shape.text[at] = ']';
    return shape;
}

static bool check_fit(const hf_view *view, const gguf_tensor *target, gguf_error *err) {
    const hf_tensor *tensor = view->tensor;
    hf_tensor wanted = { .rank = target->rank };
    for (uint32_t i = 0; i < target->rank; i++)
        wanted.shape[i] = target->shape[view->layout == GGUF_LAYOUT_TRANSPOSE ? i : target->rank - 1 - i];
    if (!tensor->is_readable)
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "its type is %s; use a checkpoint in F32, F16 or BF16",
                       tensor->type_name);
    else if (tensor->rank != wanted.rank ||
             memcmp(tensor->shape, wanted.shape, wanted.rank * sizeof(uint64_t)) != 0)
        gguf_error_set(err, GGUF_ERR_FORMAT, "its shape is %s, but the settings call for %s; " MISMATCH,
                       shape_of(tensor).text, shape_of(&wanted).text);
    else
        return true;
    return hf_fail_in_tensor(err, tensor);
}

enum { PIECE_VALUES = 1 << 12 };

static bool read_floats(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                        float *out, gguf_error *err) {
    float stored[PIECE_VALUES];
    if (!store->ops->read(store, tensor, first, count, stored, err)) return false;
    quant_decode(tensor->dtype, stored, out, count);
    return true;
}

/* Two matrices of one shape, in any types. */
static bool compare(const hf_store *store, const hf_tensor *a, const hf_tensor *b, bool *same,
                    gguf_error *err) {
    float left[PIECE_VALUES], right[PIECE_VALUES];
    uint64_t values = a->shape[0] * a->shape[1];
    *same = true;
    for (uint64_t first = 0; a != b && *same && first < values; first += PIECE_VALUES) {
        size_t count = (size_t)GGUF_MIN(values - first, PIECE_VALUES);
        if (!read_floats(store, a, first, count, left, err) ||
            !read_floats(store, b, first, count, right, err))
            return false;
        for (size_t i = 0; i < count; i++) *same &= left[i] == right[i];
    }
    return true;
}

/* A file with no output.weight is tied, so a copy of the embedding would only take room. */
static bool is_needless_head(const mapper *m, const hf_tensor *head, bool *needless, gguf_error *err) {
    const hf_tensor *embedding = find(m->config, m->store, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    if (!compare(m->store, embedding, head, needless, err)) return false;
    if (!*needless)
        gguf_note(
            m->env,
            "%s: tie_word_embeddings is true, but %s differs from the embedding, so it is kept as the head",
            m->config->path, head->name);
    return true;
}

static bool map_slot(mapper *m, const gguf_arch_tensor *entry, gguf_slot slot, bool required,
                     gguf_error *err) {
    const hf_tensor *tensor = find(m->config, m->store, slot);
    if (!tensor) return !required || refuse_missing(m->config, slot, err);
    m->used[tensor - m->store->tensors] = true;

    hf_view view = { tensor, entry->layout, m->hp->head_size };
    if (slot.is_bias && view.layout == GGUF_LAYOUT_TRANSPOSE) view.layout = GGUF_LAYOUT_AS_IS;
    gguf_slot_text name = gguf_slot_name(slot);
    gguf_tensor target = gguf_hparams_shape(m->hp, slot);
    target.name = name.text;
    if (!check_fit(&view, &target, err)) return false;
    if (gguf_tensor_is_quantizable(&target)) target.dtype = tensor->dtype;

    bool needless = false;
    if (slot.role == GGUF_ROLE_OUTPUT && m->config->tied && !is_needless_head(m, tensor, &needless, err))
        return false;
    if (needless) return true;
    m->views[m->source->tensor_count] = view;
    return gguf_source_add_tensor(m->source, target, err);
}

static bool map_entry(mapper *m, const gguf_arch_tensor *entry, int layer, gguf_error *err) {
    if (!entry->hf_name) return true;
    gguf_role role = entry->role;
    bool required = role == GGUF_ROLE_OUTPUT ? !m->config->tied : entry->weight == GGUF_REQUIRED;
    bool has_bias =
        entry->bias == GGUF_REQUIRED || (entry->bias == GGUF_OPTIONAL && m->config->has_bias[role]);
    return map_slot(m, entry, (gguf_slot){ role, layer, false }, required, err) &&
           (!has_bias || map_slot(m, entry, (gguf_slot){ role, layer, true }, true, err));
}

/* In the order of the table, with its run of per-layer entries repeated for each layer. */
static bool map_all(mapper *m, gguf_error *err) {
    for (const gguf_arch_tensor *first = m->hp->arch->tensors, *end; first->role != GGUF_ROLE_OTHER;
         first = end) {
        bool in_layer = gguf_role_in_layer(first->role);
        for (end = first + 1; in_layer && gguf_role_in_layer(end->role);) end++;
        for (int layer = 0; layer < (in_layer ? (int)m->hp->layers : 1); layer++)
            for (const gguf_arch_tensor *entry = first; entry < end; entry++)
                if (!map_entry(m, entry, layer, err)) return false;
    }
    return true;
}

static bool is_buffer(const hf_family *family, const char *name) {
    const char *const *ending = family->buffers;
    while (*ending && !gguf_ends_with(name, *ending)) ending++;
    return *ending != NULL;
}

static bool check_all_used(const mapper *m, gguf_error *err) {
    const hf_family *family = m->config->family;
    for (size_t i = 0; i < m->store->count; i++) {
        const hf_tensor *tensor = &m->store->tensors[i];
        if (m->used[i] || is_buffer(family, tensor->name)) continue;
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "a %s model of %" PRIu32
                       " layers%s has no place for it, and leaving it out could change "
                       "the model; " MISMATCH,
                       family->model_type, m->hp->layers,
                       gguf_ends_with(tensor->name, ".bias") ? " with these bias settings" : "");
        return hf_fail_in_tensor(err, tensor);
    }
    return true;
}

hf_view *hf_map_tensors(const hf_config *config, const gguf_hparams *hp, const hf_store *store,
                        gguf_source *source, const gguf_env *env, gguf_error *err) {
    mapper m = { config, hp, store, source, env };
    m.views = gguf_alloc(store->count, sizeof *m.views, err); /* No stored tensor is used twice. */
    m.used = m.views ? gguf_alloc(store->count, sizeof *m.used, err) : NULL;
    bool ok = m.used && map_all(&m, err) && check_all_used(&m, err);
    free(m.used);
    if (ok) return m.views;
    free(m.views);
    return NULL;
}
