/* llama-quantize's named mixes: a base type, and better ones for the tensors that suffer most. */
#ifndef QUANT_PIPELINE_PLAN_MIX_H
#define QUANT_PIPELINE_PLAN_MIX_H

#include "libgguf/arch/role.h"
#include "libgguf/file_type.h"

typedef struct {
    gguf_file_type label;
    gguf_dtype base;
} mix;

/* By name in any case, or by llama-quantize's number. False if that is no mix at all; `out->base` is
 * GGUF_DTYPE_COUNT for one that cannot be made here. */
bool mix_named(const char *name, mix *out);
/* Appends the names of those that can be made. */
void mix_list(gguf_buffer *out);
/* The plain mix of a type, to label a file that is mostly made of it. */
gguf_file_type mix_label_for(gguf_dtype base);

/* The rules match substrings of a tensor's name, so that they reach architectures whose roles we do
 * not know. */
typedef enum {
    MIX_OTHER,
    MIX_OUTPUT,
    MIX_EMBEDDING, /* Also the per-layer embedding. */
    MIX_VALUES,    /* Also fused with queries and keys. */
    MIX_QUERIES,
    MIX_KEYS,
    MIX_ATTENTION_OUTPUT,
    MIX_UP, /* These three are dense, stacked or shared. */
    MIX_GATE,
    MIX_DOWN,
    MIX_KIND_COUNT
} mix_kind;

mix_kind mix_kind_of(const gguf_tensor *tensor);

/* What the rules ask about a model. */
typedef struct {
    int layers, queries_per_key, experts;
    int value_matrices; /* Fewer than `layers` where some layers have no attention. */
    bool is_70b, is_falcon, stacks_attention, is_tied, has_imatrix;
} mix_model;

mix_model mix_model_of(const gguf_keys *keys, const gguf_tensor *tensors, size_t count, bool has_imatrix);

static inline bool mix_is_head(const mix_model *model, mix_kind kind) {
    return kind == (model->is_tied ? MIX_EMBEDDING : MIX_OUTPUT);
}

/* The type for a quantizable tensor that comes after `before` others of its kind. Its rows may not fit that
 * type. */
gguf_dtype mix_choose(mix m, const mix_model *model, const gguf_tensor *tensor, int before);
/* `wanted` if rows of that length fit it, or else llama-quantize's fallback for it. */
gguf_dtype mix_fall_back(gguf_dtype wanted, uint64_t columns);
/* Whether the type has too few bits to be of use without an imatrix or calibration. */
bool mix_needs_importance(mix m, const gguf_tensor *planned);

#endif
