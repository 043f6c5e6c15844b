#include "convert/hf/front_matter.h"

#include <yaml.h>

enum {
    MAX_DEPTH = 64, /* libyaml's time for each token grows with the depth. */
    MAX_NODES = 1 << 19,
    /* Of one list. Each item is compared with all before it, and an alias repeats a text of any length. */
    MAX_ITEMS = 10000,
    MAX_LIST_BYTES = 1 << 20,
};

/* The children of a node follow it, one level deeper. An alias is never expanded. */
typedef struct front_matter_node {
    yaml_event_type_t type;
    uint32_t depth;
    uint32_t line;   /* Where it ends, from 0. */
    uint32_t target; /* Of an alias: the number of its node, or GGUF_STRMAP_NONE. */
    gguf_str text;   /* Of a scalar. Empty for null. */
} node;

static bool is_fence(gguf_str line) {
    return line.size >= 3 && memcmp(line.data, "---", 3) == 0 &&
           3 + strspn(line.data + 3, " \t") >= line.size;
}

gguf_str front_matter_of(const char *card) {
    const char *start = card + strspn(card, " \t\n");
    gguf_str rest = gguf_str_of(start), line;
    if (gguf_next_line(&rest, &line) && is_fence(line))
        while (gguf_next_line(&rest, &line))
            if (is_fence(line)) return (gguf_str){ start, (size_t)(line.data - start) };
    return gguf_str_of("");
}

/* Without the line breaks that end a block text. */
static gguf_str text_of(const yaml_event_t *scalar) {
    static const char *const nulls[] = { "~", "null", "Null", "NULL" };
    gguf_str text = { (const char *)scalar->data.scalar.value, scalar->data.scalar.length };
    for (size_t i = 0; scalar->data.scalar.plain_implicit && i < GGUF_COUNT_OF(nulls); i++)
        if (gguf_str_equal(text, gguf_str_of(nulls[i]))) text.size = 0;
    while (text.size && text.data[text.size - 1] == '\n') text.size--;
    return text;
}

static const char *anchor_of(const yaml_event_t *event) {
    switch (event->type) {
    case YAML_SCALAR_EVENT: return (const char *)event->data.scalar.anchor;
    case YAML_SEQUENCE_START_EVENT: return (const char *)event->data.sequence_start.anchor;
    case YAML_MAPPING_START_EVENT: return (const char *)event->data.mapping_start.anchor;
    default: return NULL;
    }
}

/* Names the next node. A name may be used again. */
static bool add_anchor(front_matter *m, const char *anchor, gguf_error *err) {
    gguf_str name = { gguf_arena_copy(&m->texts, anchor, strlen(anchor), err), strlen(anchor) };
    if (!name.data || !gguf_strmap_add(&m->anchors, name, (uint32_t)m->count, NULL, err)) return false;
    gguf_strmap_renumber(&m->anchors, name, (uint32_t)m->count);
    return true;
}

static bool add_node(front_matter *m, const yaml_event_t *event, uint32_t depth, gguf_error *err) {
    node added = { .type = event->type, .depth = depth, .line = (uint32_t)event->end_mark.line };
    if (event->type == YAML_ALIAS_EVENT)
        added.target = gguf_strmap_find(&m->anchors, gguf_str_of((const char *)event->data.alias.anchor));
    if (event->type == YAML_SCALAR_EVENT) {
        added.text = text_of(event);
        if (!(added.text.data = gguf_arena_copy(&m->texts, added.text.data, added.text.size, err)))
            return false;
    }
    if (anchor_of(event) && !add_anchor(m, anchor_of(event), err)) return false;
    node *nodes = gguf_grow(m->nodes, &m->capacity, m->count + 1, sizeof *nodes, err);
    if (!nodes) return false;
    m->nodes = nodes;
    nodes[m->count++] = added;
    return true;
}

typedef struct {
    const char *cause; /* NULL if there is none. */
    size_t line;       /* From 0. */
} fault;

static size_t count_lines(const char *text, size_t size) {
    size_t lines = 0;
    for (size_t at = 0; at < size; at++) lines += text[at] == '\n';
    return lines;
}

/* Reads the first document, up to any fault. False for lack of memory. */
static bool read_nodes(front_matter *m, yaml_parser_t *parser, gguf_str text, fault *found, gguf_error *err) {
    uint32_t depth = 0;
    for (yaml_event_t event; yaml_parser_parse(parser, &event);) {
        yaml_event_type_t type = event.type;
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        bool is_node = opens || type == YAML_SCALAR_EVENT || type == YAML_ALIAS_EVENT;
        bool ok = !is_node || add_node(m, &event, depth, err);
        depth += opens;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        if (depth > MAX_DEPTH) *found = (fault){ "the nesting is too deep", event.start_mark.line };
        if (m->count > MAX_NODES) *found = (fault){ "there are too many values", event.start_mark.line };
        yaml_event_delete(&event);
        if (!ok || found->cause || type == YAML_DOCUMENT_END_EVENT) return ok;
    }
    bool has_offset = parser->error == YAML_READER_ERROR;
    *found = (fault){ parser->problem, has_offset ? count_lines(text.data, parser->problem_offset)
                                                  : parser->problem_mark.line };
    return found->cause || gguf_fail_memory(err);
}

bool front_matter_parse(front_matter *matter, const char *card, const char *path, const gguf_env *env,
                        gguf_error *err) {
    *matter = (front_matter){ 0 };
    gguf_str text = front_matter_of(card);
    if (!text.size) return true;
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return gguf_fail_memory(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.size);
    fault found = { 0 };
    bool ok = read_nodes(matter, &parser, text, &found, err);
    if (ok && found.cause) {
        /* A text that reaches into that line may be only a part of what was meant. */
        while (matter->count && matter->nodes[matter->count - 1].line >= found.line) matter->count--;
        gguf_note(env, "%s: line %zu: %s, so not all of the model card's YAML is read", path,
                  count_lines(card, (size_t)(text.data - card)) + found.line + 1, found.cause);
    }
    yaml_parser_delete(&parser);
    return ok;
}

void front_matter_free(front_matter *matter) {
    free(matter->nodes);
    gguf_strmap_free(&matter->anchors);
    gguf_arena_free(&matter->texts);
}

/* An alias that has no anchor stays an alias. */
static const node *resolve(const front_matter *m, const node *n) {
    return n->type == YAML_ALIAS_EVENT && n->target != GGUF_STRMAP_NONE ? &m->nodes[n->target] : n;
}

/* The child of `parent` that comes after the node `n`, or NULL. */
static const node *next_child(const front_matter *m, const node *parent, const node *n) {
    while (++n < m->nodes + m->count && n->depth > parent->depth)
        if (n->depth == parent->depth + 1) return n;
    return NULL;
}

static const node *find_field(const front_matter *m, const char *name) {
    const node *root = m->nodes;
    if (!m->count || root->type != YAML_MAPPING_START_EVENT) return NULL;
    for (const node *key, *value = root;
         (key = next_child(m, root, value)) && (value = next_child(m, root, key));)
        if (gguf_str_equal(key->text, gguf_str_of(name))) return resolve(m, value);
    return NULL;
}

static bool add_item(front_matter_list *list, const node *item, gguf_error *err) {
    gguf_str text = item->text;
    if (item->type != YAML_SCALAR_EVENT || ++list->seen > MAX_ITEMS ||
        (list->seen_bytes += text.size) > MAX_LIST_BYTES || memchr(text.data, '\0', text.size)) {
        list->incomplete = true;
        return true;
    }
    if (!text.size) return true;
    for (size_t i = 0; i < list->count; i++)
        if (gguf_str_equal(list->items[i], text)) return true;
    gguf_str *items = gguf_grow(list->items, &list->capacity, list->count + 1, sizeof *items, err);
    if (!items) return false;
    list->items = items;
    items[list->count++] = text;
    return true;
}

bool front_matter_collect(const front_matter *matter, const char *name, front_matter_list *list,
                          gguf_error *err) {
    const node *value = find_field(matter, name);
    if (!value) return true;
    if (value->type != YAML_SEQUENCE_START_EVENT) return add_item(list, value, err);
    for (const node *item = value; (item = next_child(matter, value, item));)
        if (!add_item(list, resolve(matter, item), err)) return false;
    return true;
}
