/* --prune-layers, for any architecture. */
#ifndef LIBGGUF_ARCH_PRUNE_H
#define LIBGGUF_ARCH_PRUNE_H

#include "libgguf/writer.h"

/* Drops the layers in `list` ("1,2,3" or "20-23") from the plan, renumbers the rest, and cuts the keys that
 * count or describe layers. Refuses if llama.cpp would then treat a remaining layer in another way.
 * `origins` has the source's tensor for each of the plan's, and is kept in step. */
bool gguf_plan_prune(gguf_plan *plan, const char *list, const gguf_tensor **origins, gguf_error *err);

#endif
