/* A template as tokens, with the whitespace around its tags already settled. */
#ifndef RUN_TEXT_JINJA_LEXER_H
#define RUN_TEXT_JINJA_LEXER_H

#include "run/text/jinja/value.h"

typedef enum {
    JINJA_TOKEN_END,
    JINJA_TOKEN_TEXT,
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_LITERAL,
    JINJA_TOKEN_SYMBOL, /* An operator, a bracket, or one of {{ }} {% %}. */
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    unsigned line;
    jinja_text spelling;
    jinja_value value;              /* Of a literal. */
    const struct jinja_token *next; /* The end is followed by itself. */
} jinja_token;

/* The first token, or NULL. */
const jinja_token *jinja_lex(jinja *j, gguf_str source);

#endif
