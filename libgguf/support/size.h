/* Sizes as people type them. */
#ifndef LIBGGUF_SUPPORT_SIZE_H
#define LIBGGUF_SUPPORT_SIZE_H

#include <stdbool.h>
#include <stdint.h>

/* Such as 500M, 2G or 4GiB. */
bool gguf_parse_size(const char *text, bool may_be_zero, uint64_t *bytes);

#endif
