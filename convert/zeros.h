/* Notices matrices that hold only zeros: from the start, which points to a download with holes, or once they
 * are rounded. A bias may well be zero, and so may a matrix that was never trained, so neither is refused. */
#ifndef CONVERT_ZEROS_H
#define CONVERT_ZEROS_H

#include <stdatomic.h>

#include "libgguf/writer.h"

/* One for each tensor of a plan. Start from zeros. Threads may share it. */
typedef struct {
    atomic_bool is_seen, has_read_weight, has_written_weight; /* A weight that is not zero. */
} zero_watch;

/* Some of the tensor's values, before and after rounding. */
void zeros_see_read(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count);
void zeros_see_written(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count);

void zeros_note(const zero_watch *watches, const gguf_plan *plan, const gguf_source *source,
                const gguf_env *env);

#endif
