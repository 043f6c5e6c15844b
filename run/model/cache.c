#include "run/model/cache.h"

#include <inttypes.h>

/* A layer has a shelf of pages for each of these. Its recurrent state is a single page. */
enum { KEYS, VALUES, STATE, SHELVES };

typedef struct {
    size_t page_bytes;    /* 0 if the layer keeps nothing here. */
    quant_memory **pages; /* Those from `first` to `end` are held, */
    size_t **users;       /* each by so many caches. */
    size_t first, end, capacity;
} shelf;

struct run_cache {
    const run_cache_kind *kind;
    size_t length, shelf_count;
    shelf shelves[];
};

static gguf_dtype type_of(const run_cache_kind *kind, size_t index) {
    return index % SHELVES == KEYS ? kind->key_type : kind->value_type;
}

static size_t page_bytes_of(const run_cache_kind *kind, size_t index) {
    const gguf_layer *layer = &kind->hp->layer[index / SHELVES];
    if (index % SHELVES == STATE) return (size_t)layer->state_floats * sizeof(float);
    if (!layer->has_kv_cache || layer->cache_layer != index / SHELVES) return 0;
    if (layer->caches_only_keys && index % SHELVES == VALUES) return 0;
    return (size_t)QUANT_PAGE * layer->kv_heads * gguf_dtype_bytes(type_of(kind, index), layer->head_size);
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
    for (size_t i = 0; i < SHELVES * (size_t)kind->hp->layers; i++) {
        const gguf_layer *layer = &kind->hp->layer[i / SHELVES];
        gguf_dtype dtype = type_of(kind, i);
        bool is_kept = layer->has_kv_cache && (i % SHELVES == KEYS || !layer->caches_only_keys);
        if (is_kept && !gguf_dtype_fits(dtype, layer->head_size))
            return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                             "its heads of %" PRIu32 " values do not divide into %s blocks; use an f16 cache",
                             layer->head_size, gguf_dtype_name(dtype));
    }
    return true;
}

uint64_t run_cache_bytes(const run_cache_kind *kind, size_t positions, size_t batch) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < SHELVES * (size_t)kind->hp->layers; i++) {
        uint64_t window = window_of(kind->hp, i / SHELVES), pages = gguf_div_up(positions, QUANT_PAGE);
        if (window) pages = GGUF_MIN(pages, gguf_div_up(window + batch, QUANT_PAGE) + 2);
        bytes += page_bytes_of(kind, i) * (i % SHELVES == STATE ? 1 : pages);
    }
    return bytes;
}

bool run_cache_is_recurrent(const gguf_hparams *hp) {
    for (size_t layer = 0; layer < hp->layers; layer++)
        if (hp->layer[layer].state_floats) return true;
    return false;
}

bool run_cache_forgets(const gguf_hparams *hp) {
    for (size_t layer = 0; layer < hp->layers; layer++)
        if (hp->layer[layer].window) return true;
    return run_cache_is_recurrent(hp);
}

/* Puts a page that no other cache has in a slot, without releasing what was there. */
static bool add_page(const run_cache *cache, shelf *s, size_t slot, gguf_error *err) {
    quant_device *d = cache->kind->device;
    if (*cache->kind->room < s->page_bytes)
        return gguf_fail(err, GGUF_ERR_MEMORY,
                         "after %zu tokens the cache outgrows %s, or use --cache-type q8_0", cache->length,
                         d->is_host ? "--max-memory; raise that"
                                    : "the GPU's memory; run it with --device cpu");
    size_t *users = gguf_alloc(1, sizeof *users, err);
    quant_memory *page = users ? d->allocate(d, s->page_bytes, err) : NULL;
    if (!page) {
        free(users);
        return false;
    }
    *users = 1;
    *cache->kind->room -= s->page_bytes;
    s->pages[slot] = page;
    s->users[slot] = users;
    return true;
}

static void release(const run_cache *cache, const shelf *s, size_t slot) {
    if (--*s->users[slot]) return;
    *cache->kind->room += s->page_bytes;
    cache->kind->device->release(cache->kind->device, s->pages[slot]);
    free(s->users[slot]);
}

static void keep_before(const run_cache *cache, shelf *s, size_t end) {
    while (s->end > GGUF_MAX(end, s->first)) release(cache, s, --s->end);
    if (s->end == s->first) s->first = s->end = 0;
}

static bool make_slots(shelf *s, size_t count, gguf_error *err) {
    if (count <= s->capacity) return true;
    size_t **users = gguf_grow(s->users, &(size_t){ s->capacity }, count, sizeof *users, err);
    if (!users) return false;
    s->users = users;
    quant_memory **pages = gguf_grow(s->pages, &s->capacity, count, sizeof(quant_memory *), err);
    if (pages) s->pages = pages;
    return pages != NULL;
}

static quant_buffer page_as_row(const shelf *s, size_t slot) {
    return quant_buffer_of(s->pages[slot], 1, s->page_bytes / sizeof(float));
}

/* Makes the pages from `first` to `end` exist, and no other cache's. */
static bool make_writable(const run_cache *cache, shelf *s, size_t first, size_t end, gguf_error *err) {
    if (s->end > first && *s->users[first] > 1) {
        quant_device *d = cache->kind->device;
        quant_buffer shared = page_as_row(s, first);
        size_t *users = s->users[first];
        if (!add_page(cache, s, first, err)) return false;
        d->copy(d, page_as_row(s, first), shared);
        --*users;
        if (d->is_host && !d->finish(d, err))
            return false; /* The CPU would take the copy for a token's row. */
    }
    if (!make_slots(s, end, err)) return false;
    for (; s->end < end; s->end++)
        if (!add_page(cache, s, s->end, err)) return false;
    return true;
}

run_cache *run_cache_create(const run_cache_kind *kind, gguf_error *err) {
    size_t count = SHELVES * (size_t)kind->hp->layers;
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
    for (size_t i = 0; i < cache->shelf_count; i++) {
        free(cache->shelves[i].pages);
        free(cache->shelves[i].users);
    }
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
            s->users[page] = from->shelves[i].users[page];
            ++*s->users[page];
        }
    }
    to->length = from->length;
    return true;
}

void run_cache_forget(run_cache *cache) {
    for (size_t i = 0; i < cache->shelf_count; i++) {
        shelf *s = &cache->shelves[i];
        if (s->first + 1 >= s->end) continue;
        size_t seen = first_page_seen(window_of(cache->kind->hp, i / SHELVES), cache->length);
        while (s->first + 1 < GGUF_MIN(seen, s->end)) release(cache, s, s->first++);
    }
}

bool run_cache_reserve(run_cache *cache, size_t tokens, gguf_error *err) {
    size_t first = cache->length / QUANT_PAGE, end = (size_t)gguf_div_up(cache->length + tokens, QUANT_PAGE);
    run_cache_forget(cache);
    for (size_t i = 0; i < cache->shelf_count; i++) {
        shelf *s = &cache->shelves[i];
        if (!s->page_bytes) continue;
        bool is_state = i % SHELVES == STATE;
        if (!make_writable(cache, s, is_state ? 0 : first, is_state ? 1 : end, err)) return false;
    }
    return true;
}

bool run_cache_extend(run_cache *cache, size_t tokens, gguf_error *err) {
    if (!run_cache_reserve(cache, tokens, err)) return false;
    cache->length += tokens;
    return true;
}

bool run_cache_can_rewind(const run_cache *cache, size_t length) {
    const gguf_hparams *hp = cache->kind->hp;
    if (length && run_cache_is_recurrent(hp)) return length == cache->length;
    for (size_t i = 0; length && i < cache->shelf_count; i++)
        if (cache->shelves[i].first > first_page_seen(window_of(hp, i / SHELVES), length - 1)) return false;
    return true;
}

bool run_cache_rewind(run_cache *cache, size_t length) {
    if (!run_cache_can_rewind(cache, length)) return false;
    for (size_t i = 0; i < cache->shelf_count; i++)
        keep_before(cache, &cache->shelves[i], (size_t)gguf_div_up(length, QUANT_PAGE));
    cache->length = length;
    return true;
}

static const shelf *shelf_of(const run_cache *cache, int layer, size_t which) {
    return &cache->shelves[SHELVES * (size_t)layer + which];
}

quant_history run_cache_keys(const run_cache *cache, int layer) {
    return (quant_history){ .dtype = cache->kind->key_type, .pages = shelf_of(cache, layer, KEYS)->pages };
}

quant_history run_cache_values(const run_cache *cache, int layer) {
    return (quant_history){ .dtype = cache->kind->value_type,
                            .pages = shelf_of(cache, layer, VALUES)->pages };
}

quant_buffer run_cache_state(const run_cache *cache, int layer) {
    return page_as_row(shelf_of(cache, layer, STATE), 0);
}
