/* Filters, tests, methods and global functions, as rows of tables. */
#ifndef RUN_TEXT_JINJA_BUILTINS_H
#define RUN_TEXT_JINJA_BUILTINS_H

#include "run/text/jinja/value.h"

enum { JINJA_MOST_PARAMETERS = 4 };

typedef struct {
    jinja_list positional;
    jinja_list named; /* A dictionary. */
} jinja_arguments;

typedef struct {
    jinja_value subject;                      /* What is filtered or tested, or has the method. */
    jinja_value given[JINJA_MOST_PARAMETERS]; /* By parameter; undefined where there is no argument. */
    jinja_arguments arguments;                /* As they were written. */
    int variant;
} jinja_request;

typedef struct jinja_builtin {
    const char *names;      /* Spaces divide them. NULL ends a table. */
    const char *parameters; /* Likewise. "*" takes any arguments, and fills no `given`. */
    jinja_value (*run)(jinja *j, const jinja_request *r);
    int variant; /* For a function that serves several rows. */
} jinja_builtin;

extern const jinja_builtin jinja_scalar_filters[], jinja_list_filters[], jinja_tests[];
extern const jinja_builtin jinja_string_methods[], jinja_globals[];

/* These give NULL for a name that we do not have. */
const jinja_builtin *jinja_find_in(const jinja_builtin *table, jinja_text name);
const jinja_builtin *jinja_find_filter(jinja_text name);
const jinja_builtin *jinja_find_test(jinja_text name);
const jinja_builtin *jinja_find_method(jinja_kind kind, jinja_text name);
/* These also fail, and say whether jinja2 has it. */
const jinja_builtin *jinja_need_filter(jinja *j, jinja_text name);
const jinja_builtin *jinja_need_test(jinja *j, jinja_text name);
void jinja_fail_on_method(jinja *j, jinja_text name);

/* Does nothing after a failure, when `builtin` may be NULL. */
jinja_value jinja_call(jinja *j, const jinja_builtin *builtin, jinja_value subject,
                       jinja_arguments arguments);

#endif
