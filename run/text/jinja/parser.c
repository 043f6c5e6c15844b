#include "run/text/jinja/parser.h"

jinja_node *jinja_new_node(jinja_parser *p, jinja_node_kind kind) {
    jinja_node *node = jinja_alloc(p->j, 1, sizeof *node);
    if (!node) node = &p->spare;
    node->kind = kind;
    node->line = p->j->line;
    return node;
}

bool jinja_sees(const jinja_parser *p, const char *word) {
    return !p->j->failed && p->token->kind != JINJA_TOKEN_TEXT && jinja_text_is(p->token->spelling, word);
}

static void pass(jinja_parser *p) {
    p->j->line = p->token->line;
    p->token = p->token->next;
}

bool jinja_accept(jinja_parser *p, const char *word) {
    if (!jinja_sees(p, word)) return false;
    pass(p);
    return true;
}

void jinja_unexpected(jinja_parser *p, const char *wanted) {
    p->j->line = p->token->line;
    if (p->token->kind == JINJA_TOKEN_END)
        jinja_fault(p->j, "the template ends where %s should come", wanted);
    jinja_fault(p->j, "\"%.*s\" stands where %s should", JINJA_SHOW(p->token->spelling), wanted);
}

void jinja_expect(jinja_parser *p, const char *word) {
    if (!jinja_accept(p, word)) jinja_unexpected(p, word);
}

jinja_text jinja_expect_name(jinja_parser *p) {
    jinja_text name = p->token->spelling;
    if (p->token->kind != JINJA_TOKEN_NAME) jinja_unexpected(p, "a name");
    pass(p);
    return name;
}
