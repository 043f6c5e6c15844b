/* What the public handles are inside. Files, values and tensors are the private structures under another
 * name, which is never defined. */
#ifndef LIBGGUF_PUBLIC_HANDLES_H
#define LIBGGUF_PUBLIC_HANDLES_H

#include "libgguf/public/ggufkit.h"
#include "libgguf/source.h"

static inline const gguf_source *source_of(const ggufkit_file *file) { return (const gguf_source *)file; }
static inline const gguf_value *value_of(const ggufkit_value *value) { return (const gguf_value *)value; }
static inline const gguf_tensor *tensor_of(const ggufkit_tensor *t) { return (const gguf_tensor *)t; }

/* Numbers and bools: the kinds whose items a caller may handle as a C array. */
static inline bool is_plain_kind(ggufkit_kind kind) {
    return kind < GGUF_KIND_COUNT && kind != GGUF_KIND_STRING && kind != GGUF_KIND_ARRAY;
}

/* Returns `ok`. If that is false, hands `err` to the caller as the public header promises. */
bool gguf_publish(bool ok, const gguf_error *err, ggufkit_error **error);

#endif
