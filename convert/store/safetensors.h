/* Safetensors files as a store. Each file is:
 *
 *   u64 N, little-endian
 *   N bytes of JSON: { NAME: { "dtype": "F32", "shape": [...], "data_offsets": [BEGIN, END] }, ... }
 *   the data, at any alignment, which the tensors fill without gap or overlap */
#ifndef CONVERT_STORE_SAFETENSORS_H
#define CONVERT_STORE_SAFETENSORS_H

#include "convert/store/store.h"

/* An empty store. Release with hf_store_close(). */
hf_store *safetensors_create(gguf_error *err);
/* Checks every entry of a file, and appends its tensors to a store from safetensors_create(). */
bool safetensors_add_file(hf_store *store, const char *path, gguf_env *env, gguf_error *err);

#endif
