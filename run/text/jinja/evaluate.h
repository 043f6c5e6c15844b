/* What the evaluators of expressions, statements and loops share. */
#ifndef RUN_TEXT_JINJA_EVALUATE_H
#define RUN_TEXT_JINJA_EVALUATE_H

#include "run/text/jinja/syntax.h"

/* A loop, a macro and a captured block each have a scope of their own; an "if" has none. */
typedef struct jinja_scope {
    struct jinja_scope *outer;
    jinja_list variables;
} jinja_scope;

/* NULL after a failure, when nothing is evaluated any more. */
jinja_scope *jinja_open_scope(jinja *j, jinja_scope *outer);

jinja_value jinja_evaluate(jinja *j, const jinja_node *node, jinja_scope *scope);
void jinja_assign(jinja *j, const jinja_node *target, jinja_value value, jinja_scope *scope);

typedef enum { JINJA_GO_ON, JINJA_BREAK, JINJA_CONTINUE } jinja_flow;

/* Runs a chain of statements, and appends what they write. */
jinja_flow jinja_execute(jinja *j, const jinja_node *first, jinja_scope *scope, jinja_text *out);
jinja_flow jinja_execute_loop(jinja *j, const jinja_node *node, jinja_scope *scope, jinja_text *out);

/* loop.index and its like. False if there is none of that name. */
bool jinja_loop_attribute(jinja *j, struct jinja_loop *loop, jinja_text name, jinja_value *out);

#endif
