/* The user's own choices of type: PATTERN=TYPE, where the pattern is a regular expression to find in
 * a name. */
#ifndef QUANT_PIPELINE_PLAN_OVERRIDES_H
#define QUANT_PIPELINE_PLAN_OVERRIDES_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* Start from { 0 }. */
typedef struct {
    struct override *items;
    size_t count, capacity;
    /* A saved plan has a pattern for each tensor. Such whole names are looked up, and only the rest
     * is tried. */
    gguf_strmap names; /* In lower case, to their items. */
    size_t *searches, search_count, search_capacity;
} overrides;

/* A type that can be written, by name in any case. `option` is for the message. */
bool overrides_parse_type(const char *name, const char *option, gguf_dtype *dtype, gguf_error *err);

bool overrides_add(overrides *list, gguf_str text, gguf_error *err);
/* Any number of them, separated by white space. */
bool overrides_add_file(overrides *list, const char *path, gguf_env *env, gguf_error *err);
/* The type of the first one that matches, or GGUF_DTYPE_COUNT. A `first` other than GGUF_DTYPE_COUNT takes
 * precedence over them all. */
gguf_dtype overrides_match(overrides *list, const gguf_tensor *tensor, gguf_dtype first);
/* After every tensor has been matched: fails if one of them applied to none, as that is a mistake. One that
 * was always overruled gets a note. */
bool overrides_check_used(const overrides *list, const gguf_env *env, gguf_error *err);
void overrides_free(overrides *list);

#endif
