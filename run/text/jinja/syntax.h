/* A parsed template. */
#ifndef RUN_TEXT_JINJA_SYNTAX_H
#define RUN_TEXT_JINJA_SYNTAX_H

#include "run/text/jinja/operators.h"

/* The comments give the fields that each kind uses. */
typedef enum {
    JINJA_NODE_CONSTANT,   /* value */
    JINJA_NODE_VARIABLE,   /* name */
    JINJA_NODE_COLLECTION, /* value.kind, list */
    JINJA_NODE_ATTRIBUTE,  /* left.name */
    JINJA_NODE_ITEM,       /* left[right] */
    JINJA_NODE_SLICE,      /* left[list], which has the start, the end and the step */
    JINJA_NODE_CALL,       /* left(list) */
    JINJA_NODE_FILTER,     /* left | name(list) */
    JINJA_NODE_TEST,       /* left is name(list) */
    JINJA_NODE_KEYWORD,    /* name=right, among arguments or parameters */
    JINJA_NODE_UNPACK,     /* *right, or with value.kind a dictionary **right, among arguments */
    JINJA_NODE_NOT,        /* not left */
    JINJA_NODE_SIGN,       /* op left */
    JINJA_NODE_BINARY,     /* left op right */
    JINJA_NODE_COMPARISON, /* left, then in list each op and right */
    JINJA_NODE_AND,        /* left and right */
    JINJA_NODE_OR,         /* left or right */
    JINJA_NODE_CHOICE,     /* left if condition else right */
    JINJA_NODE_CAPTURE,    /* The text that body writes. */

    JINJA_NODE_OUTPUT, /* {{ right }} */
    JINJA_NODE_IF,     /* In list each condition and body; the last may have no condition. */
    JINJA_NODE_FOR,    /* for left in right if condition: body, else list */
    JINJA_NODE_SET,    /* set left = right */
    JINJA_NODE_MACRO,  /* macro name(list): body */
    JINJA_NODE_WITH,   /* with the keywords in list: body */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    unsigned line;
    jinja_operator op;
    jinja_text name;
    jinja_value value;
    jinja_node *left, *right, *condition;
    jinja_node *list, *body; /* Each the first of a chain. */
    jinja_node *next;
};

/* The first statement. Check j->failed: an empty template has none. */
const jinja_node *jinja_parse(jinja *j, gguf_str source);

#endif
