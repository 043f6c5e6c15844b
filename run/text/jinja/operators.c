#include "run/text/jinja/operators.h"

#include <math.h>

#include "run/text/jinja/print.h"

const char *const jinja_operator_spellings[] = {
    "**", "*", "/", "//", "%", "~", "+", "-", "==", "!=", "<", "<=", ">", ">=", "in", "not",
};

/* These three also store the result, if it fits. */
static bool power_overflows(int64_t base, int64_t exponent, int64_t *out) {
    for (*out = 1; exponent; exponent >>= 1)
        if ((exponent & 1 && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static bool division_overflows(jinja_operator op, int64_t a, int64_t b, int64_t *out) {
    if (a == INT64_MIN && b == -1) return true;
    bool rounded_up = a % b && (a < 0) != (b < 0);
    *out = op == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static bool integers_overflow(jinja_operator op, int64_t a, int64_t b, int64_t *out) {
    switch (op) {
    case JINJA_ADD: return __builtin_add_overflow(a, b, out);
    case JINJA_SUBTRACT: return __builtin_sub_overflow(a, b, out);
    case JINJA_MULTIPLY: return __builtin_mul_overflow(a, b, out);
    case JINJA_POWER: return power_overflows(a, b, out);
    default: return division_overflows(op, a, b, out);
    }
}

static double on_reals(jinja_operator op, double a, double b) {
    switch (op) {
    case JINJA_ADD: return a + b;
    case JINJA_SUBTRACT: return a - b;
    case JINJA_MULTIPLY: return a * b;
    case JINJA_POWER: return pow(a, b);
    case JINJA_DIVIDE: return a / b;
    default: break;
    }
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return op == JINJA_MODULO ? copysign(remainder, b) : round((a - remainder) / b);
}

static jinja_value on_numbers(jinja *j, jinja_operator op, jinja_value a, jinja_value b) {
    if (op >= JINJA_DIVIDE && op <= JINJA_MODULO && jinja_real(b) == 0)
        return jinja_fail(j, "division by zero");
    if (!jinja_is_whole(a) || !jinja_is_whole(b) || op == JINJA_DIVIDE ||
        (op == JINJA_POWER && b.integer < 0))
        return jinja_float(on_reals(op, jinja_real(a), jinja_real(b)));
    int64_t result = 0;
    if (integers_overflow(op, a.integer, b.integer, &result))
        jinja_error(j, GGUF_ERR_UNSUPPORTED, "an integer of more than 64 bits is not supported");
    return jinja_int(result);
}

static void push_all(jinja *j, jinja_list *list, jinja_list more) {
    for (size_t i = 0; i < more.count; i++) jinja_push(j, list, more.items[i]);
}

static bool is_sequence(jinja_value value) { return value.kind == JINJA_STRING || jinja_is_array(value); }

static jinja_value concatenate(jinja *j, jinja_value a, jinja_value b) {
    if (a.kind != JINJA_STRING) {
        jinja_list both = { 0 };
        push_all(j, &both, a.list);
        push_all(j, &both, b.list);
        return jinja_collection(a.kind, both);
    }
    if (a.is_markup || b.is_markup) {
        a = jinja_escape_html(j, a);
        b = jinja_escape_html(j, b);
    }
    jinja_append(j, &a.text, b.text);
    return a;
}

static jinja_value repeat(jinja *j, jinja_value sequence, int64_t times) {
    if (sequence.kind == JINJA_STRING) {
        jinja_text text = jinja_text_of("");
        jinja_put_repeated(j, &text, sequence.text, times);
        return jinja_string(text);
    }
    jinja_list list = { 0 };
    for (int64_t i = 0; i < times && jinja_step(j, 1); i++) push_all(j, &list, sequence.list);
    return jinja_collection(sequence.kind, list);
}

static jinja_value calculate(jinja *j, jinja_operator op, jinja_value a, jinja_value b) {
    if (jinja_is_number(a) && jinja_is_number(b)) return on_numbers(j, op, a, b);
    if (op == JINJA_ADD && is_sequence(a) && a.kind == b.kind) return concatenate(j, a, b);
    if (op == JINJA_MULTIPLY && is_sequence(a) && jinja_is_whole(b)) return repeat(j, a, b.integer);
    if (op == JINJA_MULTIPLY && is_sequence(b) && jinja_is_whole(a)) return repeat(j, b, a.integer);
    if (op == JINJA_MODULO && a.kind == JINJA_STRING) return jinja_format_percent(j, a.text, b);
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED)
        return jinja_mismatch(j, a.kind == JINJA_UNDEFINED ? a : b, "an operand");
    return jinja_fail(j, "%s does not apply to %s and %s", jinja_operator_spellings[op], jinja_kind_name(a),
                      jinja_kind_name(b));
}

static bool contains(jinja *j, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING)
        return jinja_find(j, whole.text, jinja_as_text(j, part), 0) != JINJA_NOWHERE;
    if (whole.kind == JINJA_DICT) return jinja_lookup(j, whole.list, part) != NULL;
    jinja_list items = jinja_items(j, whole);
    for (size_t i = 0; i < items.count && jinja_step(j, 1); i++)
        if (jinja_equal(j, items.items[i], part)) return true;
    return false;
}

jinja_value jinja_apply(jinja *j, jinja_operator op, jinja_value a, jinja_value b) {
    switch (op) {
    case JINJA_JOIN: return concatenate(j, jinja_string(jinja_str(j, a)), jinja_string(jinja_str(j, b)));
    case JINJA_EQUAL: return jinja_bool(jinja_equal(j, a, b));
    case JINJA_UNEQUAL: return jinja_bool(!jinja_equal(j, a, b));
    case JINJA_LESS: return jinja_bool(jinja_order(j, a, b) < 0);
    case JINJA_AT_MOST: return jinja_bool(jinja_order(j, a, b) <= 0);
    case JINJA_MORE: return jinja_bool(jinja_order(j, a, b) > 0);
    case JINJA_AT_LEAST: return jinja_bool(jinja_order(j, a, b) >= 0);
    case JINJA_IN: return jinja_bool(contains(j, b, a));
    case JINJA_NOT_IN: return jinja_bool(!contains(j, b, a));
    default: return calculate(j, op, a, b);
    }
}
