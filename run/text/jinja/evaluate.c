#include "run/text/jinja/evaluate.h"

#include "run/text/jinja/builtins.h"

static jinja_value look_up(jinja *j, jinja_text name, const jinja_scope *scope) {
    for (; scope; scope = scope->outer) {
        const jinja_value *value = jinja_lookup(j, scope->variables, jinja_string(name));
        if (value) return *value;
    }
    const jinja_builtin *function = jinja_find_in(jinja_globals, name);
    return function ? (jinja_value){ JINJA_FUNCTION, .function = { function } } : jinja_undefined(name);
}

static jinja_value evaluate_collection(jinja *j, const jinja_node *node, jinja_scope *scope) {
    jinja_list list = { 0 };
    for (const jinja_node *item = node->list; item; item = item->next) {
        jinja_value value = jinja_evaluate(j, item, scope);
        if (node->value.kind == JINJA_DICT) {
            item = item->next;
            jinja_set(j, &list, value, jinja_evaluate(j, item, scope));
        } else {
            jinja_push(j, &list, value);
        }
    }
    return jinja_collection(node->value.kind, list);
}

static void add_named(jinja *j, jinja_arguments *arguments, jinja_text name, jinja_value value) {
    if (jinja_lookup(j, arguments->named, jinja_string(name)))
        jinja_fault(j, "the argument \"%.*s\" is given twice", JINJA_SHOW(name));
    jinja_set(j, &arguments->named, jinja_string(name), value);
}

static void add_unpacked(jinja *j, jinja_arguments *arguments, jinja_kind kind, jinja_value value) {
    jinja_list items = kind == JINJA_DICT ? jinja_as_dict(j, value) : jinja_items(j, value);
    for (size_t i = 0; i < items.count && jinja_step(j, 1); i++)
        if (kind != JINJA_DICT)
            jinja_push(j, &arguments->positional, items.items[i]);
        else if (i % 2)
            add_named(j, arguments, jinja_as_text(j, items.items[i - 1]), items.items[i]);
}

static jinja_arguments evaluate_arguments(jinja *j, const jinja_node *first, jinja_scope *scope) {
    jinja_arguments arguments = { 0 };
    for (const jinja_node *item = first; item; item = item->next)
        if (item->kind == JINJA_NODE_KEYWORD)
            add_named(j, &arguments, item->name, jinja_evaluate(j, item->right, scope));
        else if (item->kind == JINJA_NODE_UNPACK)
            add_unpacked(j, &arguments, item->value.kind, jinja_evaluate(j, item->right, scope));
        else
            jinja_push(j, &arguments.positional, jinja_evaluate(j, item, scope));
    return arguments;
}

static jinja_value capture(jinja *j, const jinja_node *body, jinja_scope *scope) {
    jinja_text out = jinja_text_of("");
    jinja_execute(j, body, scope, &out);
    return jinja_string(out);
}

static jinja_value call_macro(jinja *j, jinja_value macro, jinja_arguments arguments) {
    const jinja_node *definition = macro.macro.definition;
    jinja_scope *scope = jinja_open_scope(j, macro.macro.scope);
    if (!scope) return JINJA_NOTHING;
    size_t index = 0, named = 0;
    for (const jinja_node *parameter = definition->list; parameter; parameter = parameter->next, index++) {
        jinja_value name = jinja_string(parameter->name), value = jinja_undefined(parameter->name);
        const jinja_value *by_name = jinja_lookup(j, arguments.named, name);
        if (index < arguments.positional.count) {
            value = arguments.positional.items[index];
        } else if (by_name) {
            value = *by_name;
            named++;
        } else if (parameter->right) {
            value = jinja_evaluate(j, parameter->right, scope);
        }
        jinja_set(j, &scope->variables, name, value);
    }
    if (index < arguments.positional.count || 2 * named < arguments.named.count)
        return jinja_fail(j, "the macro \"%.*s\" is given an argument that it has no parameter for",
                          JINJA_SHOW(definition->name));
    return capture(j, definition->body, scope);
}

static jinja_value call(jinja *j, jinja_value callee, jinja_arguments arguments) {
    if (callee.kind == JINJA_MACRO) return call_macro(j, callee, arguments);
    if (callee.kind != JINJA_FUNCTION) return jinja_mismatch(j, callee, "a function");
    const jinja_value *subject = callee.function.subject;
    return jinja_call(j, callee.function.builtin, subject ? *subject : JINJA_NOTHING, arguments);
}

static jinja_value evaluate_call(jinja *j, const jinja_node *node, jinja_value left, jinja_scope *scope) {
    jinja_arguments arguments = evaluate_arguments(j, node->list, scope);
    j->line = node->line;
    if (node->kind == JINJA_NODE_FILTER)
        return jinja_call(j, jinja_need_filter(j, node->name), left, arguments);
    if (node->kind == JINJA_NODE_TEST) return jinja_call(j, jinja_need_test(j, node->name), left, arguments);
    if (left.kind == JINJA_UNDEFINED && node->left->kind == JINJA_NODE_ATTRIBUTE)
        jinja_fail_on_method(j, node->left->name);
    return call(j, left, arguments);
}

static jinja_value evaluate_slice(jinja *j, const jinja_node *start, jinja_value left, jinja_scope *scope) {
    jinja_value first = jinja_evaluate(j, start, scope), end = jinja_evaluate(j, start->next, scope);
    return jinja_slice(j, left, first, end, jinja_evaluate(j, start->next->next, scope));
}

static jinja_value compare_all(jinja *j, const jinja_node *link, jinja_value left, jinja_scope *scope) {
    for (; link; link = link->next) {
        jinja_value right = jinja_evaluate(j, link->right, scope);
        if (!jinja_truth(jinja_apply(j, link->op, left, right))) return jinja_bool(false);
        left = right;
    }
    return jinja_bool(true);
}

/* The kinds of node that start by evaluating their left side. */
static jinja_value continue_from(jinja *j, const jinja_node *node, jinja_value left, jinja_scope *scope) {
    switch (node->kind) {
    case JINJA_NODE_ATTRIBUTE: return jinja_attribute(j, left, node->name);
    case JINJA_NODE_ITEM: return jinja_item(j, left, jinja_evaluate(j, node->right, scope));
    case JINJA_NODE_SLICE: return evaluate_slice(j, node->list, left, scope);
    case JINJA_NODE_NOT: return jinja_bool(!jinja_truth(left));
    case JINJA_NODE_SIGN:
        if (!jinja_is_number(left)) return jinja_mismatch(j, left, "a number");
        return jinja_apply(j, JINJA_MULTIPLY, left, jinja_int(node->op == JINJA_ADD ? 1 : -1));
    case JINJA_NODE_BINARY: return jinja_apply(j, node->op, left, jinja_evaluate(j, node->right, scope));
    case JINJA_NODE_COMPARISON: return compare_all(j, node->list, left, scope);
    case JINJA_NODE_AND: return jinja_truth(left) ? jinja_evaluate(j, node->right, scope) : left;
    case JINJA_NODE_OR: return jinja_truth(left) ? left : jinja_evaluate(j, node->right, scope);
    default: return evaluate_call(j, node, left, scope);
    }
}

static jinja_value evaluate_node(jinja *j, const jinja_node *node, jinja_scope *scope) {
    switch (node->kind) {
    case JINJA_NODE_CONSTANT: return node->value;
    case JINJA_NODE_VARIABLE: return look_up(j, node->name, scope);
    case JINJA_NODE_COLLECTION: return evaluate_collection(j, node, scope);
    case JINJA_NODE_CAPTURE: return capture(j, node->body, jinja_open_scope(j, scope));
    case JINJA_NODE_CHOICE:
        if (jinja_truth(jinja_evaluate(j, node->condition, scope)))
            return jinja_evaluate(j, node->left, scope);
        return node->right ? jinja_evaluate(j, node->right, scope) : JINJA_NOTHING;
    default: return continue_from(j, node, jinja_evaluate(j, node->left, scope), scope);
    }
}

jinja_value jinja_evaluate(jinja *j, const jinja_node *node, jinja_scope *scope) {
    if (!jinja_enter(j)) return JINJA_NOTHING;
    unsigned line = j->line;
    j->line = node->line;
    jinja_value value = evaluate_node(j, node, scope);
    j->line = line;
    jinja_leave(j);
    return j->failed ? JINJA_NOTHING : value;
}
