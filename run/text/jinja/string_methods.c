/* The methods of Python's strings. */
#include <utf8proc.h>

#include "run/text/jinja/builtins.h"
#include "run/text/jinja/operators.h"
#include "run/text/jinja/print.h"

static jinja_value strip(jinja *j, const jinja_request *r) {
    jinja_text set = jinja_is_given(r->given[0]) ? jinja_as_text(j, r->given[0]) : jinja_text_of("");
    return jinja_string(
        jinja_strip(j, r->subject.text, jinja_is_given(r->given[0]) ? &set : NULL, (unsigned)r->variant));
}

static jinja_value recase(jinja *j, const jinja_request *r) {
    return jinja_string(jinja_recase(j, r->subject.text, (jinja_case)r->variant));
}

/* The subject between the optional second and third arguments. */
static jinja_text searched_part(jinja *j, const jinja_request *r) {
    if (!jinja_is_given(r->given[1]) && !jinja_is_given(r->given[2])) return r->subject.text;
    jinja_value start = jinja_int(jinja_int_or(j, r->given[1], 0));
    jinja_value end = jinja_int(jinja_int_or(j, r->given[2], INT64_MAX));
    return jinja_as_text(j, jinja_slice(j, r->subject, start, end, jinja_none()));
}

static bool has_at_side(jinja *j, jinja_text text, jinja_text part, int side) {
    return part.size <= text.size && jinja_step(j, 1 + part.size / 64) &&
           jinja_holds_at(text, side == JINJA_LEFT ? 0 : text.size - part.size, part);
}

static jinja_value has_affix(jinja *j, const jinja_request *r) {
    jinja_text text = searched_part(j, r);
    jinja_value given = r->given[0];
    jinja_list choices = given.kind == JINJA_TUPLE ? given.list : (jinja_list){ &given, 1 };
    for (size_t i = 0; i < choices.count; i++)
        if (has_at_side(j, text, jinja_as_text(j, choices.items[i]), r->variant)) return jinja_bool(true);
    return jinja_bool(false);
}

static jinja_value remove_affix(jinja *j, const jinja_request *r) {
    jinja_text text = r->subject.text, affix = jinja_as_text(j, r->given[0]);
    if (!has_at_side(j, text, affix, r->variant)) return r->subject;
    size_t start = r->variant == JINJA_LEFT ? affix.size : 0;
    return jinja_string(jinja_cut(text, start, start + text.size - affix.size));
}

static size_t find_from_side(jinja *j, jinja_text text, jinja_text part, int side) {
    return side == JINJA_LEFT ? jinja_find(j, text, part, 0) : jinja_find_last(j, text, part);
}

static jinja_value find(jinja *j, const jinja_request *r) {
    jinja_text whole = r->subject.text, text = searched_part(j, r);
    size_t at = find_from_side(j, text, jinja_as_text(j, r->given[0]), r->variant);
    if (at == JINJA_NOWHERE || j->failed) return jinja_int(-1);
    return jinja_int(
        (int64_t)jinja_character_count(j, jinja_cut(whole, 0, (size_t)(text.data - whole.data) + at)));
}

static jinja_value index_of(jinja *j, const jinja_request *r) {
    jinja_value index = find(j, r);
    return index.integer < 0 ? jinja_fail(j, "index() does not find its string") : index;
}

/* The whitespace character nearest to that side, or an empty text. */
static jinja_text nearest_space(jinja *j, jinja_text text, int side) {
    jinja_text found = jinja_cut(text, 0, 0);
    for (size_t start = 0, end = 0; end < text.size && jinja_step(j, 1); start = end) {
        if (jinja_is_space(jinja_next_character(text, &end))) found = jinja_cut(text, start, end);
        if (found.size && side == JINJA_LEFT) break;
    }
    return found;
}

/* Cuts `most` times, or everywhere if that is negative. With no separator it cuts at runs of whitespace. The
 * pieces come in the order in which they are cut off. */
static jinja_list cut_pieces(jinja *j, jinja_text rest, const jinja_text *separator, int64_t most, int side) {
    jinja_list pieces = { 0 };
    if (separator && !separator->size) jinja_fault(j, "a string cannot be split at an empty one");
    while (!j->failed) {
        if (!separator) rest = jinja_strip(j, rest, NULL, (unsigned)side);
        jinja_text gap = separator ? *separator : nearest_space(j, rest, side);
        size_t at =
            gap.size && (int64_t)pieces.count != most ? find_from_side(j, rest, gap, side) : JINJA_NOWHERE;
        if (at == JINJA_NOWHERE) break;
        jinja_text before = jinja_cut(rest, 0, at), after = jinja_cut(rest, at + gap.size, rest.size);
        jinja_push(j, &pieces, jinja_string(side == JINJA_LEFT ? before : after));
        rest = side == JINJA_LEFT ? after : before;
    }
    if (separator || rest.size) jinja_push(j, &pieces, jinja_string(rest));
    return pieces;
}

static jinja_value split(jinja *j, const jinja_request *r) {
    jinja_text separator = jinja_is_given(r->given[0]) ? jinja_as_text(j, r->given[0]) : jinja_text_of("");
    jinja_list pieces = cut_pieces(j, r->subject.text, jinja_is_given(r->given[0]) ? &separator : NULL,
                                   jinja_int_or(j, r->given[1], -1), r->variant);
    return jinja_slice(j, jinja_collection(JINJA_LIST, pieces), jinja_none(), jinja_none(),
                       jinja_int(r->variant == JINJA_LEFT ? 1 : -1));
}

static bool ends_line(uint32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static jinja_value split_lines(jinja *j, const jinja_request *r) {
    jinja_text text = r->subject.text;
    jinja_list lines = { 0 };
    size_t line = 0;
    for (size_t start = 0, end = 0; end < text.size && jinja_step(j, 1); start = end) {
        if (!ends_line(jinja_next_character(text, &end))) continue;
        end += jinja_holds_at(text, start, jinja_text_of("\r\n"));
        jinja_push(j, &lines, jinja_string(jinja_cut(text, line, jinja_truth(r->given[0]) ? end : start)));
        line = end;
    }
    if (line < text.size) jinja_push(j, &lines, jinja_string(jinja_cut(text, line, text.size)));
    return jinja_collection(JINJA_LIST, lines);
}

static jinja_value join_with(jinja *j, jinja_text separator, jinja_list pieces) {
    jinja_text out = jinja_text_of("");
    for (size_t i = 0; i < pieces.count && !j->failed; i++) {
        if (i) jinja_append(j, &out, separator);
        jinja_append(j, &out, jinja_as_text(j, pieces.items[i]));
    }
    return jinja_string(out);
}

static jinja_value join(jinja *j, const jinja_request *r) {
    return join_with(j, r->subject.text, jinja_items(j, r->given[0]));
}

static jinja_value replace(jinja *j, const jinja_request *r) {
    jinja_text old = jinja_as_text(j, r->given[0]);
    if (!old.size) jinja_refuse(j, "replacement of", gguf_str_of(""));
    jinja_list pieces = cut_pieces(j, r->subject.text, &old, jinja_int_or(j, r->given[2], -1), JINJA_LEFT);
    return join_with(j, jinja_str(j, r->given[1]), pieces);
}

static jinja_value count(jinja *j, const jinja_request *r) {
    jinja_text text = searched_part(j, r), part = jinja_as_text(j, r->given[0]);
    if (!part.size) return jinja_int((int64_t)jinja_character_count(j, text) + 1);
    return jinja_int((int64_t)cut_pieces(j, text, &part, -1, JINJA_LEFT).count - 1);
}

static jinja_value format(jinja *j, const jinja_request *r) {
    return jinja_format_braces(j, r->subject.text, r->arguments.positional, r->arguments.named);
}

enum { SPACES, DIGITS };

static jinja_value has_only(jinja *j, const jinja_request *r) {
    for (size_t at = 0; at < r->subject.text.size && jinja_step(j, 1);) {
        uint32_t code = jinja_next_character(r->subject.text, &at);
        if (r->variant == SPACES ? !jinja_is_space(code)
                                 : utf8proc_category((int32_t)code) != UTF8PROC_CATEGORY_ND)
            return jinja_bool(false);
    }
    return jinja_bool(r->subject.text.size > 0);
}

static jinja_value has_case(jinja *j, const jinja_request *r) {
    bool is_lower = jinja_equal(j, r->subject, jinja_string(jinja_recase(j, r->subject.text, JINJA_LOWER)));
    bool is_upper = jinja_equal(j, r->subject, jinja_string(jinja_recase(j, r->subject.text, JINJA_UPPER)));
    return jinja_bool(is_lower != is_upper && is_upper == (r->variant == JINJA_UPPER));
}

const jinja_builtin jinja_string_methods[] = {
    { "strip", "chars", strip, JINJA_LEFT | JINJA_RIGHT },
    { "lstrip", "chars", strip, JINJA_LEFT },
    { "rstrip", "chars", strip, JINJA_RIGHT },
    { "split", "sep maxsplit", split, JINJA_LEFT },
    { "rsplit", "sep maxsplit", split, JINJA_RIGHT },
    { "splitlines", "keepends", split_lines },
    { "startswith", "prefix start end", has_affix, JINJA_LEFT },
    { "endswith", "suffix start end", has_affix, JINJA_RIGHT },
    { "removeprefix", "prefix", remove_affix, JINJA_LEFT },
    { "removesuffix", "suffix", remove_affix, JINJA_RIGHT },
    { "find", "sub start end", find, JINJA_LEFT },
    { "rfind", "sub start end", find, JINJA_RIGHT },
    { "index", "sub start end", index_of, JINJA_LEFT },
    { "count", "sub start end", count },
    { "replace", "old new count", replace },
    { "join", "iterable", join },
    { "format", "*", format },
    { "lower", "", recase, JINJA_LOWER },
    { "upper", "", recase, JINJA_UPPER },
    { "capitalize", "", recase, JINJA_CAPITAL },
    { "title", "", recase, JINJA_TITLE_METHOD },
    { "isspace", "", has_only, SPACES },
    { "isdigit", "", has_only, DIGITS },
    { "islower", "", has_case, JINJA_LOWER },
    { "isupper", "", has_case, JINJA_UPPER },
    { 0 },
};
