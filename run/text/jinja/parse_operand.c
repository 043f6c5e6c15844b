/* The smallest parts of an expression: names, literals, brackets, subscripts and calls. */
#include "run/text/jinja/parser.h"

static jinja_node *constant(jinja_parser *p, jinja_value value) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_CONSTANT);
    node->value = value;
    return node;
}

static jinja_node *collection(jinja_parser *p, jinja_kind kind, jinja_node *items) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_COLLECTION);
    node->value.kind = kind;
    node->list = items;
    return node;
}

/* Items up to `closer`, with an optional comma after the last. One item may be a chain of several nodes. */
static jinja_node *parse_items(jinja_parser *p, jinja_rule *item, const char *closer) {
    jinja_node *first = NULL, **end = &first;
    while (!jinja_sees(p, closer)) {
        *end = item(p);
        while (*end && !p->j->failed) end = &(*end)->next;
        if (!jinja_accept(p, ",")) break;
    }
    jinja_expect(p, closer);
    return first;
}

static jinja_node *parse_pair(jinja_parser *p) {
    jinja_node *key = jinja_parse_expression(p);
    jinja_expect(p, ":");
    key->next = jinja_parse_expression(p);
    return key;
}

static jinja_node *parse_argument(jinja_parser *p) {
    bool unpacks_names = jinja_accept(p, "**");
    if (unpacks_names || jinja_accept(p, "*")) {
        jinja_node *node = jinja_new_node(p, JINJA_NODE_UNPACK);
        node->value.kind = unpacks_names ? JINJA_DICT : JINJA_LIST;
        node->right = jinja_parse_expression(p);
        return node;
    }
    if (p->token->kind != JINJA_TOKEN_NAME || !jinja_text_is(p->token->next->spelling, "="))
        return jinja_parse_expression(p);
    jinja_node *node = jinja_new_node(p, JINJA_NODE_KEYWORD);
    node->name = jinja_expect_name(p);
    jinja_expect(p, "=");
    node->right = jinja_parse_expression(p);
    return node;
}

jinja_node *jinja_parse_arguments(jinja_parser *p) { return parse_items(p, parse_argument, ")"); }

static bool sees_end_of_tuple(const jinja_parser *p) {
    return jinja_sees(p, ")") || jinja_sees(p, "}}") || jinja_sees(p, "%}") || jinja_sees(p, "in");
}

jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_rule *item) {
    jinja_node *first = item(p);
    if (!jinja_sees(p, ",")) return first;
    for (jinja_node *last = first; jinja_accept(p, ",") && !sees_end_of_tuple(p); last = last->next)
        last->next = item(p);
    return collection(p, JINJA_TUPLE, first);
}

/* Strings that stand side by side are one. */
static jinja_node *parse_literal(jinja_parser *p) {
    jinja_node *node = constant(p, p->token->value);
    p->token = p->token->next;
    for (; node->value.kind == JINJA_STRING && p->token->value.kind == JINJA_STRING;
         p->token = p->token->next)
        jinja_append(p->j, &node->value.text, p->token->value.text);
    return node;
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (p->token->kind == JINJA_TOKEN_LITERAL) return parse_literal(p);
    if (jinja_accept(p, "true") || jinja_accept(p, "True")) return constant(p, jinja_bool(true));
    if (jinja_accept(p, "false") || jinja_accept(p, "False")) return constant(p, jinja_bool(false));
    if (jinja_accept(p, "none") || jinja_accept(p, "None")) return constant(p, jinja_none());
    if (jinja_accept(p, "[")) return collection(p, JINJA_LIST, parse_items(p, jinja_parse_expression, "]"));
    if (jinja_accept(p, "{")) return collection(p, JINJA_DICT, parse_items(p, parse_pair, "}"));
    if (jinja_accept(p, "(")) {
        jinja_node *inner = jinja_sees(p, ")") ? collection(p, JINJA_TUPLE, NULL)
                                               : jinja_parse_tuple(p, jinja_parse_expression);
        jinja_expect(p, ")");
        return inner;
    }
    if (p->token->kind != JINJA_TOKEN_NAME) jinja_unexpected(p, "an expression");
    p->j->line = p->token->line;
    jinja_node *node = jinja_new_node(p, JINJA_NODE_VARIABLE);
    node->name = jinja_expect_name(p);
    return node;
}

static jinja_node *parse_bound(jinja_parser *p) {
    return jinja_sees(p, ":") || jinja_sees(p, "]") ? constant(p, jinja_none()) : jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_ITEM);
    jinja_node *first = jinja_sees(p, ":") ? parse_bound(p) : jinja_parse_expression(p);
    if (jinja_accept(p, ":")) {
        jinja_node *end = parse_bound(p);
        end->next = jinja_accept(p, ":") ? parse_bound(p) : constant(p, jinja_none());
        first->next = end;
        node->kind = JINJA_NODE_SLICE;
        node->list = first;
    } else {
        node->right = first;
    }
    jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_dotted(jinja_parser *p) {
    bool is_index = p->token->value.kind == JINJA_INT;
    jinja_node *node = jinja_new_node(p, is_index ? JINJA_NODE_ITEM : JINJA_NODE_ATTRIBUTE);
    if (is_index)
        node->right = parse_literal(p);
    else
        node->name = jinja_expect_name(p);
    return node;
}

jinja_node *jinja_parse_postfix(jinja_parser *p) {
    for (jinja_node *node = parse_primary(p), *outer;; node = outer) {
        if (jinja_accept(p, ".")) {
            outer = parse_dotted(p);
        } else if (jinja_accept(p, "[")) {
            outer = parse_subscript(p);
        } else if (jinja_accept(p, "(")) {
            outer = jinja_new_node(p, JINJA_NODE_CALL);
            outer->list = jinja_parse_arguments(p);
        } else {
            return node;
        }
        outer->left = node;
    }
}
