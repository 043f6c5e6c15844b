#include "convert/hub/listing.h"

bool hub_listing_add(hub_listing *listing, hub_file file, gguf_error *err) {
    hub_file *files = gguf_grow(listing->files, &listing->capacity, listing->count + 1, sizeof *files, err);
    if (!files) return false;
    listing->files = files;
    file.path = gguf_arena_copy(&listing->arena, file.path, strlen(file.path), err);
    file.hash = gguf_arena_copy(&listing->arena, file.hash, strlen(file.hash), err);
    if (!file.path || !file.hash ||
        !gguf_strmap_add(&listing->index, gguf_str_of(file.path), (uint32_t)listing->count, NULL, err))
        return false;
    files[listing->count++] = file;
    return true;
}

const hub_file *hub_listing_find(const hub_listing *listing, const char *path) {
    uint32_t number = gguf_strmap_find(&listing->index, gguf_str_of(path));
    return number == GGUF_STRMAP_NONE ? NULL : &listing->files[number];
}

void hub_listing_free(hub_listing *listing) {
    free(listing->files);
    gguf_strmap_free(&listing->index);
    gguf_arena_free(&listing->arena);
    *listing = (hub_listing){ 0 };
}
