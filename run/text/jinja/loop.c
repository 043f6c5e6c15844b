/* The for statement and its `loop` variable. */
#include "run/text/jinja/evaluate.h"

/* A loop's condition may read a namespace that its body changes, so no item is tried before it is needed. */
struct jinja_loop {
    const jinja_node *node;
    jinja_scope *condition_scope;
    jinja_list all, accepted;
    size_t tried, index;
};

/* Whether the loop has an item with that index. */
static bool reaches(jinja *j, struct jinja_loop *loop, size_t index) {
    while (loop->accepted.count <= index && loop->tried < loop->all.count && !j->failed) {
        jinja_value item = loop->all.items[loop->tried++];
        jinja_assign(j, loop->node->left, item, loop->condition_scope);
        if (jinja_truth(jinja_evaluate(j, loop->node->condition, loop->condition_scope)))
            jinja_push(j, &loop->accepted, item);
    }
    return index < loop->accepted.count && !j->failed;
}

static int64_t length_of(jinja *j, struct jinja_loop *loop) {
    reaches(j, loop, SIZE_MAX);
    return (int64_t)loop->accepted.count;
}

bool jinja_loop_attribute(jinja *j, struct jinja_loop *loop, jinja_text name, jinja_value *out) {
    enum { INDEX0, INDEX, REVINDEX0, REVINDEX, FIRST, LAST, LENGTH, PREVITEM, NEXTITEM, DEPTH0, DEPTH };
    static const char names[] =
        "index0 index revindex0 revindex first last length previtem nextitem depth0 depth";
    size_t at = loop->index;
    int which = jinja_word_index(names, jinja_bytes(name));
    switch (which) {
    case INDEX0:
    case INDEX: *out = jinja_int((int64_t)at + (which == INDEX)); break;
    case REVINDEX0:
    case REVINDEX: *out = jinja_int(length_of(j, loop) - (int64_t)at - (which == REVINDEX0)); break;
    case FIRST: *out = jinja_bool(at == 0); break;
    case LAST: *out = jinja_bool(!reaches(j, loop, at + 1)); break;
    case LENGTH: *out = jinja_int(length_of(j, loop)); break;
    case PREVITEM: *out = at ? loop->accepted.items[at - 1] : jinja_undefined(name); break;
    case NEXTITEM:
        *out = reaches(j, loop, at + 1) ? loop->accepted.items[at + 1] : jinja_undefined(name);
        break;
    case DEPTH0:
    case DEPTH: *out = jinja_int(which == DEPTH); break;
    default: return false;
    }
    return true;
}

jinja_flow jinja_execute_loop(jinja *j, const jinja_node *node, jinja_scope *scope, jinja_text *out) {
    jinja_list items = jinja_items(j, jinja_evaluate(j, node->right, scope));
    struct jinja_loop *loop = jinja_alloc(j, 1, sizeof *loop);
    jinja_scope *inner = jinja_open_scope(j, scope);
    if (!loop || !inner) return JINJA_GO_ON;
    *loop = node->condition ? (struct jinja_loop){ node, jinja_open_scope(j, scope), .all = items }
                            : (struct jinja_loop){ node, .accepted = items };
    bool completed_a_round = false; /* Else the "else" runs: in jinja2, even after a break or a continue. */
    for (; reaches(j, loop, loop->index); loop->index++) {
        inner->variables.count = 0; /* Nothing that one round sets lasts into the next. */
        jinja_set(j, &inner->variables, jinja_string_of("loop"), (jinja_value){ JINJA_LOOP, .loop = loop });
        jinja_assign(j, node->left, loop->accepted.items[loop->index], inner);
        jinja_flow flow = jinja_execute(j, node->body, inner, out);
        if (flow == JINJA_BREAK) break;
        completed_a_round |= flow == JINJA_GO_ON;
    }
    inner->variables.count = 0;
    return completed_a_round ? JINJA_GO_ON : jinja_execute(j, node->list, inner, out);
}
