/* --html: one page that needs nothing else. It holds the results as JSON, and a script that draws them. */
#ifndef INSPECT_HTML_PAGE_H
#define INSPECT_HTML_PAGE_H

#include "inspect/check/check.h"
#include "inspect/diff/diff.h"
#include "inspect/show/stats.h"
#include "libgguf/support/outfile.h"

typedef struct {
    const gguf_source *sources[2];    /* The second only with `diff`. */
    const inspect_stats *stats[2];    /* Optional. */
    const inspect_findings *findings; /* Optional. */
    const diff_result *diff;          /* Optional. */
} html_page;

/* Writes and commits the file. */
bool html_write(const html_page *page, gguf_outfile *file, gguf_error *err);

#endif
