/* The tensors that a model's settings call for. */
#include <inttypes.h>

#include "libgguf/arch/hparams.h"

uint64_t gguf_hparams_size(const gguf_hparams *hp, int layer, gguf_size size) {
    const gguf_layer *l = &hp->layer[layer];
    uint64_t head = l->is_delta ? hp->delta.head_size : l->head_size;
    uint64_t mixed = head * (l->is_delta ? hp->delta.value_heads : hp->heads);
    uint64_t keys = head * (l->is_delta ? hp->delta.key_heads : l->kv_heads);
    switch (size) {
    case GGUF_SIZE_NONE: return 0;
    case GGUF_SIZE_ONE: return 1;
    case GGUF_SIZE_WIDTH: return hp->width;
    case GGUF_SIZE_TWO_WIDTHS: return 2 * (uint64_t)hp->width;
    case GGUF_SIZE_VOCABULARY: return hp->vocabulary;
    case GGUF_SIZE_CONTEXT: return hp->context;
    case GGUF_SIZE_TOKEN_TYPES: return hp->token_types;
    case GGUF_SIZE_ROPE_PAIRS: return hp->rope[GGUF_ROPE_GLOBAL].size / 2;
    case GGUF_SIZE_HEADS: return hp->heads;
    case GGUF_SIZE_HEAD:
    case GGUF_SIZE_DELTA_HEAD: return head;
    case GGUF_SIZE_QUERIES: return hp->arch->gates_attention ? 2 * mixed : mixed;
    case GGUF_SIZE_KEYS: return keys;
    case GGUF_SIZE_FUSED: return mixed + 2 * keys;
    case GGUF_SIZE_MIXED: return mixed;
    case GGUF_SIZE_DELTA_HEADS: return hp->delta.value_heads;
    case GGUF_SIZE_TAPS: return hp->delta.taps;
    case GGUF_SIZE_HIDDEN: return l->ffn_width;
    case GGUF_SIZE_UP: return (uint64_t)l->ffn_width * (hp->arch->fuses_gate ? 2 : 1);
    case GGUF_SIZE_EXPERTS: return hp->experts;
    case GGUF_SIZE_EXPERT: return hp->expert_width;
    case GGUF_SIZE_TWO_EXPERTS: return 2 * (uint64_t)hp->expert_width;
    case GGUF_SIZE_LAYER_INPUT: return hp->layer_input;
    case GGUF_SIZE_LAYER_INPUTS: return (uint64_t)hp->layer_input * hp->layers;
    }
    return 0;
}

uint64_t gguf_hparams_largest(const gguf_hparams *hp, gguf_size size) {
    uint64_t largest = 0;
    for (int layer = 0; layer < (int)hp->layers; layer++)
        largest = GGUF_MAX(largest, gguf_hparams_size(hp, layer, size));
    return largest;
}

uint64_t gguf_hparams_delta_floats(const gguf_hparams *hp) {
    uint64_t size = hp->delta.head_size, channels = size * (2 * hp->delta.key_heads + hp->delta.value_heads);
    return size ? (hp->delta.taps - 1) * channels + hp->delta.value_heads * size * size : 0;
}

gguf_tensor gguf_hparams_shape(const gguf_hparams *hp, gguf_slot slot) {
    const gguf_role_info *role = &gguf_roles[slot.role];
    const gguf_size sizes[] = { role->columns, role->rows, role->stack };
    gguf_tensor tensor = { .shape = { 1, 1, 1, 1 } };
    /* A matrix's bias has no columns. */
    for (size_t i = slot.is_bias && role->rows; i < GGUF_COUNT_OF(sizes) && sizes[i]; i++)
        tensor.shape[tensor.rank++] =
            gguf_hparams_size(hp, gguf_role_in_layer(slot.role) ? slot.layer : 0, sizes[i]);
    return tensor;
}

static bool has_part(const gguf_hparams *hp, int layer, gguf_part part) {
    const gguf_layer *l = &hp->layer[layer];
    switch (part) {
    case GGUF_PART_ATTENTION: return !l->is_delta;
    case GGUF_PART_FUSED: return l->is_delta || !hp->delta.taps;
    case GGUF_PART_DELTA: return l->is_delta;
    case GGUF_PART_DENSE: return l->ffn_width > 0;
    case GGUF_PART_EXPERTS: return hp->experts > 0;
    case GGUF_PART_LAYER_INPUT: return hp->layer_input > 0;
    case GGUF_PART_DRAFT: return layer >= (int)hp->layers;
    default: return true;
    }
}

gguf_presence gguf_hparams_presence(const gguf_hparams *hp, gguf_slot slot) {
    const gguf_arch_tensor *entry = gguf_arch_tensor_for(hp->arch, slot.role);
    int layer = gguf_role_in_layer(slot.role) ? slot.layer : 0;
    if (!entry || layer >= (int)(hp->layers + hp->draft_layers) ||
        !has_part(hp, layer, gguf_roles[slot.role].part))
        return GGUF_NEVER;
    bool is_apart = slot.role == GGUF_ROLE_FFN_GATE_EXPERTS || slot.role == GGUF_ROLE_FFN_UP_EXPERTS;
    if (hp->layer[layer].fuses_experts ? is_apart : slot.role == GGUF_ROLE_FFN_GATE_UP_EXPERTS)
        return GGUF_NEVER;
    gguf_presence presence = slot.is_bias ? entry->bias : entry->weight;
    bool makes_keys = slot.role == GGUF_ROLE_ATTN_K || slot.role == GGUF_ROLE_ATTN_K_NORM;
    return presence && makes_keys && hp->layer[layer].cache_layer != layer ? GGUF_OPTIONAL : presence;
}

static bool check_present(const gguf_hparams *hp, const gguf_tensor *tensor, gguf_error *err) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (gguf_hparams_presence(hp, slot) == GGUF_NEVER || strcmp(gguf_slot_name(slot).text, tensor->name) != 0)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "a %s model of %" PRIu32 " layers has no such tensor; convert the model again",
                         hp->arch->name, hp->layers);
    gguf_tensor wanted = gguf_hparams_shape(hp, slot);
    return memcmp(tensor->shape, wanted.shape, sizeof wanted.shape) == 0 ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "its shape is %s, but the model's settings call for %s; convert the model again",
                     gguf_tensor_shape(tensor).text, gguf_tensor_shape(&wanted).text);
}

/* Returns whether to go on. */
static bool report(const gguf_source *source, const char *name, gguf_fault_handler *handler, void *context,
                   gguf_error *err) {
    gguf_error_set_tensor(err, name);
    gguf_error_set_file(err, source->path);
    return handler && handler(context, err);
}

bool gguf_hparams_check_tensors(const gguf_hparams *hp, const gguf_source *source,
                                gguf_fault_handler *handler, void *context, gguf_error *err) {
    bool sound = true;
    for (size_t i = 0; i < source->tensor_count; i++) {
        if (check_present(hp, &source->tensors[i], err)) continue;
        sound = false;
        if (!report(source, source->tensors[i].name, handler, context, err)) return false;
    }
    for (const gguf_arch_tensor *entry = hp->arch->tensors; entry->role != GGUF_ROLE_OTHER; entry++) {
        if (entry != gguf_arch_tensor_for(hp->arch, entry->role)) continue;
        int slots = 2 * (gguf_role_in_layer(entry->role) ? (int)(hp->layers + hp->draft_layers) : 1);
        for (int i = 0; i < slots; i++) {
            gguf_slot slot = { entry->role, i / 2, i % 2 };
            if (gguf_hparams_presence(hp, slot) != GGUF_REQUIRED || gguf_slot_tensor(source, slot)) continue;
            sound = gguf_fail(err, GGUF_ERR_FORMAT,
                              "it is missing, and a %s model of %" PRIu32
                              " layers needs it; convert the model again",
                              hp->arch->name, hp->layers);
            if (!report(source, gguf_slot_name(slot).text, handler, context, err)) return false;
        }
    }
    return sound;
}
