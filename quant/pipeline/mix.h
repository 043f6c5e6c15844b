/* llama-quantize's named mixes: a base type, and better ones for the tensors that suffer most. */
#ifndef QUANT_PIPELINE_MIX_H
#define QUANT_PIPELINE_MIX_H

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

/* What the rules ask about a model. */
typedef struct {
    int layers, queries_a_key, experts;
    int value_matrices; /* Fewer than `layers` where some layers have no attention. */
    bool is_70b, is_tied, has_imatrix;
} mix_model;

mix_model mix_survey(const gguf_keys *keys, const gguf_tensor *tensors, size_t count, bool has_imatrix);

static inline bool mix_is_value_matrix(gguf_role role) {
    return role == GGUF_ROLE_ATTN_V || role == GGUF_ROLE_ATTN_QKV;
}
static inline bool mix_is_head(const mix_model *model, gguf_role role) {
    return role == (model->is_tied ? GGUF_ROLE_TOKEN_EMBD : GGUF_ROLE_OUTPUT);
}

/* Some rules go by the tensors that came before, not by the layer. */
typedef struct {
    int values, downs;
} mix_counts;

void mix_count(mix_counts *counts, const gguf_tensor *tensor);
/* The type for a quantizable tensor. Its rows may not fit that type. */
gguf_dtype mix_choose(mix m, const mix_model *model, const gguf_tensor *tensor, mix_counts before);
/* `wanted` if rows of that length fit it, or else the type that stands in for it. */
gguf_dtype mix_fall_back(gguf_dtype wanted, uint64_t columns);
/* Whether the type has too few bits to be of use without an imatrix or calibration. */
bool mix_needs_importance(mix m, const gguf_tensor *planned);

#endif
