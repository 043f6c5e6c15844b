/* The files of torch.save() as a store. Each is a zip archive with one folder, which holds
 *
 *   data.pkl    a pickle of the dictionary of tensors, which names each storage by a key
 *   data/KEY    the bytes of a storage
 *
 * Before PyTorch 1.6 it was five pickles (a magic number, a version, facts about the machine, the dictionary,
 * and the list of keys), and then for each key an i64 count of elements and the storage. */
#ifndef CONVERT_TORCH_TORCH_H
#define CONVERT_TORCH_TORCH_H

#include "convert/store/store.h"

/* An empty store. Release with hf_store_close(). */
hf_store *torch_create(gguf_error *err);
/* Checks every tensor of a file, and appends them to a store from torch_create(). Executes nothing. */
bool torch_add_file(hf_store *store, const char *path, gguf_env *env, gguf_error *err);

#endif
