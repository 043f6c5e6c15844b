#include "run/text/jinja/builtins.h"
#include "run/text/jinja/parser.h"

static jinja_node *parse_statement(jinja_parser *p);

/* Statements up to a tag that one of `enders` names, and that tag's opening. The last of them closes the
 * block. With none, up to the end of the template. */
static jinja_node *parse_statements(jinja_parser *p, const char *enders, unsigned opened) {
    jinja_node *first = NULL, **end = &first;
    if (!jinja_enter(p->j)) return NULL;
    while (!p->j->failed && p->token->kind != JINJA_TOKEN_END &&
           !(jinja_sees(p, "{%") && jinja_word_index(enders, jinja_bytes(p->token->next->spelling)) >= 0)) {
        *end = parse_statement(p);
        end = &(*end)->next;
    }
    jinja_leave(p->j);
    if (*enders && !jinja_accept(p, "{%")) {
        p->j->line = opened;
        jinja_fault(p->j, "the {%% %s %%} that should close this is missing", strstr(enders, "end"));
    }
    return first;
}

/* The same after the closing of the current tag. */
static jinja_node *parse_body(jinja_parser *p, const char *enders, const jinja_node *owner) {
    jinja_accept(p, ":");
    jinja_expect(p, "%}");
    return parse_statements(p, enders, owner->line);
}

/* A body that is rendered apart, so that no break can leave it. */
static void parse_closed_body(jinja_parser *p, jinja_node *node, const char *ender) {
    bool in_loop = p->in_loop;
    p->in_loop = false;
    node->body = parse_body(p, ender, node);
    p->in_loop = in_loop;
    jinja_expect(p, ender);
}

static jinja_node *parse_if(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_IF), **end = &node->list;
    bool in_branch = p->in_branch, is_else = false;
    p->in_branch = true;
    do {
        jinja_node *branch = *end = jinja_new_node(p, JINJA_NODE_IF);
        if (!is_else) branch->condition = jinja_parse_tuple(p, jinja_parse_or);
        branch->body = parse_body(p, is_else ? "endif" : "elif else endif", node);
        end = &branch->next;
    } while (jinja_accept(p, "elif") || (is_else = jinja_accept(p, "else")));
    p->in_branch = in_branch;
    jinja_expect(p, "endif");
    return node;
}

/* A name, an attribute of a namespace, or a tuple of those. */
static jinja_node *parse_target(jinja_parser *p) {
    if (jinja_accept(p, "(")) {
        if (!jinja_enter(p->j)) return &p->spare;
        jinja_node *inner = jinja_parse_tuple(p, parse_target);
        jinja_leave(p->j);
        jinja_expect(p, ")");
        return inner;
    }
    jinja_node *variable = jinja_new_node(p, JINJA_NODE_VARIABLE);
    variable->name = jinja_expect_name(p);
    if (!jinja_accept(p, ".")) return variable;
    jinja_node *attribute = jinja_new_node(p, JINJA_NODE_ATTRIBUTE);
    attribute->left = variable;
    attribute->name = jinja_expect_name(p);
    return attribute;
}

static jinja_node *parse_for(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_FOR);
    node->left = jinja_parse_tuple(p, parse_target);
    jinja_expect(p, "in");
    node->right = jinja_parse_tuple(p, jinja_parse_or);
    if (jinja_accept(p, "if")) node->condition = jinja_parse_expression(p);
    if (jinja_accept(p, "recursive")) jinja_refuse(p->j, "kind of loop", gguf_str_of("recursive"));
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p, "else endfor", node);
    p->in_loop = in_loop;
    if (jinja_accept(p, "else")) node->list = parse_body(p, "endfor", node);
    jinja_expect(p, "endfor");
    return node;
}

/* The text of a body, through any filters. */
static jinja_node *parse_capture(jinja_parser *p, const char *ender, bool starts_with_filter) {
    jinja_node *capture = jinja_new_node(p, JINJA_NODE_CAPTURE);
    jinja_node *result = starts_with_filter ? jinja_parse_filter(p, capture) : capture;
    while (jinja_accept(p, "|")) result = jinja_parse_filter(p, result);
    parse_closed_body(p, capture, ender);
    return result;
}

static jinja_node *parse_set(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_SET);
    node->left = jinja_parse_tuple(p, parse_target);
    node->right = jinja_accept(p, "=") ? jinja_parse_tuple(p, jinja_parse_expression)
                                       : parse_capture(p, "endset", false);
    return node;
}

static jinja_node *parse_macro(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_MACRO);
    node->name = jinja_expect_name(p);
    jinja_expect(p, "(");
    node->list = jinja_parse_arguments(p);
    for (const jinja_node *item = node->list; item && !p->j->failed; item = item->next)
        if (item->kind != JINJA_NODE_VARIABLE && item->kind != JINJA_NODE_KEYWORD)
            jinja_fault(p->j, "a parameter of the macro \"%.*s\" is not a name", JINJA_SHOW(node->name));
    parse_closed_body(p, node, "endmacro");
    return node;
}

static jinja_node *parse_with(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_WITH), **end = &node->list;
    for (bool more = !jinja_sees(p, "%}"); more; more = jinja_accept(p, ",")) {
        jinja_node *keyword = *end = jinja_new_node(p, JINJA_NODE_KEYWORD);
        keyword->name = jinja_expect_name(p);
        jinja_expect(p, "=");
        keyword->right = jinja_parse_expression(p);
        end = &keyword->next;
    }
    node->body = parse_body(p, "endwith", node);
    jinja_expect(p, "endwith");
    return node;
}

static jinja_node *output(jinja_parser *p, jinja_node *value) {
    jinja_node *node = jinja_new_node(p, JINJA_NODE_OUTPUT);
    node->right = value;
    return node;
}

static jinja_node *parse_jump(jinja_parser *p, jinja_node_kind kind) {
    if (!p->in_loop)
        jinja_fault(p->j, "%s stands outside a loop", kind == JINJA_NODE_BREAK ? "break" : "continue");
    return jinja_new_node(p, kind);
}

static jinja_node *parse_tag(jinja_parser *p) {
    if (jinja_accept(p, "if")) return parse_if(p);
    if (jinja_accept(p, "for")) return parse_for(p);
    if (jinja_accept(p, "set")) return parse_set(p);
    if (jinja_accept(p, "macro")) return parse_macro(p);
    if (jinja_accept(p, "with")) return parse_with(p);
    if (jinja_accept(p, "filter")) return output(p, parse_capture(p, "endfilter", true));
    if (jinja_accept(p, "generation")) return output(p, parse_capture(p, "endgeneration", false));
    if (jinja_accept(p, "break")) return parse_jump(p, JINJA_NODE_BREAK);
    if (jinja_accept(p, "continue")) return parse_jump(p, JINJA_NODE_CONTINUE);
    gguf_str name = jinja_bytes(jinja_expect_name(p));
    if (jinja_word_index("autoescape block call extends from import include print", name) >= 0)
        jinja_refuse(p->j, "tag", name);
    jinja_fault(p->j, "the tag \"%.*s\" is unknown, or does not belong here", JINJA_SHOW(name));
    return &p->spare;
}

static jinja_node *parse_statement(jinja_parser *p) {
    jinja_node *node;
    p->j->line = p->token->line;
    if (jinja_accept(p, "{%")) {
        node = parse_tag(p);
        jinja_expect(p, "%}");
    } else if (jinja_accept(p, "{{")) {
        node = output(p, jinja_parse_tuple(p, jinja_parse_expression));
        jinja_expect(p, "}}");
    } else {
        node = output(p, jinja_new_node(p, JINJA_NODE_CONSTANT));
        node->right->value = jinja_string(p->token->spelling);
        p->token = p->token->next;
    }
    return node;
}

const jinja_node *jinja_parse(jinja *j, gguf_str source) {
    const jinja_token *token = jinja_lex(j, source);
    jinja_parser *p = jinja_alloc(j, 1, sizeof *p);
    if (!p) return NULL;
    *p = (jinja_parser){ j, token };
    const jinja_node *first = parse_statements(p, "", 0);
    if (p->unknown && !j->failed) { /* As in jinja2, one inside a branch is a fault only if it is reached. */
        j->line = p->unknown->line;
        (p->unknown->kind == JINJA_NODE_FILTER ? jinja_need_filter : jinja_need_test)(j, p->unknown->name);
    }
    return j->failed ? NULL : first;
}
