/* Walks through the stored bytes of every tensor, in order and in flat memory. */
#ifndef INSPECT_SCAN_H
#define INSPECT_SCAN_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* Whole blocks of one tensor. A tensor with no values comes as one empty piece. */
typedef struct {
    size_t tensor;
    uint64_t first_value;
    size_t values;
    const void *bytes;
    size_t size;
    bool is_last;
} inspect_piece;

typedef void inspect_visitor(void *context, const inspect_piece *piece);

/* `label` names the stage. */
bool inspect_scan(const gguf_source *source, inspect_visitor *visit, void *context, const char *label,
                  const gguf_env *env, gguf_error *err);

#endif
