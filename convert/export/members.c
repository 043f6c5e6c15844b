#include "convert/export/members.h"

#include "libgguf/support/str.h"

const char *member_string_end(const char *text) {
    for (text++; *text != '"'; text++) text += *text == '\\';
    return text;
}

/* The end of the value or the name that starts at `text`. */
static const char *skip(const char *text) {
    const char *end = text;
    for (size_t depth = 0; *text && (depth || !strchr(",:}", *text)); text++) {
        if (*text == '"') text = member_string_end(text);
        depth += (*text == '{' || *text == '[') - (size_t)(*text == '}' || *text == ']');
        if (!strchr(JSON_SPACE, *text)) end = text + 1;
    }
    return end;
}

bool member_next(const char **at, member *m) {
    if (**at == '}') return false;
    m->start = *at + 1;
    m->name = m->start + strspn(m->start, JSON_SPACE);
    if (*m->name != '"') return false;
    m->value = skip(m->name);
    m->value += strspn(m->value, JSON_SPACE ":");
    m->end = skip(m->value);
    *at = m->end + strspn(m->end, JSON_SPACE);
    return true;
}

bool member_is(const member *m, const char *name) {
    return gguf_starts_with(m->name + 1, name) && m->name[1 + strlen(name)] == '"';
}
