/* Cached blobs, of which no byte is used before it is checked. */
#ifndef CONVERT_HUB_CHECKED_H
#define CONVERT_HUB_CHECKED_H

#include "convert/hub/sums.h"

/* Puts a sound copy at the path of `damaged`, or says why not. Any thread may call it, but only one at
 * a time. */
typedef bool hub_repairer(void *context, const gguf_infile *damaged, const gguf_env *env, gguf_error *err);

/* Gives an open file a filter that checks what is read against the blob's sums, and has `repair` replace a
 * copy that is damaged. A blob with no sums is hashed now. Notes go to `listener` for as long as the file is
 * open.
 */
bool hub_check_reads(gguf_infile *file, const hub_blob *blob, hub_repairer *repair, void *context,
                     gguf_listener *listener, gguf_error *err);

#endif
