/* Writes a store as safetensors files, whose layout convert/store/safetensors.h gives. */
#ifndef CONVERT_EXPORT_SHARDS_H
#define CONVERT_EXPORT_SHARDS_H

#include "convert/export/folder.h"
#include "convert/store/store.h"

/* One model.safetensors or, where that would exceed `max_bytes` (0: no limit), shards and their index. No
 * tensor may be made of blocks. */
bool export_shards(const hf_store *store, uint64_t max_bytes, export_folder *folder, gguf_error *err);

#endif
