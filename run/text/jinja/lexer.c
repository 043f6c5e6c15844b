#include "run/text/jinja/lexer.h"

#include <ctype.h>

#include "run/text/jinja/scan.h"

typedef struct {
    jinja_scanner s;
    jinja_token *last;
} lexer;

static void emit(lexer *l, jinja_token token) {
    jinja_token *copy = jinja_alloc(l->s.j, 1, sizeof token);
    if (!copy) return;
    *copy = token;
    copy->next = copy;
    l->last->next = copy;
    l->last = copy;
}

static void emit_symbol(lexer *l, const char *symbol) {
    emit(l, (jinja_token){ JINJA_TOKEN_SYMBOL, l->s.j->line, jinja_text_of(symbol) });
}

/* Every line ending becomes LF, and the last is dropped. */
static jinja_text normalize_lines(jinja *j, gguf_str source) {
    jinja_text text = jinja_borrow(source), out = jinja_text_of("");
    size_t at = 0;
    for (size_t end; (end = jinja_find(j, text, jinja_text_of("\r"), at)) != JINJA_NOWHERE; at = end + 1) {
        jinja_append(j, &out, jinja_cut(text, at, end));
        if (!jinja_holds_at(text, end, jinja_text_of("\r\n"))) jinja_put(j, &out, "\n");
    }
    jinja_append(j, &out, jinja_cut(text, at, text.size));
    out.size -= out.size && out.data[out.size - 1] == '\n';
    return out;
}

/* The text up to the tag `length` bytes ahead. A minus in that tag takes all the whitespace before it.
 * Without a sign, a statement or a comment takes the indentation of its line (lstrip_blocks). */
static void lex_text(lexer *l, size_t length) {
    jinja_scanner *s = &l->s;
    unsigned line = s->j->line;
    bool starts_line = !s->at || s->text.data[s->at - 1] == '\n';
    jinja_text text = jinja_advance(s, length), stripped = jinja_strip(s->j, text, NULL, JINJA_RIGHT);
    if (jinja_peek(s, 2) == '-') {
        text = stripped;
    } else if (jinja_peek_in(s, 1, "%#") && jinja_peek(s, 2) != '+') {
        size_t end = text.size;
        while (end > stripped.size && text.data[end - 1] != '\n') end--;
        if (end > stripped.size || (!end && starts_line)) text.size = end;
    }
    if (text.size) emit(l, (jinja_token){ JINJA_TOKEN_TEXT, line, text });
}

static void take_opener(jinja_scanner *s) { jinja_advance(s, 2 + (size_t)jinja_peek_in(s, 2, "+-")); }

/* Passes the end of a tag if that is next, and the whitespace that goes with it: all after a minus, and
 * without a sign the newline after a statement or a comment (trim_blocks). */
static bool take_closer(jinja_scanner *s, const char *closer) {
    bool is_block = *closer != '}';
    char sign = jinja_peek_in(s, 0, is_block ? "+-" : "-") ? jinja_peek(s, 0) : 0;
    if (!jinja_holds_at(s->text, s->at + !!sign, jinja_text_of(closer))) return false;
    jinja_advance(s, 2 + (size_t) !!sign);
    if (sign == '-') jinja_skip_spaces(s);
    if (!sign && is_block) jinja_take(s, "\n");
    return true;
}

static void fail_unclosed(jinja *j, unsigned line, const char *closer) {
    j->line = line;
    jinja_fault(j, "the %s that should close this is missing", closer);
}

static void lex_comment(jinja_scanner *s) {
    unsigned line = s->j->line;
    take_opener(s);
    while (!take_closer(s, "#}")) {
        if (s->at == s->text.size) {
            fail_unclosed(s->j, line, "#}");
            return;
        }
        jinja_advance(s, 1);
    }
}

/* Whether the tag `ahead` holds only that name. If so, `*after` stands at its closer. */
static bool is_bare_tag(const jinja_scanner *s, size_t ahead, const char *name, jinja_scanner *after) {
    if (jinja_peek(s, ahead) != '{' || jinja_peek(s, ahead + 1) != '%') return false;
    unsigned line = s->j->line;
    *after = (jinja_scanner){ s->j, s->text, s->at + ahead };
    take_opener(after);
    jinja_skip_spaces(after);
    bool found = jinja_take(after, name);
    jinja_skip_spaces(after);
    found = found && take_closer(&(jinja_scanner){ s->j, s->text, after->at }, "%}");
    s->j->line = line;
    return found;
}

static bool lex_raw(lexer *l) {
    jinja_scanner *s = &l->s, after;
    unsigned line = s->j->line;
    if (!is_bare_tag(s, 0, "raw", &after)) return false;
    jinja_advance(s, after.at - s->at);
    if (!jinja_take(s, "%}")) take_closer(s, "%}"); /* This tag alone keeps its newline. */
    for (size_t length = 0; length < s->text.size - s->at; length++) {
        if (!is_bare_tag(s, length, "endraw", &after)) continue;
        lex_text(l, length);
        jinja_advance(s, after.at - s->at);
        return take_closer(s, "%}");
    }
    fail_unclosed(s->j, line, "{% endraw %}");
    return true;
}

static bool is_in_name(char c) { return isalnum((uint8_t)c) || c == '_'; }

static void lex_symbol(jinja_scanner *s) {
    static const char *const pairs[] = { "==", "!=", "<=", ">=", "//", "**" };
    for (size_t i = 0; i < GGUF_COUNT_OF(pairs); i++)
        if (jinja_take(s, pairs[i])) return;
    size_t end = s->at;
    jinja_next_character(s->text, &end);
    bool is_known = jinja_peek_in(s, 0, "+-*/%~<>=.,:|()[]{}");
    jinja_text symbol = jinja_advance(s, end - s->at);
    if (!is_known) jinja_fault(s->j, "the character %.*s does not belong in a tag", JINJA_SHOW(symbol));
}

static void lex_word(lexer *l) {
    jinja_scanner *s = &l->s;
    size_t start = s->at;
    jinja_token token = { JINJA_TOKEN_LITERAL, s->j->line };
    if (jinja_peek_in(s, 0, "'\"")) {
        token.value = jinja_scan_string(s, false);
    } else if (isdigit((uint8_t)jinja_peek(s, 0))) {
        token.value = jinja_scan_number(s, s->text.data[start - 1] == '.'); /* a.0.1 has two indices. */
    } else if (is_in_name(jinja_peek(s, 0))) {
        token.kind = JINJA_TOKEN_NAME;
        while (is_in_name(jinja_peek(s, 0))) s->at++;
    } else {
        token.kind = JINJA_TOKEN_SYMBOL;
        lex_symbol(s);
    }
    token.spelling = jinja_cut(s->text, start, s->at);
    emit(l, token);
}

static void lex_tag(lexer *l, const char *opener, const char *closer) {
    jinja_scanner *s = &l->s;
    unsigned line = s->j->line;
    emit_symbol(l, opener);
    take_opener(s);
    for (int braces = 0; !s->j->failed; lex_word(l)) { /* Inside a dictionary, }} closes no tag. */
        jinja_skip_spaces(s);
        jinja_token end = { JINJA_TOKEN_SYMBOL, s->j->line, jinja_text_of(closer) };
        if (braces <= 0 && take_closer(s, closer)) {
            emit(l, end);
            return;
        }
        if (s->at == s->text.size) break;
        braces += (jinja_peek(s, 0) == '{') - (jinja_peek(s, 0) == '}');
    }
    fail_unclosed(s->j, line, closer);
}

const jinja_token *jinja_lex(jinja *j, gguf_str source) {
    size_t valid = gguf_utf8_valid_prefix(source.data, source.size);
    if (valid < source.size) jinja_fault(j, "it is not UTF-8 at byte offset %zu", valid);
    jinja_token head = { 0 };
    lexer l = { { j, normalize_lines(j, source) }, &head };
    jinja_scanner *s = &l.s;
    j->line = 1;
    while (s->at < s->text.size && !j->failed) {
        size_t length = 0, left = s->text.size - s->at;
        while (length < left && !(jinja_peek(s, length) == '{' && jinja_peek_in(s, length + 1, "{%#")))
            length++;
        lex_text(&l, length);
        if (jinja_peek(s, 1) == '#')
            lex_comment(s);
        else if (jinja_peek(s, 1) == '{')
            lex_tag(&l, "{{", "}}");
        else if (length < left && !lex_raw(&l))
            lex_tag(&l, "{%", "%}");
    }
    emit(&l, (jinja_token){ JINJA_TOKEN_END, j->line, jinja_text_of("") });
    return j->failed ? NULL : head.next;
}
