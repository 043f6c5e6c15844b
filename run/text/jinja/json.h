/* JSON as Python's json module reads and writes it. A prompt repeats its input to the digit, so 1 and 1.0
 * must stay apart, which they do not in cJSON. */
#ifndef RUN_TEXT_JINJA_JSON_H
#define RUN_TEXT_JINJA_JSON_H

#include "run/text/jinja/value.h"

/* The value holds copies, which are foreign where the text is. Errors give the line in `text`. */
jinja_value jinja_json_read(jinja *j, jinja_text text);
/* For a record of a data set, which may carry hashes: integers of more than 64 bits are rounded. `text`
 * starts in that line of its file. */
jinja_value jinja_json_read_record(jinja *j, jinja_text text, unsigned line);

typedef struct {
    bool ascii_only, sorts_keys, breaks_lines;
    jinja_text indent, after_item, after_key;
} jinja_json_style;

/* json.dumps(ensure_ascii=False): one line, with a space after each comma and colon. */
jinja_json_style jinja_json_plain(void);
jinja_text jinja_json_write(jinja *j, jinja_value value, const jinja_json_style *style);

#endif
