#include "libgguf/support/mapping.h"

#include <sys/mman.h>

static gguf_mapping *newest;

const char *gguf_map(gguf_mapping *mapping, const gguf_infile *file) {
    if (mapping->bytes) return mapping->bytes;
    void *bytes = mmap(NULL, (size_t)file->size, PROT_READ, MAP_SHARED, file->fd, 0);
    if (bytes == MAP_FAILED) return NULL;
    *mapping = (gguf_mapping){ bytes, (size_t)file->size, file->path, newest };
    newest = mapping;
    return bytes;
}

void gguf_unmap(gguf_mapping *mapping) {
    if (!mapping->bytes) return;
    gguf_mapping **link = &newest;
    while (*link != mapping) link = &(*link)->older;
    *link = mapping->older;
    munmap((void *)mapping->bytes, mapping->size);
    *mapping = (gguf_mapping){ 0 };
}

const char *gguf_mapped_path(const void *address) {
    for (const gguf_mapping *mapping = newest; mapping; mapping = mapping->older)
        if ((uintptr_t)address - (uintptr_t)mapping->bytes < mapping->size) return mapping->path;
    return NULL;
}
