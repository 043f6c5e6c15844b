/* What operators, dots and subscripts do. */
#ifndef RUN_TEXT_JINJA_OPERATORS_H
#define RUN_TEXT_JINJA_OPERATORS_H

#include "run/text/jinja/value.h"

/* Those of one precedence stand together. */
typedef enum {
    JINJA_POWER,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_JOIN,
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_MORE,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

extern const char *const jinja_operator_spellings[]; /* Of "not in", the first word. */

jinja_value jinja_apply(jinja *j, jinja_operator op, jinja_value a, jinja_value b);

/* object.name tries a method before a key, and object[key] a key before a method. What is missing is
 * undefined, but an undefined object is a fault. */
jinja_value jinja_attribute(jinja *j, jinja_value object, jinja_text name);
jinja_value jinja_item(jinja *j, jinja_value object, jinja_value key);
/* Each bound is an integer or none. */
jinja_value jinja_slice(jinja *j, jinja_value object, jinja_value start, jinja_value end, jinja_value step);

#endif
