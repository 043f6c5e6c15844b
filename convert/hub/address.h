/* hf://[models/]ORG/NAME[@REVISION][/PATH.gguf]. A file's revision may also come last. */
#ifndef CONVERT_HUB_ADDRESS_H
#define CONVERT_HUB_ADDRESS_H

#include "libgguf/support/str.h"

#define HUB_SCHEME "hf://"

/* Parts of the text, not yet checked or decoded. One that is absent has NULL for its `data`. */
typedef struct {
    gguf_str name, revision, file;
} hub_address;

/* All are absent if `text` does not start with the scheme. */
hub_address hub_address_of(const char *text);

#endif
