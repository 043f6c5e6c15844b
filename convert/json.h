/* JSON as Python writes it and people edit it, read through cJSON. */
#ifndef CONVERT_JSON_H
#define CONVERT_JSON_H

#include <cJSON.h>

#include "libgguf/support/env.h"
#include "libgguf/support/str.h"

/* Parses one object, correcting what cJSON gets wrong: NaN and Infinity are numbers, \u0000 does not cut a
 * string, the last of two equal keys wins, and trailing junk is an error. `name` stands for the text in
 * messages. Release with cJSON_Delete(). */
cJSON *json_parse(gguf_str text, const char *name, gguf_error *err);
/* The same for a value of any type. */
cJSON *json_parse_any(gguf_str text, const char *name, gguf_error *err);
/* json_parse() for a file, which may have a byte order mark or be UTF-16. */
cJSON *json_read(const char *path, gguf_env *env, gguf_error *err);
/* Reads FOLDER/NAME if it exists. If it does not, succeeds with `*out` NULL. */
bool json_read_optional(const char *folder, const char *name, cJSON **out, gguf_env *env, gguf_error *err);

/* The member with exactly that name. NULL if it is absent or null, or if `object` is NULL or no object. */
const cJSON *json_member(const cJSON *object, const char *name);
/* That member if it is a string, or `fallback`. */
const char *json_text(const cJSON *object, const char *name, const char *fallback);
/* Whether `item` is a whole number that a double holds exactly. */
bool json_integer(const cJSON *item, int64_t *out);

typedef struct {
    char text[96];
} json_shown;

/* For a message: the value in JSON if it is short, and "missing" for NULL. */
json_shown json_show(const cJSON *item);

/* In parsed strings and names a NUL is spelled with these two bytes, which valid UTF-8 never has. */
#define JSON_NUL "\xc0\x80"
/* Copies such a string with true NULs. `out` has room for `text`, and may be it. */
gguf_str json_restore_nuls(const char *text, char *out);

#endif
