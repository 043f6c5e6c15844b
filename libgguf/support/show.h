/* Amounts and untrusted text, as people should see them. */
#ifndef LIBGGUF_SUPPORT_SHOW_H
#define LIBGGUF_SUPPORT_SHOW_H

#include <stdio.h>

#include "libgguf/support/str.h"

typedef struct {
    char text[24];
} show_amount;

/* For printf: show_bytes(n).text is "91.7 MB", show_count(n).text "134.5 M". */
show_amount show_bytes(uint64_t bytes);
show_amount show_count(uint64_t count);
show_amount show_duration(double seconds);

/* Whether a terminal would act on the character, or it would break the line or turn its direction. */
bool show_is_control(uint32_t code);

/* Writes text from a file or a command line on one line, with such characters and invalid bytes escaped. */
void show_escaped(FILE *stream, gguf_str text);
void show_name(FILE *stream, const char *name);
/* Takes a piece off `text`, and returns what show_escaped() writes for it. Safe in a signal handler. */
gguf_str show_next(gguf_str *text, char escape[4]);

/* Writes the text that a program was asked for, such as a value or a reply. A file or a pipe gets exactly
 * these bytes. A terminal gets them escaped, but for line breaks and tabs. */
void show_data(FILE *stream, gguf_str text);

/* Writes a name as a code span of Markdown, which nothing in the name can end. */
void show_markdown(FILE *stream, gguf_str name, bool in_table);

/* For a command that a message suggests: `name` if a shell takes it as it is, or else `placeholder`. */
const char *show_in_command(const char *name, const char *placeholder);

#endif
