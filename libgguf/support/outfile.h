/* Output files that appear under their name only when complete. */
#ifndef LIBGGUF_SUPPORT_OUTFILE_H
#define LIBGGUF_SUPPORT_OUTFILE_H

#include "libgguf/support/env.h"
#include "libgguf/support/infile.h"

typedef struct gguf_outfile gguf_outfile;

/* Refuses a path that is an input, or that exists unless env->force is set. It replaces the file that
 * gguf_destination() gives, whose owner and permissions it inherits. Open outputs before a long
 * computation, so that such errors come at once. Opening, committing and closing belong to one thread. */
gguf_outfile *gguf_outfile_open(const char *path, const gguf_env *env, gguf_error *err);
/* The same, with no permission beyond `mask`. */
gguf_outfile *gguf_outfile_open_at_most(const char *path, mode_t mask, const gguf_env *env, gguf_error *err);
/* An output folder. Open its files under gguf_outfile_inside(), and commit and close it after them. An
 * existing folder is written into if it is empty or env->force is set. */
gguf_outfile *gguf_outfile_open_folder(const char *path, const gguf_env *env, gguf_error *err);
const char *gguf_outfile_inside(const gguf_outfile *folder);
/* A file in such a folder, with no permission beyond `mask`. A link there may be shared with another model,
 * so the link is replaced, and not its target. */
gguf_outfile *gguf_outfile_open_entry(const char *path, mode_t mask, const gguf_env *env, gguf_error *err);
/* Whether gguf_outfile_open() would succeed, for an output that can only be opened after a
 * long computation. */
bool gguf_outfile_check(const char *path, const gguf_env *env, gguf_error *err);
/* Sets the size, so that a disk that is too small shows now. Bytes never written are zero. */
bool gguf_outfile_reserve(gguf_outfile *file, uint64_t size, gguf_error *err);
/* Thread-safe. */
bool gguf_outfile_write(gguf_outfile *file, uint64_t offset, const void *bytes, size_t size, gguf_error *err);
/* Opens what was written so far for reading. */
bool gguf_outfile_reopen(const gguf_outfile *file, gguf_infile *out, gguf_error *err);
/* Flushes all the files to disk, and only then gives each its name. */
bool gguf_outfile_commit(gguf_outfile *const *files, size_t count, gguf_error *err);
/* Discards the file unless it was committed. Accepts NULL. */
void gguf_outfile_close(gguf_outfile *file);

/* pwrite() of all `size` bytes, for a file that is kept after a failure. */
bool gguf_write_fully(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
                      gguf_error *err);

/* Removes every temporary name. For a signal handler, which then ends the process. */
void gguf_outfile_abandon_all(void);

#endif
