/* Which file a write to a path replaces: a symbolic link stays, and the file that it names changes. */
#ifndef LIBGGUF_SUPPORT_DESTINATION_H
#define LIBGGUF_SUPPORT_DESTINATION_H

#include "libgguf/error.h"

/* Follows the links at the end of `path`, even to a file that does not exist. A download cache names its
 * files by their hashes, so they must not change: a path in one is refused, and a link into one is not
 * followed. Release with free(). */
char *gguf_destination(const char *path, gguf_error *err);
/* Fails if `folder` is such a cache's snapshot of a model. */
bool gguf_check_not_snapshot(const char *folder, gguf_error *err);

#endif
