/* An Aho-Corasick automaton gives the longest token that ends at each place. This one holds the tokens
 * backwards and reads the text backwards, so it gives the longest that starts there, and choosing the
 * leftmost never means reading anything twice. */
#include "run/tokenizer/added.h"

#include "run/tokenizer/pair_map.h"

typedef struct {
    uint32_t fallback; /* The deepest other node whose path ends this one's. */
    uint32_t longest;  /* 1 + the id of the longest token that ends this node's path, or 0. */
} trie_node;

struct added_finder {
    trie_node *nodes;    /* Node 0 is the root. */
    pair_map edges;      /* (node, byte) to node. */
    bool ends_with[256]; /* The root's edges, which settle most bytes without a look-up. */
};

static uint32_t follow(const added_finder *finder, uint32_t node, uint8_t byte) {
    for (; node; node = finder->nodes[node].fallback) {
        uint32_t next = pair_map_get(&finder->edges, node, byte);
        if (next) return next;
    }
    return finder->ends_with[byte] ? pair_map_get(&finder->edges, 0, byte) : 0;
}

typedef struct {
    uint32_t id, node;
} growing_path;

/* All paths grow one byte at a time, so the shallower node that a new one falls back on is complete. */
static void grow_trie(added_finder *finder, const gguf_str *texts, growing_path *paths, size_t count) {
    uint32_t node_count = 1;
    for (size_t depth = 1; count; depth++) {
        size_t unfinished = 0;
        for (size_t i = 0; i < count; i++) {
            growing_path path = paths[i];
            gguf_str text = texts[path.id];
            uint8_t byte = (uint8_t)text.data[text.size - depth];
            uint32_t node = pair_map_get(&finder->edges, path.node, byte);
            if (!node) {
                uint32_t fallback = path.node ? follow(finder, finder->nodes[path.node].fallback, byte) : 0;
                node = node_count++;
                finder->nodes[node] = (trie_node){ fallback, finder->nodes[fallback].longest };
                finder->ends_with[byte] |= !path.node;
                pair_map_set(&finder->edges, path.node, byte, node);
            }
            if (depth == text.size)
                finder->nodes[node].longest = path.id + 1;
            else
                paths[unfinished++] = (growing_path){ path.id, node };
        }
        count = unfinished;
    }
}

static bool build(added_finder *finder, const token_table *table, growing_path *paths, gguf_error *err) {
    size_t count = 0, bytes = 0;
    for (uint32_t id = 0; id < table->count; id++) {
        gguf_str text = table->texts[id];
        /* Part of a character would cut a text into pieces that are not UTF-8. */
        if (!token_is_added(table, id) || !text.size ||
            gguf_utf8_valid_prefix(text.data, text.size) < text.size)
            continue;
        paths[count++] = (growing_path){ id, 0 };
        bytes += text.size;
    }
    if (bytes > 16 * GGUF_MIB)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "the added tokens hold more than 16 MiB of text; check tokenizer.ggml.token_type");
    finder->nodes = gguf_alloc(bytes + 1, sizeof *finder->nodes, err);
    if (!finder->nodes || !pair_map_init(&finder->edges, bytes, err)) return false;
    grow_trie(finder, table->texts, paths, count);
    return true;
}

added_finder *added_finder_create(const token_table *table, gguf_error *err) {
    added_finder *finder = gguf_alloc(1, sizeof *finder, err);
    growing_path *paths = gguf_alloc(table->count, sizeof *paths, err);
    bool ok = finder && paths && build(finder, table, paths, err);
    free(paths);
    if (ok) return finder;
    added_finder_free(finder);
    return NULL;
}

void added_finder_free(added_finder *finder) {
    if (!finder) return;
    free(finder->nodes);
    free(finder->edges.slots);
    free(finder);
}

bool added_finder_previous(const added_finder *finder, gguf_str text, added_cursor *cursor) {
    uint32_t node = cursor->node;
    for (size_t offset = cursor->offset; offset-- > 0;) {
        node = follow(finder, node, (uint8_t)text.data[offset]);
        if (!finder->nodes[node].longest) continue;
        *cursor = (added_cursor){ offset, finder->nodes[node].longest - 1, node };
        return true;
    }
    return false;
}
