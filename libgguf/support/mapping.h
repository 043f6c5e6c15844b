/* Memory-mapped input files. Touching a page past the end of a truncated file raises SIGBUS, so the mappings
 * are kept in a list that tells a signal handler which file it was. */
#ifndef LIBGGUF_SUPPORT_MAPPING_H
#define LIBGGUF_SUPPORT_MAPPING_H

#include "libgguf/support/infile.h"

/* Start from { 0 }. Neither it nor its file may move while it is mapped. */
typedef struct gguf_mapping {
    const char *bytes;
    const gguf_infile *file; /* Borrowed. */
    struct gguf_mapping *next;
} gguf_mapping;

/* Maps the whole file, unless that is done. NULL if it cannot be. Call this and gguf_unmap() from one thread,
 * while no other reads a mapping. */
const char *gguf_map(gguf_mapping *mapping, const gguf_infile *file);
void gguf_unmap(gguf_mapping *mapping);

/* gguf_infile_check_unchanged() on every mapped file. Call it before trusting what was computed from one: no
 * signal reports changed bytes, or a truncation within the last page, which reads as zeros. */
bool gguf_mappings_check_unchanged(gguf_error *err);

/* The file that is mapped at that address, or NULL. For a signal handler. */
const char *gguf_mapped_path(const void *address);

#endif
