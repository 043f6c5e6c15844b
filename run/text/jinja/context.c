#include "run/text/jinja/context.h"

#include <stdarg.h>
#include <stdio.h>

void jinja_release(jinja *j) { gguf_arena_free(&j->arena); }

void jinja_error(jinja *j, gguf_status status, const char *format, ...) {
    if (j->failed) return;
    j->failed = true;
    char what[sizeof j->err->what];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    if (j->line)
        gguf_error_set(j->err, status, "line %u: %s", j->line, what);
    else
        gguf_error_set(j->err, status, "%s", what);
}

void jinja_refuse(jinja *j, const char *what, gguf_str name) {
    jinja_error(j, GGUF_ERR_UNSUPPORTED, "the %s \"%.*s\" is not supported", what, JINJA_SHOW(name));
}

void *jinja_alloc(jinja *j, size_t count, size_t size) {
    const uint64_t most = JINJA_MOST_MEMORY_MIB * GGUF_MIB;
    if (count > most / size || j->arena.size + count * size > most)
        jinja_error(j, GGUF_ERR_MEMORY, "it passes the limit of %d MiB of memory", JINJA_MOST_MEMORY_MIB);
    if (j->failed) return NULL;
    void *block = gguf_arena_alloc(&j->arena, count, size, j->err);
    j->failed = !block;
    return block;
}

bool jinja_step(jinja *j, uint64_t steps) {
    if ((j->steps += steps) > JINJA_MOST_STEPS)
        jinja_error(j, GGUF_ERR_MEMORY, "it passes the limit of %d steps", JINJA_MOST_STEPS);
    return !j->failed;
}

bool jinja_enter(jinja *j) {
    if (j->depth == JINJA_MOST_DEPTH)
        jinja_error(j, GGUF_ERR_MEMORY, "it passes the limit of %d levels of depth", JINJA_MOST_DEPTH);
    if (!jinja_step(j, 1)) return false;
    j->depth++;
    return true;
}

int jinja_word_index(const char *list, gguf_str word) {
    for (int index = 0; *list; index++) {
        size_t length = strcspn(list, " ");
        if (gguf_str_equal((gguf_str){ list, length }, word)) return index;
        list += length + (list[length] == ' ');
    }
    return -1;
}
