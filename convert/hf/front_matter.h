/* The YAML between the "---" lines that start a model card: just enough for top-level texts and lists. */
#ifndef CONVERT_HF_FRONT_MATTER_H
#define CONVERT_HF_FRONT_MATTER_H

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* Start from { 0 }. */
typedef struct {
    gguf_str *items; /* Borrowed from the card. */
    size_t count, capacity, seen;
    bool incomplete; /* An item was more than a plain or quoted text on one line, and was left out. */
} front_matter_list;

/* Empty if the card has none. Its lines end with LF. */
gguf_str front_matter_of(const char *card);
/* Appends the value of the field `name`, or each of its items, unless `list` has it already. */
bool front_matter_collect(gguf_str matter, const char *name, front_matter_list *list, gguf_error *err);

#endif
