#include "libgguf/support/mapping.h"

#include <sys/mman.h>

static gguf_mapping *newest;

const char *gguf_map(gguf_mapping *mapping, const gguf_infile *file) {
    if (mapping->bytes) return mapping->bytes;
    if (file->filter && !(file->filter->may_map && file->filter->may_map(file->filter, file))) return NULL;
    void *bytes = mmap(NULL, (size_t)file->size, PROT_READ, MAP_SHARED, file->fd, 0);
    if (bytes == MAP_FAILED) return NULL;
    *mapping = (gguf_mapping){ bytes, file, newest };
    newest = mapping;
    return bytes;
}

void gguf_unmap(gguf_mapping *mapping) {
    if (!mapping->bytes) return;
    gguf_mapping **link = &newest;
    while (*link != mapping) link = &(*link)->next;
    *link = mapping->next;
    munmap((void *)mapping->bytes, (size_t)mapping->file->size);
    *mapping = (gguf_mapping){ 0 };
}

bool gguf_mappings_check_unchanged(gguf_error *err) {
    for (const gguf_mapping *mapping = newest; mapping; mapping = mapping->next)
        if (!gguf_infile_check_unchanged(mapping->file, err)) return false;
    return true;
}

const char *gguf_mapped_path(const void *address) {
    for (const gguf_mapping *mapping = newest; mapping; mapping = mapping->next)
        if ((uintptr_t)address - (uintptr_t)mapping->bytes < mapping->file->size) return mapping->file->path;
    return NULL;
}
