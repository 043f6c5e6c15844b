/* Where a plan's headers and tensors go: in which file, and at what offset. For the writer. */
#ifndef LIBGGUF_PLACEMENT_H
#define LIBGGUF_PLACEMENT_H

#include "libgguf/plan.h"

typedef struct {
    uint32_t file; /* An index into `files`. */
    uint64_t offset;
} gguf_place;

typedef struct {
    gguf_buffer header; /* Without its padding. */
    uint64_t keys_end, size;
} gguf_placed_file;

typedef struct {
    const gguf_plan *plan;
    uint32_t alignment;
    gguf_place *places; /* For each tensor. */
    gguf_placed_file *files;
    size_t file_count;
    bool is_split; /* These are all the files of a split. */
} gguf_placement;

/* Free the result even after a failure. */
bool gguf_placement_init(gguf_placement *layout, const gguf_plan *plan, gguf_error *err);
void gguf_placement_free(gguf_placement *layout);

#endif
