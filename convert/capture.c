#include "convert/capture.h"

#include <errno.h>

bool capture_begin(capture *c, gguf_error *err) {
    *c = (capture){ .earlier_errno = errno };
    errno = 0;
    return (c->stream = open_memstream(&c->text, &c->size)) || gguf_fail_memory(err);
}

/* When glibc cannot grow the text it drops bytes, and only errno tells. */
bool capture_end(capture *c, gguf_error *err) {
    bool ok = !ferror(c->stream);
    ok = fclose(c->stream) == 0 && ok && errno != ENOMEM && c->text;
    errno = c->earlier_errno;
    return ok || gguf_fail_memory(err);
}
