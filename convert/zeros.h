/* Notices matrices that hold only zeros: from the start, or once they are rounded. A checkpoint with the
 * first kind is refused as it is read; a GGUF file may be an adapter or of any architecture, and gets
 * a note. */
#ifndef CONVERT_ZEROS_H
#define CONVERT_ZEROS_H

#include <stdatomic.h>

#include "libgguf/writer.h"

/* One for each tensor of a plan. Start from zeros. Threads may share it. */
typedef struct {
    atomic_bool is_seen, has_read_weight, has_written_weight; /* "Weight" means one that is not zero. */
} zero_watch;

/* Call these with each piece of the tensor's values, before and after rounding. */
void zeros_see_read(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count);
void zeros_see_written(zero_watch *watch, gguf_dtype dtype, const void *data, size_t count);

void zeros_note(const zero_watch *watches, const gguf_plan *plan, const gguf_source *source,
                const gguf_env *env);

#endif
