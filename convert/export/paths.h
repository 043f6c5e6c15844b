/* transformers writes down where it found a model's files, which tells a user's name and projects. */
#ifndef CONVERT_EXPORT_PATHS_H
#define CONVERT_EXPORT_PATHS_H

#include "libgguf/support/memory.h"

/* Appends valid JSON without the members, at any depth, that hold such paths. Every other byte stays. */
void export_drop_paths(const char *json, gguf_buffer *out);

#endif
