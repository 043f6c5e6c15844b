#include "libgguf/file_type.h"

#include <stddef.h>

#define ENTRY(name, id) [id] = #name,
static const char *const names[GGUF_FILE_TYPE_COUNT] = { GGUF_FILE_TYPES(ENTRY) };

const char *gguf_file_type_name(uint64_t id) { return id < GGUF_FILE_TYPE_COUNT ? names[id] : NULL; }
