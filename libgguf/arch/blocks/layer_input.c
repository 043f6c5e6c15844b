/* Per-layer embeddings: each layer has an input of its own, made from the token, which a gate lets in. */
#include "libgguf/arch/blocks/block.h"

static const gguf_block_key keys[] = {
    { "embedding_length_per_layer_input", GGUF_KIND_U32, .prune = GGUF_PRUNE_REFUSE },
    { 0 },
};

static void read_keys(gguf_settings *s, gguf_hparams *hp) {
    hp->layer_input =
        setting_count(s, "embedding_length_per_layer_input", 0, SETTING_MAX_SIZE / GGUF_MAX_LAYERS);
    for (uint32_t i = 0; hp->layer_input && i < hp->layers; i++)
        gguf_layer_add(s, hp->arch, &hp->layer[i], GGUF_BLOCK_LAYER_INPUT);
}

enum { INPUT = GGUF_DIM_OWN, ALL_INPUTS, VOCABULARY };

static uint64_t dim(const gguf_hparams *hp, const gguf_layer *l, gguf_dim which) {
    (void)l;
    switch (which) {
    case INPUT: return hp->layer_input;
    case ALL_INPUTS: return (uint64_t)hp->layer_input * hp->layers;
    case VOCABULARY: return hp->vocabulary;
    default: return 0;
    }
}

static const gguf_block_tensor tensors[] = {
    { GGUF_ROLE_LAYER_INPUTS_EMBD, { ALL_INPUTS, VOCABULARY } },
    { GGUF_ROLE_LAYER_INPUTS_PROJ, { GGUF_DIM_WIDTH, ALL_INPUTS } },
    { GGUF_ROLE_LAYER_INPUTS_NORM, { INPUT } },
    { GGUF_ROLE_LAYER_INPUT_GATE, { GGUF_DIM_WIDTH, INPUT } },
    { GGUF_ROLE_LAYER_INPUT_PROJ, { INPUT, GGUF_DIM_WIDTH } },
    { GGUF_ROLE_LAYER_INPUT_NORM, { GGUF_DIM_WIDTH } },
    { 0 },
};

static const gguf_block_input inputs[] = {
    { GGUF_INPUT_LAYER_GATE, GGUF_DIM_WIDTH, .readers = { GGUF_ROLE_LAYER_INPUT_GATE } },
    { GGUF_INPUT_LAYER_GATED, INPUT, .readers = { GGUF_ROLE_LAYER_INPUT_PROJ } },
    { 0 },
};

const gguf_descriptor gguf_layer_input = {
    .name = "an input of its own",
    .place = GGUF_PLACE_AFTER,
    .update_norm = GGUF_ROLE_LAYER_INPUT_NORM,
    .keys = keys,
    .read = read_keys,
    .tensors = tensors,
    .dim = dim,
    .dim_names = { [INPUT] = "the size of a layer's own input" },
    .inputs = inputs,
};
