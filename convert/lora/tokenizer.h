/* The tokenizer that was saved with an adapter, where the base is a model with keys of its own. */
#ifndef CONVERT_LORA_TOKENIZER_H
#define CONVERT_LORA_TOKENIZER_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* `keys` are borrowed from the base's. If the folder's tokens, stop token or chat template differ from those,
 * its tokenizer takes their place. */
bool lora_adopt_tokenizer(const char *folder, const gguf_source *base, uint32_t vocabulary, gguf_keys *keys,
                          gguf_env *env, gguf_error *err);
/* For a file that holds no tokenizer: such a difference is inexact. */
bool lora_check_tokenizer(const char *folder, const gguf_source *base, uint32_t vocabulary, gguf_env *env,
                          gguf_error *err);
/* Whether any folder has a tokenizer with no such difference. Its files do not become inputs. */
bool lora_match_tokenizer(const char *folder, const gguf_source *model, uint32_t vocabulary, bool *matches,
                          const gguf_env *env, gguf_error *err);

#endif
