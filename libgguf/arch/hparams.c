#include "libgguf/arch/hparams.h"

#include <float.h>
#include <inttypes.h>

enum { REQUIRED = 0, MAX_SIZE = 1 << 24, MAX_HEADS = 1 << 12 };

static bool read_count(const gguf_keys *keys, const char *suffix, uint32_t fallback, uint32_t limit,
                       uint32_t *out, gguf_error *err) {
    gguf_key_text key = gguf_arch_key(keys, suffix);
    bool present = gguf_keys_find(keys, key.text) != NULL;
    int64_t count = present ? gguf_keys_int(keys, key.text, 0) : fallback;
    *out = (uint32_t)count;
    if (count >= 1 && count <= limit) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "%s be a whole number from 1 to %" PRIu32 "; convert the model again",
                   present ? "it must" : "it is missing, and must", limit);
    return gguf_fail_in_key(err, key.text);
}

static bool read_real(const gguf_keys *keys, const char *suffix, double fallback, float *out,
                      gguf_error *err) {
    gguf_key_text key = gguf_arch_key(keys, suffix);
    bool present = gguf_keys_find(keys, key.text) != NULL;
    double value = gguf_keys_real(keys, key.text, present ? -1 : fallback);
    if (value >= 0 && value <= FLT_MAX) {
        *out = (float)value;
        return true;
    }
    gguf_error_set(err, GGUF_ERR_FORMAT, "%s be a finite number, 0 or more; convert the model again",
                   present ? "it must" : "it is missing, and must");
    return gguf_fail_in_key(err, key.text);
}

static bool refuse(const gguf_keys *keys, const char *suffix, gguf_status status, const char *why,
                   gguf_error *err) {
    gguf_error_set(err, status, "%s", why);
    return gguf_fail_in_key(err, gguf_arch_key(keys, suffix).text);
}

static bool read_architecture(const gguf_keys *keys, gguf_hparams *hp, gguf_error *err) {
    const char *name = gguf_keys_text(keys, "general.architecture", NULL);
    if (!name)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no general.architecture, so it is not a whole model");
    if (!(hp->arch = gguf_arch_named(name))) {
        gguf_buffer known = { 0 };
        for (const gguf_arch *const *arch = gguf_archs; *arch; arch++)
            gguf_buffer_printf(&known, "%s%s", known.size ? ", " : "", (*arch)->name);
        if (gguf_buffer_finish(&known, err))
            gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                           "the architecture \"%s\" is unknown; those that can be run are %s", name,
                           known.data);
        gguf_buffer_free(&known);
        return false;
    }
    return gguf_keys_int(keys, gguf_arch_key(keys, "expert_count").text, 0) == 0 ||
           refuse(keys, "expert_count", GGUF_ERR_UNSUPPORTED, "a mixture of experts cannot be run", err);
}

static bool read_attention(const gguf_keys *keys, gguf_hparams *hp, gguf_error *err) {
    uint32_t value_size;
    if (!read_count(keys, "attention.head_count", REQUIRED, MAX_HEADS, &hp->heads, err) ||
        !read_count(keys, "attention.head_count_kv", hp->heads, MAX_HEADS, &hp->kv_heads, err) ||
        !read_count(keys, "attention.key_length", hp->width / hp->heads, MAX_HEADS, &hp->head_size, err) ||
        !read_count(keys, "attention.value_length", hp->width / hp->heads, MAX_HEADS, &value_size, err))
        return false;
    if (hp->heads % hp->kv_heads)
        return refuse(keys, "attention.head_count_kv", GGUF_ERR_FORMAT, "it must divide the number of heads",
                      err);
    return value_size == hp->head_size ||
           refuse(keys, "attention.value_length", GGUF_ERR_FORMAT, "it must equal the key length", err);
}

static bool read_rope(const gguf_keys *keys, gguf_hparams *hp, gguf_error *err) {
    float old_factor; /* The spelling from before rope.scaling. */
    if (!read_count(keys, "rope.dimension_count", hp->head_size, MAX_HEADS, &hp->rope_size, err) ||
        !read_real(keys, "rope.freq_base", 10000, &hp->rope_base, err) ||
        !read_real(keys, "rope.scale_linear", 1, &old_factor, err) ||
        !read_real(keys, "rope.scaling.factor", old_factor, &hp->rope_factor, err))
        return false;
    if (hp->rope_size != hp->head_size || hp->rope_size % 2)
        return refuse(keys, "rope.dimension_count", GGUF_ERR_FORMAT,
                      "it must be even, and equal the key length", err);
    if (hp->rope_base == 0) return refuse(keys, "rope.freq_base", GGUF_ERR_FORMAT, "it must not be 0", err);
    const char *scaling = gguf_keys_text(keys, gguf_arch_key(keys, "rope.scaling.type").text, "linear");
    if (strcmp(scaling, "none") == 0 || hp->rope_factor == 0) hp->rope_factor = 1;
    return strcmp(scaling, "none") == 0 || strcmp(scaling, "linear") == 0 ||
           refuse(keys, "rope.scaling.type", GGUF_ERR_UNSUPPORTED, "only none and linear can be run", err);
}

static bool read_vocabulary(const gguf_source *source, gguf_hparams *hp, gguf_error *err) {
    const gguf_value *tokens = gguf_keys_array(&source->keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    const gguf_tensor *embedding = gguf_slot_tensor(source, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    uint64_t count = tokens ? tokens->count : embedding ? gguf_tensor_rows(embedding) : 0;
    hp->vocabulary = (uint32_t)count;
    return (count >= 1 && count <= MAX_SIZE) ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "it has a vocabulary of %" PRIu64 " tokens, so it is not a whole model", count);
}

bool gguf_hparams_read(const gguf_source *source, gguf_hparams *hp, gguf_error *err) {
    const gguf_keys *keys = &source->keys;
    *hp = (gguf_hparams){ .rope_factor = 1 };
    bool ok = read_architecture(keys, hp, err) &&
              read_count(keys, "block_count", REQUIRED, GGUF_MAX_LAYERS, &hp->layers, err) &&
              read_count(keys, "context_length", REQUIRED, UINT32_MAX, &hp->context, err) &&
              read_count(keys, "embedding_length", REQUIRED, MAX_SIZE, &hp->width, err) &&
              read_count(keys, "feed_forward_length", REQUIRED, MAX_SIZE, &hp->ffn_width, err) &&
              read_real(keys,
                        hp->arch->norm == GGUF_NORM_RMS ? "attention.layer_norm_rms_epsilon"
                                                        : "attention.layer_norm_epsilon",
                        -1, &hp->norm_epsilon, err) &&
              read_attention(keys, hp, err) &&
              (hp->arch->positions == GGUF_POSITIONS_LEARNED || read_rope(keys, hp, err)) &&
              read_vocabulary(source, hp, err);
    return ok || gguf_fail_in_file(err, source->path);
}

gguf_tensor gguf_hparams_shape(const gguf_hparams *hp, gguf_slot slot) {
    uint64_t queries = (uint64_t)hp->heads * hp->head_size, keys = (uint64_t)hp->kv_heads * hp->head_size;
    uint64_t columns = hp->width, rows = 0; /* No rows: a vector. */
    switch (slot.role) {
    case GGUF_ROLE_TOKEN_EMBD:
    case GGUF_ROLE_OUTPUT: rows = hp->vocabulary; break;
    case GGUF_ROLE_POSITION_EMBD: rows = hp->context; break;
    case GGUF_ROLE_ROPE_FREQS: columns = hp->rope_size / 2; break;
    case GGUF_ROLE_ATTN_Q: rows = queries; break;
    case GGUF_ROLE_ATTN_K:
    case GGUF_ROLE_ATTN_V: rows = keys; break;
    case GGUF_ROLE_ATTN_QKV: rows = queries + 2 * keys; break;
    case GGUF_ROLE_ATTN_OUTPUT: columns = queries, rows = hp->width; break;
    case GGUF_ROLE_FFN_GATE:
    case GGUF_ROLE_FFN_UP: rows = hp->ffn_width; break;
    case GGUF_ROLE_FFN_DOWN: columns = hp->ffn_width, rows = hp->width; break;
    default: break;
    }
    if (rows && !slot.is_bias) return (gguf_tensor){ .rank = 2, .shape = { columns, rows, 1, 1 } };
    return (gguf_tensor){ .rank = 1, .shape = { rows ? rows : columns, 1, 1, 1 } };
}

static gguf_presence presence_of(const gguf_hparams *hp, gguf_slot slot) {
    const gguf_arch_tensor *entry = gguf_arch_tensor_for(hp->arch, slot.role);
    if (!entry || slot.layer >= (int)hp->layers) return GGUF_NEVER;
    return slot.is_bias ? entry->bias : entry->weight;
}

static bool check_present(const gguf_hparams *hp, const gguf_tensor *tensor, gguf_error *err) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (presence_of(hp, slot) == GGUF_NEVER || strcmp(gguf_slot_name(slot).text, tensor->name) != 0)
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
        int slots = 2 * (gguf_role_in_layer(entry->role) ? (int)hp->layers : 1);
        for (int i = 0; i < slots; i++) {
            gguf_slot slot = { entry->role, i / 2, i % 2 };
            if (presence_of(hp, slot) != GGUF_REQUIRED || gguf_slot_tensor(source, slot)) continue;
            sound = gguf_fail(err, GGUF_ERR_FORMAT,
                              "it is missing, and a %s model of %" PRIu32
                              " layers needs it; convert the model again",
                              hp->arch->name, hp->layers);
            if (!report(source, gguf_slot_name(slot).text, handler, context, err)) return false;
        }
    }
    return sound;
}
