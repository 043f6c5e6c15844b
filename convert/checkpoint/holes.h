/* A downloader that claims a file's whole size first leaves zeros wherever nothing arrived, and such a file
 * is sound by every other sign. */
#ifndef CONVERT_CHECKPOINT_HOLES_H
#define CONVERT_CHECKPOINT_HOLES_H

#include "convert/store/store.h"
#include "libgguf/arch/arch.h"

/* Takes over `stored`, and returns a store with the same tensors, whose reads refuse a hole as inexact.
 * Opening reads nothing. `keys` get the tokens' types before the first read; they and `env` outlive the
 * store. */
hf_store *hf_watch_for_holes(hf_store *stored, const gguf_arch *arch, const gguf_keys *keys,
                             const gguf_env *env, gguf_error *err);

#endif
