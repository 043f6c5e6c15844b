/* What may follow "is". */
#include "run/text/jinja/builtins.h"
#include "run/text/jinja/operators.h"
#include "run/text/jinja/print.h"

#define KIND(name) (1 << JINJA_##name)
/* An undefined value has a length, can be looped over and can be called, if only to fail. */
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static jinja_value is_of_kind(jinja *j, const jinja_request *r) {
    (void)j;
    return jinja_bool((unsigned)r->variant >> r->subject.kind & 1);
}

static jinja_value is_same(jinja *j, const jinja_request *r) {
    return jinja_bool(r->subject.kind == r->given[0].kind && jinja_equal(j, r->subject, r->given[0]));
}

static jinja_value is_bool(jinja *j, const jinja_request *r) {
    (void)j;
    return jinja_bool(r->subject.kind == JINJA_BOOL && r->subject.integer == r->variant);
}

static jinja_value compares(jinja *j, const jinja_request *r) {
    return jinja_apply(j, (jinja_operator)r->variant, r->subject, r->given[0]);
}

/* Whether the remainder of dividing by the argument, or else by 2, is the row's `variant`. */
static jinja_value leaves(jinja *j, const jinja_request *r) {
    jinja_value divisor = jinja_is_given(r->given[0]) ? r->given[0] : jinja_int(2);
    return jinja_bool(
        jinja_equal(j, jinja_apply(j, JINJA_MODULO, r->subject, divisor), jinja_int(r->variant)));
}

static jinja_value has_case(jinja *j, const jinja_request *r) {
    const jinja_builtin *method =
        jinja_find_method(JINJA_STRING, jinja_text_of(r->variant ? "isupper" : "islower"));
    return jinja_call(j, method, jinja_string(jinja_str(j, r->subject)), r->arguments);
}

const jinja_builtin jinja_tests[] = {
    { "defined", "", is_of_kind, ~KIND(UNDEFINED) },
    { "undefined", "", is_of_kind, KIND(UNDEFINED) },
    { "none", "", is_of_kind, KIND(NONE) },
    { "string", "", is_of_kind, KIND(STRING) },
    { "mapping", "", is_of_kind, KIND(DICT) },
    { "boolean", "", is_of_kind, KIND(BOOL) },
    { "integer", "", is_of_kind, KIND(INT) },
    { "float", "", is_of_kind, KIND(FLOAT) },
    { "number", "", is_of_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT) },
    { "sequence", "", is_of_kind, SEQUENCES },
    { "iterable", "", is_of_kind, SEQUENCES | KIND(GENERATOR) | KIND(LOOP) },
    { "callable", "", is_of_kind, KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP) },
    { "true", "", is_bool, true },
    { "false", "", is_bool, false },
    { "sameas", "other", is_same },
    { "eq equalto ==", "other", compares, JINJA_EQUAL },
    { "ne !=", "other", compares, JINJA_UNEQUAL },
    { "lt lessthan <", "other", compares, JINJA_LESS },
    { "le <=", "other", compares, JINJA_AT_MOST },
    { "gt greaterthan >", "other", compares, JINJA_MORE },
    { "ge >=", "other", compares, JINJA_AT_LEAST },
    { "in", "seq", compares, JINJA_IN },
    { "even", "", leaves, 0 },
    { "odd", "", leaves, 1 },
    { "divisibleby", "num", leaves, 0 },
    { "lower", "", has_case, false },
    { "upper", "", has_case, true },
    { 0 },
};
