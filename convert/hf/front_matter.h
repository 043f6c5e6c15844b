/* The YAML between the "---" lines that start a model card, read through libyaml. */
#ifndef CONVERT_HF_FRONT_MATTER_H
#define CONVERT_HF_FRONT_MATTER_H

#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* From the first "---" up to the second. Empty if the card has none. Its lines must end with LF. */
gguf_str front_matter_of(const char *card);

typedef struct {
    struct front_matter_node *nodes; /* In the order of the text. */
    size_t count, capacity;
    gguf_strmap anchors; /* To the numbers of the nodes. */
    gguf_arena texts;
} front_matter;

/* Fails only for lack of memory. Where the YAML is invalid, too long or too deep, it keeps what it has
 * read, with a note that names `path`. Free `matter` even after a failure. */
bool front_matter_parse(front_matter *matter, const char *card, const char *path, const gguf_env *env,
                        gguf_error *err);
void front_matter_free(front_matter *matter);

/* Start from { 0 }, and free() the items. */
typedef struct {
    gguf_str *items; /* Their texts are borrowed from the front matter. */
    size_t count, capacity;
    size_t seen, seen_bytes; /* Repeated items too. */
    bool incomplete;         /* An item was no text, or was past the limits, and was left out. */
} front_matter_list;

/* Appends the value of the top-level field `name`, or each of its items, unless `list` has it already. */
bool front_matter_collect(const front_matter *matter, const char *name, front_matter_list *list,
                          gguf_error *err);

#endif
