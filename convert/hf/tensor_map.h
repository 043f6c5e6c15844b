/* Matches a checkpoint's tensors with those that its architecture calls for. */
#ifndef CONVERT_HF_TENSOR_MAP_H
#define CONVERT_HF_TENSOR_MAP_H

#include "convert/hf/config.h"
#include "convert/hf/layout.h"

/* Checks that the embedding has a row for each of the `vocabulary` tokens that the config counts. */
bool hf_check_embedding(const hf_config *config, const hf_store *store, uint32_t vocabulary, gguf_error *err);

/* Adds the tensors to a source that has none, and returns a view for each. Every tensor of the store is used,
 * known to be no weight, or an error. Release with free(). */
hf_view *hf_map_tensors(const hf_config *config, const gguf_hparams *hp, const hf_store *store,
                        gguf_source *source, const gguf_env *env, gguf_error *err);

#endif
