/* An Aho-Corasick automaton gives the longest string that ends at each place. This one holds them
 * backwards and reads the text backwards, so it gives the longest that starts there, and choosing the
 * leftmost never means reading anything twice. */
#include "run/text/tokenizer/finder.h"

#include "run/text/tokenizer/pair_map.h"

typedef struct {
    uint32_t fallback; /* The failure link: the deepest other node whose path is a suffix of this one's. */
    uint32_t longest;  /* 1 + the index of the longest string that ends this node's path, or 0. */
} trie_node;

struct string_finder {
    trie_node *nodes;    /* Node 0 is the root. */
    pair_map edges;      /* (node, byte) to node. */
    bool ends_with[256]; /* The root's edges, which settle most bytes without a look-up. */
};

static uint32_t follow(const string_finder *finder, uint32_t node, uint8_t byte) {
    for (; node; node = finder->nodes[node].fallback) {
        uint32_t next = pair_map_get(&finder->edges, node, byte);
        if (next) return next;
    }
    return finder->ends_with[byte] ? pair_map_get(&finder->edges, 0, byte) : 0;
}

typedef struct {
    uint32_t index, node;
} growing_path;

/* All paths grow one byte at a time, so the shallower node that a new one falls back on is complete. */
static void grow_trie(string_finder *finder, const gguf_str *texts, growing_path *paths, size_t count) {
    uint32_t node_count = 1;
    for (size_t depth = 1; count; depth++) {
        size_t unfinished = 0;
        for (size_t i = 0; i < count; i++) {
            growing_path path = paths[i];
            gguf_str text = texts[path.index];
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
                finder->nodes[node].longest = path.index + 1;
            else
                paths[unfinished++] = (growing_path){ path.index, node };
        }
        count = unfinished;
    }
}

static bool build(string_finder *finder, const gguf_str *strings, size_t count, growing_path *paths,
                  gguf_error *err) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        paths[i] = (growing_path){ i, 0 };
        bytes += strings[i].size;
    }
    if (bytes > 16 * GGUF_MIB)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "the added tokens hold more than 16 MiB of text; check tokenizer.ggml.token_type");
    finder->nodes = gguf_alloc(bytes + 1, sizeof *finder->nodes, err);
    if (!finder->nodes || !pair_map_init(&finder->edges, bytes, err)) return false;
    grow_trie(finder, strings, paths, count);
    return true;
}

string_finder *string_finder_create(const gguf_str *strings, size_t count, gguf_error *err) {
    string_finder *finder = gguf_alloc(1, sizeof *finder, err);
    growing_path *paths = gguf_alloc(count, sizeof *paths, err);
    bool ok = finder && paths && build(finder, strings, count, paths, err);
    free(paths);
    if (ok) return finder;
    string_finder_free(finder);
    return NULL;
}

void string_finder_free(string_finder *finder) {
    if (!finder) return;
    free(finder->nodes);
    free(finder->edges.slots);
    free(finder);
}

bool string_finder_previous(const string_finder *finder, gguf_str text, finder_cursor *cursor) {
    uint32_t node = cursor->node;
    for (size_t offset = cursor->offset; offset-- > 0;) {
        node = follow(finder, node, (uint8_t)text.data[offset]);
        if (!finder->nodes[node].longest) continue;
        *cursor = (finder_cursor){ offset, finder->nodes[node].longest - 1, node };
        return true;
    }
    return false;
}
