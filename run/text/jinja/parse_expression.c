/* Operators, from those that bind most tightly to those that bind least. */
#include "run/text/jinja/builtins.h"
#include "run/text/jinja/parser.h"

static jinja_node *wrap(jinja_parser *p, jinja_node_kind kind, jinja_node *left) {
    jinja_node *node = jinja_new_node(p, kind);
    node->left = left;
    return node;
}

/* For each rule that can come back to itself. */
static jinja_node *descend(jinja_parser *p, jinja_rule *rule) {
    if (!jinja_enter(p->j)) return &p->spare;
    jinja_node *node = rule(p);
    jinja_leave(p->j);
    return node;
}

/* Passes the next token if it is one of the operators from `first` to `last`. */
static bool accept_operator(jinja_parser *p, jinja_operator first, jinja_operator last, jinja_operator *op) {
    for (*op = first; *op <= last; ++*op)
        if (jinja_accept(p, jinja_operator_spellings[*op])) return true;
    return false;
}

static jinja_node *parse_builtin(jinja_parser *p, jinja_node_kind kind, jinja_node *subject) {
    jinja_node *node = wrap(p, kind, subject);
    node->name = jinja_expect_name(p);
    bool is_known = kind == JINJA_NODE_FILTER ? jinja_find_filter(node->name) : jinja_find_test(node->name);
    if (!is_known && !p->in_branch && !p->unknown) p->unknown = node;
    return node;
}

jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node *node = parse_builtin(p, JINJA_NODE_FILTER, subject);
    if (jinja_accept(p, "(")) node->list = jinja_parse_arguments(p);
    return node;
}

/* A test's one argument needs no parentheses. */
static bool sees_bare_argument(const jinja_parser *p) {
    if (p->token->kind == JINJA_TOKEN_NAME)
        return jinja_word_index("else or and", jinja_bytes(p->token->spelling)) < 0;
    return p->token->kind == JINJA_TOKEN_LITERAL || jinja_sees(p, "[") || jinja_sees(p, "{");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    bool is_negated = jinja_accept(p, "not");
    jinja_node *node = parse_builtin(p, JINJA_NODE_TEST, subject);
    if (jinja_accept(p, "("))
        node->list = jinja_parse_arguments(p);
    else if (sees_bare_argument(p))
        node->list = jinja_parse_postfix(p);
    return is_negated ? wrap(p, JINJA_NODE_NOT, node) : node;
}

static jinja_node *parse_signed(jinja_parser *p) {
    jinja_operator op;
    if (!accept_operator(p, JINJA_ADD, JINJA_SUBTRACT, &op)) return jinja_parse_postfix(p);
    jinja_node *node = wrap(p, JINJA_NODE_SIGN, descend(p, parse_signed));
    node->op = op;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    jinja_node *node = parse_signed(p);
    for (;;) {
        if (jinja_accept(p, "|"))
            node = jinja_parse_filter(p, node);
        else if (jinja_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

static jinja_node *parse_binary(jinja_parser *p, jinja_operator first, jinja_operator last,
                                jinja_rule *operand) {
    jinja_node *node = operand(p);
    for (jinja_operator op; accept_operator(p, first, last, &op);) {
        node = wrap(p, JINJA_NODE_BINARY, node);
        node->op = op;
        node->right = operand(p);
    }
    return node;
}

static jinja_node *parse_power(jinja_parser *p) {
    return parse_binary(p, JINJA_POWER, JINJA_POWER, parse_filtered);
}
static jinja_node *parse_product(jinja_parser *p) {
    return parse_binary(p, JINJA_MULTIPLY, JINJA_MODULO, parse_power);
}
static jinja_node *parse_joined(jinja_parser *p) {
    return parse_binary(p, JINJA_JOIN, JINJA_JOIN, parse_product);
}
static jinja_node *parse_sum(jinja_parser *p) {
    return parse_binary(p, JINJA_ADD, JINJA_SUBTRACT, parse_joined);
}

static jinja_node *parse_comparison(jinja_parser *p) {
    jinja_node *first = parse_sum(p), *links = NULL, **end = &links;
    for (jinja_operator op; accept_operator(p, JINJA_EQUAL, JINJA_NOT_IN, &op);) {
        if (op == JINJA_NOT_IN) jinja_expect(p, "in");
        jinja_node *link = jinja_new_node(p, JINJA_NODE_BINARY);
        link->op = op;
        link->right = parse_sum(p);
        *end = link;
        end = &link->next;
    }
    if (!links) return first;
    jinja_node *node = wrap(p, JINJA_NODE_COMPARISON, first);
    node->list = links;
    return node;
}

static jinja_node *parse_not(jinja_parser *p) {
    return jinja_accept(p, "not") ? wrap(p, JINJA_NODE_NOT, descend(p, parse_not)) : parse_comparison(p);
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind, jinja_rule *operand) {
    jinja_node *node = operand(p);
    while (jinja_accept(p, word)) {
        node = wrap(p, kind, node);
        node->right = operand(p);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *p) { return parse_logic(p, "and", JINJA_NODE_AND, parse_not); }

jinja_node *jinja_parse_or(jinja_parser *p) { return parse_logic(p, "or", JINJA_NODE_OR, parse_and); }

static jinja_node *parse_choice(jinja_parser *p) {
    const jinja_node *unknown = p->unknown;
    jinja_node *node = jinja_parse_or(p);
    while (jinja_accept(p, "if")) {
        node = wrap(p, JINJA_NODE_CHOICE, node);
        node->condition = jinja_parse_or(p);
        if (jinja_accept(p, "else")) node->right = jinja_parse_expression(p);
        /* The expression is conditional, so an unknown filter in it fails only if it is reached. */
        p->unknown = unknown;
    }
    return node;
}

jinja_node *jinja_parse_expression(jinja_parser *p) { return descend(p, parse_choice); }
