/* A checkpoint's weights as transformers would hold them: read from their files, decoded, and with adapters
 * merged in. */
#ifndef CONVERT_CHECKPOINT_WEIGHTS_H
#define CONVERT_CHECKPOINT_WEIGHTS_H

#include "convert/checkpoint/request.h"
#include "convert/hf/config.h"
#include "convert/store/store.h"

/* An adapter that brings an embedding of another size changes the config's vocab_size. */
hf_store *hf_weights_open(const hf_checkpoint_request *request, hf_config *config, gguf_env *env,
                          gguf_error *err);
/* The same for weights that are to be the model. An adapter that lies beside them is refused as inexact, and
 * so is a hole, when it is read. `keys` get the tokens' types later. */
hf_store *hf_weights_open_checked(const hf_checkpoint_request *request, hf_config *config,
                                  const gguf_keys *keys, gguf_env *env, gguf_error *err);

/* That of the last adapter that was saved with a tokenizer, with a note; or else the checkpoint's own. */
const char *hf_tokenizer_folder(const hf_checkpoint_request *request, const gguf_env *env);

#endif
