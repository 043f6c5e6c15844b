#include "run/model/cache.h"

#include <inttypes.h>

enum { PAGE_HEADER = 64 }; /* A page follows the number of its users, and starts on a cache line. */

/* The pages of a layer's keys, or of its values. A DeltaNet state is a shelf of one page. */
typedef struct {
    size_t page_bytes; /* 0 if the layer keeps nothing here. */
    char **pages;      /* Those from `first` to `end` are held. */
    size_t first, end, capacity;
} shelf;

struct run_cache {
    const run_cache_kind *kind;
    size_t length, shelf_count;
    shelf shelves[]; /* Two for each layer. */
};

static size_t page_bytes_of(const run_cache_kind *kind, size_t index) {
    const gguf_layer *layer = &kind->hp->layer[index / 2];
    if (layer->is_delta) return index % 2 ? 0 : (size_t)gguf_hparams_delta_floats(kind->hp) * sizeof(float);
    if (layer->cache_layer != index / 2) return 0;
    return (size_t)QUANT_PAGE * layer->kv_heads *
           gguf_dtype_bytes(index % 2 ? kind->value_type : kind->key_type, layer->head_size);
}

/* The widest of all the layers that read this one's keys; 0 is no window. */
static size_t window_of(const gguf_hparams *hp, size_t layer) {
    size_t window = hp->layer[layer].window;
    for (size_t i = layer + 1; window && hp->layer[layer].borrowers && i < hp->layers; i++)
        if (hp->layer[i].cache_layer == layer)
            window = hp->layer[i].window ? GGUF_MAX(window, hp->layer[i].window) : 0;
    return window;
}

static size_t first_page_seen(size_t window, size_t position) {
    return window && position >= window ? (position + 1 - window) / QUANT_PAGE : 0;
}

bool run_cache_check(const run_cache_kind *kind, gguf_error *err) {
    for (size_t i = 0; i < 2 * (size_t)kind->hp->layers; i++) {
        const gguf_layer *layer = &kind->hp->layer[i / 2];
        gguf_dtype dtype = i % 2 ? kind->value_type : kind->key_type;
        if (!layer->is_delta && !gguf_dtype_fits(dtype, layer->head_size))
            return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                             "its heads of %" PRIu32 " values do not divide into %s blocks; use an f16 cache",
                             layer->head_size, gguf_dtype_name(dtype));
    }
    return true;
}

uint64_t run_cache_bytes(const run_cache_kind *kind, size_t positions, size_t batch) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < 2 * (size_t)kind->hp->layers; i++) {
        uint64_t window = window_of(kind->hp, i / 2), pages = gguf_div_up(positions, QUANT_PAGE);
        if (window) pages = GGUF_MIN(pages, gguf_div_up(window + batch, QUANT_PAGE) + 2);
        bytes += page_bytes_of(kind, i) * (kind->hp->layer[i / 2].is_delta ? 1 : pages);
    }
    return bytes;
}

bool run_cache_is_recurrent(const gguf_hparams *hp) { return gguf_hparams_delta_floats(hp) > 0; }

bool run_cache_forgets(const gguf_hparams *hp) {
    for (size_t layer = 0; layer < hp->layers; layer++)
        if (hp->layer[layer].window) return true;
    return run_cache_is_recurrent(hp);
}

static size_t *users_of(char *page) { return (void *)(page - PAGE_HEADER); }

static bool is_shared(char *page) { return *users_of(page) > 1; }

static char *new_page(const run_cache *cache, const shelf *s, gguf_error *err) {
    if (*cache->kind->room < s->page_bytes) {
        gguf_error_set(
            err, GGUF_ERR_MEMORY,
            "after %zu tokens the cache outgrows --max-memory; raise that, or use --cache-type q8_0",
            cache->length);
        return NULL;
    }
    size_t *users = gguf_alloc_aligned(1, PAGE_HEADER + s->page_bytes, err);
    if (!users) return NULL;
    *users = 1;
    *cache->kind->room -= s->page_bytes;
    return (char *)users + PAGE_HEADER;
}

static void release(const run_cache *cache, const shelf *s, char *page) {
    if (--*users_of(page)) return;
    *cache->kind->room += s->page_bytes;
    free(users_of(page));
}

static void keep_before(const run_cache *cache, shelf *s, size_t end) {
    while (s->end > GGUF_MAX(end, s->first)) release(cache, s, s->pages[--s->end]);
    if (s->end == s->first) s->first = s->end = 0;
}

static bool make_slots(shelf *s, size_t count, gguf_error *err) {
    if (count <= s->capacity) return true;
    char **pages = gguf_grow(s->pages, &s->capacity, count, sizeof *pages, err);
    if (pages) s->pages = pages;
    return pages != NULL;
}

/* Makes the pages from `first` to `end` exist, and this cache's alone. */
static bool make_writable(const run_cache *cache, shelf *s, size_t first, size_t end, gguf_error *err) {
    if (first < s->end && is_shared(s->pages[first])) {
        char *own = new_page(cache, s, err);
        if (!own) return false;
        memcpy(own, s->pages[first], s->page_bytes);
        release(cache, s, s->pages[first]);
        s->pages[first] = own;
    }
    if (!make_slots(s, end, err)) return false;
    for (; s->end < end; s->end++)
        if (!(s->pages[s->end] = new_page(cache, s, err))) return false;
    return true;
}

run_cache *run_cache_create(const run_cache_kind *kind, gguf_error *err) {
    size_t count = 2 * (size_t)kind->hp->layers;
    run_cache *cache = gguf_alloc(1, sizeof *cache + count * sizeof(shelf), err);
    if (!cache) return NULL;
    cache->kind = kind;
    cache->shelf_count = count;
    for (size_t i = 0; i < count; i++) cache->shelves[i].page_bytes = page_bytes_of(kind, i);
    return cache;
}

void run_cache_destroy(run_cache *cache) {
    if (!cache) return;
    run_cache_rewind(cache, 0);
    for (size_t i = 0; i < cache->shelf_count; i++) free(cache->shelves[i].pages);
    free(cache);
}

bool run_cache_copy(run_cache *to, const run_cache *from, gguf_error *err) {
    run_cache_rewind(to, 0);
    for (size_t i = 0; i < to->shelf_count; i++)
        if (!make_slots(&to->shelves[i], from->shelves[i].end, err)) return false;
    for (size_t i = 0; i < to->shelf_count; i++) {
        shelf *s = &to->shelves[i];
        s->first = from->shelves[i].first;
        s->end = from->shelves[i].end;
        for (size_t page = s->first; page < s->end; page++) {
            s->pages[page] = from->shelves[i].pages[page];
            ++*users_of(s->pages[page]);
        }
    }
    to->length = from->length;
    return true;
}

void run_cache_forget(run_cache *cache) {
    for (size_t i = 0; i < cache->shelf_count; i++) {
        shelf *s = &cache->shelves[i];
        size_t seen = first_page_seen(window_of(cache->kind->hp, i / 2), cache->length);
        while (s->first + 1 < GGUF_MIN(seen, s->end)) release(cache, s, s->pages[s->first++]);
    }
}

bool run_cache_extend(run_cache *cache, size_t tokens, gguf_error *err) {
    size_t first = cache->length / QUANT_PAGE, end = (size_t)gguf_div_up(cache->length + tokens, QUANT_PAGE);
    run_cache_forget(cache);
    for (size_t i = 0; i < cache->shelf_count; i++) {
        shelf *s = &cache->shelves[i];
        if (!s->page_bytes) continue;
        bool is_state = cache->kind->hp->layer[i / 2].is_delta;
        if (!make_writable(cache, s, is_state ? 0 : first, is_state ? 1 : end, err)) return false;
    }
    cache->length += tokens;
    return true;
}

bool run_cache_rewind(run_cache *cache, size_t length) {
    const gguf_hparams *hp = cache->kind->hp;
    if (length && run_cache_is_recurrent(hp)) return length == cache->length;
    for (size_t i = 0; length && i < cache->shelf_count; i++)
        if (cache->shelves[i].first > first_page_seen(window_of(hp, i / 2), length - 1)) return false;
    for (size_t i = 0; i < cache->shelf_count; i++)
        keep_before(cache, &cache->shelves[i], (size_t)gguf_div_up(length, QUANT_PAGE));
    cache->length = length;
    return true;
}

quant_history run_cache_keys(const run_cache *cache, int layer) {
    return (quant_history){ cache->kind->key_type, cache->shelves[2 * (size_t)layer].pages };
}

quant_history run_cache_values(const run_cache *cache, int layer) {
    return (quant_history){ cache->kind->value_type, cache->shelves[2 * (size_t)layer + 1].pages };
}

float *run_cache_delta_state(const run_cache *cache, int layer) {
    return (void *)cache->shelves[2 * (size_t)layer].pages[0];
}
