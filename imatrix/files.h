/* llama.cpp's two imatrix formats, for imatrix_read() and imatrix_write(). Writers get the entries sorted by
 * name. */
#ifndef IMATRIX_FILES_H
#define IMATRIX_FILES_H

#include "imatrix/imatrix.h"
#include "libgguf/support/infile.h"

bool imatrix_read_gguf(imatrix *m, const gguf_source *file, gguf_error *err);
bool imatrix_write_gguf(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                        gguf_error *err);

bool imatrix_read_dat(imatrix *m, const gguf_infile *file, gguf_error *err);
bool imatrix_write_dat(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                       gguf_error *err);

#endif
