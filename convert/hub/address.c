#include "convert/hub/address.h"

/* Of the revision that starts `text`, and that a path follows. Only these kinds hold a slash. */
static size_t revision_length(const char *text) {
    size_t start = gguf_starts_with(text, "refs/pr/")        ? strlen("refs/pr/")
                   : gguf_starts_with(text, "refs/convert/") ? strlen("refs/convert/")
                                                             : 0;
    return start + strcspn(text + start, "/");
}

static gguf_str without_final_slashes(const char *text) {
    gguf_str rest = gguf_str_of(text);
    while (rest.size && text[rest.size - 1] == '/') rest.size--;
    return rest;
}

hub_address hub_address_of(const char *text) {
    hub_address address = { 0 };
    if (!gguf_starts_with(text, HUB_SCHEME)) return address;
    text += strlen(HUB_SCHEME);
    if (gguf_starts_with(text, "models/")) text += strlen("models/");
    size_t length = strcspn(text, "/@");
    if (text[length] == '/') length += 1 + strcspn(text + length + 1, "/@");
    address.name = (gguf_str){ text, length };

    const char *rest = text + length, *last_revision = strstr(rest, ".gguf@");
    if (*rest == '/' && last_revision) {
        address.revision = gguf_str_of(last_revision + strlen(".gguf@"));
        address.file = (gguf_str){ rest + 1, (size_t)(address.revision.data - rest - 2) };
    } else if (*rest == '/' && gguf_ends_with(rest, ".gguf")) {
        address.file = gguf_str_of(rest + 1);
    } else if (*rest == '@') {
        const char *end = rest + 1 + revision_length(rest + 1);
        if (gguf_ends_with(end, ".gguf")) address.file = gguf_str_of(end + 1);
        address.revision = address.file.data ? (gguf_str){ rest + 1, (size_t)(end - rest - 1) }
                                             : without_final_slashes(rest + 1);
    } else if (*rest) {
        address.name = without_final_slashes(text);
    }
    return address;
}
