/* What the parsers of statements and of expressions share. */
#ifndef RUN_TEXT_JINJA_PARSER_H
#define RUN_TEXT_JINJA_PARSER_H

#include "run/text/jinja/lexer.h"
#include "run/text/jinja/syntax.h"

typedef struct {
    jinja *j;
    const jinja_token *token;
    bool in_loop, in_branch;
    const jinja_node *unknown; /* The first filter or test outside any branch that we do not have. */
    jinja_node spare;          /* Stands for every node after a failure, so that none is NULL. */
} jinja_parser;

jinja_node *jinja_new_node(jinja_parser *p, jinja_node_kind kind);
/* Whether that name or symbol is next. False after a failure, which ends every loop. */
bool jinja_sees(const jinja_parser *p, const char *word);
/* The same, and passes it. */
bool jinja_accept(jinja_parser *p, const char *word);
void jinja_expect(jinja_parser *p, const char *word);
jinja_text jinja_expect_name(jinja_parser *p);
/* Fails at the next token, which is not `wanted`. */
void jinja_unexpected(jinja_parser *p, const char *wanted);

typedef jinja_node *jinja_rule(jinja_parser *p);

jinja_rule jinja_parse_expression;
/* One that is not "a if b else c", for where an "if" may follow. */
jinja_rule jinja_parse_or;
/* A name, a literal or something in brackets, with any attributes, subscripts and calls after it. */
jinja_rule jinja_parse_postfix;
/* One item, or a tuple of several that commas divide. */
jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_rule *item);
/* The chain of arguments after an opening parenthesis, and the closing one. */
jinja_rule jinja_parse_arguments;
/* A filter's name and arguments. */
jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject);

#endif
