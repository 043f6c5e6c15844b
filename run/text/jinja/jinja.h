/* The part of Jinja that chat templates use, set up as transformers sets up jinja2. See docs/tokenizers.md.
 */
#ifndef RUN_TEXT_JINJA_JINJA_H
#define RUN_TEXT_JINJA_JINJA_H

#include "run/text/jinja/syntax.h"

/* `first` comes from jinja_parse(), in `j` or in a context that outlives it. `variables` is a dictionary. If
 * j->failed afterwards, the error has the line, and its status says why: GGUF_ERR_FORMAT       the template
 * is broken, or broke on these variables GGUF_ERR_ARGUMENT     it called raise_exception()
 *   GGUF_ERR_UNSUPPORTED  it needs something outside the subset
 *   GGUF_ERR_MEMORY       it passed a limit */
jinja_text jinja_render(jinja *j, const jinja_node *first, jinja_list variables);

#endif
