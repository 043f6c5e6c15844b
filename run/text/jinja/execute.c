#include "run/text/jinja/evaluate.h"
#include "run/text/jinja/jinja.h"
#include "run/text/jinja/print.h"

jinja_scope *jinja_open_scope(jinja *j, jinja_scope *outer) {
    jinja_scope *scope = jinja_alloc(j, 1, sizeof *scope);
    if (scope) scope->outer = outer;
    return scope;
}

static void unpack(jinja *j, const jinja_node *targets, jinja_list values, jinja_scope *scope) {
    size_t count = 0;
    for (; targets; targets = targets->next, count++)
        if (count < values.count) jinja_assign(j, targets, values.items[count], scope);
    if (count != values.count)
        jinja_fault(j, "%zu values cannot be unpacked into %zu names", values.count, count);
}

void jinja_assign(jinja *j, const jinja_node *target, jinja_value value, jinja_scope *scope) {
    if (target->kind == JINJA_NODE_VARIABLE) {
        jinja_set(j, &scope->variables, jinja_string(target->name), value);
    } else if (target->kind == JINJA_NODE_COLLECTION) {
        unpack(j, target->list, jinja_items(j, value), scope);
    } else {
        jinja_value object = jinja_evaluate(j, target->left, scope);
        if (object.kind == JINJA_NAMESPACE)
            jinja_set(j, object.shared, jinja_string(target->name), value);
        else
            jinja_mismatch(j, object, "a namespace");
    }
}

static jinja_flow execute_if(jinja *j, const jinja_node *node, jinja_scope *scope, jinja_text *out) {
    for (const jinja_node *branch = node->list; branch; branch = branch->next)
        if (!branch->condition || jinja_truth(jinja_evaluate(j, branch->condition, scope)))
            return jinja_execute(j, branch->body, scope, out);
    return JINJA_GO_ON;
}

static jinja_flow execute_with(jinja *j, const jinja_node *node, jinja_scope *scope, jinja_text *out) {
    jinja_scope *inner = jinja_open_scope(j, scope);
    for (const jinja_node *keyword = node->list; inner && keyword; keyword = keyword->next)
        jinja_set(j, &inner->variables, jinja_string(keyword->name),
                  jinja_evaluate(j, keyword->right, scope));
    return jinja_execute(j, node->body, inner, out);
}

static jinja_flow execute_node(jinja *j, const jinja_node *node, jinja_scope *scope, jinja_text *out) {
    switch (node->kind) {
    case JINJA_NODE_IF: return execute_if(j, node, scope, out);
    case JINJA_NODE_FOR: return jinja_execute_loop(j, node, scope, out);
    case JINJA_NODE_WITH: return execute_with(j, node, scope, out);
    case JINJA_NODE_BREAK: return JINJA_BREAK;
    case JINJA_NODE_CONTINUE: return JINJA_CONTINUE;
    case JINJA_NODE_SET: jinja_assign(j, node->left, jinja_evaluate(j, node->right, scope), scope); break;
    case JINJA_NODE_MACRO:
        jinja_set(j, &scope->variables, jinja_string(node->name),
                  (jinja_value){ JINJA_MACRO, .macro = { node, scope } });
        break;
    default: jinja_append(j, out, jinja_str(j, jinja_evaluate(j, node->right, scope)));
    }
    return JINJA_GO_ON;
}

jinja_flow jinja_execute(jinja *j, const jinja_node *first, jinja_scope *scope, jinja_text *out) {
    jinja_flow flow = JINJA_GO_ON;
    if (!scope || !jinja_enter(j)) return flow;
    for (const jinja_node *node = first; node && flow == JINJA_GO_ON && jinja_step(j, 1); node = node->next) {
        j->line = node->line;
        flow = execute_node(j, node, scope, out);
    }
    jinja_leave(j);
    return flow;
}

jinja_text jinja_render(jinja *j, const jinja_node *first, jinja_list variables) {
    jinja_text out = jinja_text_of("");
    jinja_scope *given = jinja_open_scope(j, NULL);
    if (given) given->variables = variables;
    jinja_execute(j, first, jinja_open_scope(j, given), &out);
    j->line = 0;
    return out;
}
