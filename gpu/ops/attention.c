/* Attention by tiles of queries. The heads that share a KV head are packed into one matrix, so that each step
 * is one batch of products. The forward pass also takes keys by tiles, with a running softmax, and its memory
 * does not grow with the context. */
#include "gpu/ops/pages.h"
#include "gpu/ops/table.h"
#include "quant/compute/attention_range.h"

GGUF_EMBED_TEXT(gpu_attention_source, "gpu/ops/attention.cl");
static const gpu_module module = { "attention", { gpu_attention_source } };

enum { MOST_QUERIES = 512, MOST_KEYS = 2048, MOST_FLOATS = 1 << 24 /* Of a temporary. */ };

/* Some queries, and the keys that any of them sees. */
typedef struct {
    quant_device *d;
    const quant_attention *shape;
    size_t first, tokens; /* Among the queries of the call. */
    size_t start, end;    /* Positions of keys. */
    size_t last_start;    /* That of the last query, */
    size_t first_end;     /* and that of the first. */
} tile;

typedef struct {
    uint32_t tokens, group;
    int32_t first_seen, end_seen; /* Columns, for the first token. Each token moves both on by one. */
    float scale, cap;
} tile_shape;

/* As many queries from `first` on as have room for their scores with `keys` keys. */
static tile tile_at(quant_device *d, const quant_attention *shape, const quant_queries *queries, size_t first,
                    size_t keys) {
    size_t floats = shape->heads * GGUF_MAX(keys, shape->head_size);
    size_t most = GGUF_MIN(GGUF_MAX(MOST_FLOATS / floats, 1), MOST_QUERIES);
    size_t tokens = GGUF_MIN(most, queries->rows.rows - first);
    size_t position = queries->first_position + first, last = position + tokens - 1;
    return (tile){ .d = d,
                   .shape = shape,
                   .first = first,
                   .tokens = tokens,
                   .start = quant_first_seen(shape, position),
                   .end = quant_end_seen_by(shape, queries, last),
                   .last_start = quant_first_seen(shape, last),
                   .first_end = quant_end_seen_by(shape, queries, position) };
}

/* For scores whose first column is the key at `start`. The sequence's ends cut the last query's start and the
 * first one's end least, so those stand for all. */
static tile_shape shape_from(const tile *t, size_t start) {
    return (tile_shape){ .tokens = (uint32_t)t->tokens,
                         .group = (uint32_t)(t->shape->heads / t->shape->kv_heads),
                         .first_seen = (int32_t)((int64_t)t->last_start - (int64_t)(start + t->tokens - 1)),
                         .end_seen = (int32_t)((int64_t)t->first_end - (int64_t)start),
                         .scale = t->shape->scale,
                         .cap = t->shape->cap };
}

static quant_buffer packed_temporary(const tile *t, size_t columns) {
    return gpu_temporary(t->d, t->tokens * t->shape->heads, columns);
}

/* Returns a temporary. */
static quant_buffer pack(const tile *t, quant_buffer x) {
    quant_buffer packed = packed_temporary(t, t->shape->head_size);
    tile_shape s = shape_from(t, t->start);
    GPU_LAUNCH(t->d, &module, "pack_heads", gpu_each_value(packed), gpu_rows(packed),
               gpu_rows(quant_buffer_rows(x, t->first, t->tokens)), gpu_struct(&s, sizeof s));
    return packed;
}

static void unpack(const tile *t, quant_buffer x, quant_buffer packed, quant_buffer softmax) {
    tile_shape s = shape_from(t, t->start);
    GPU_LAUNCH(t->d, &module, "unpack_heads", gpu_each_value(packed),
               gpu_rows(quant_buffer_rows(x, t->first, t->tokens)), gpu_rows(packed), gpu_rows(softmax),
               gpu_struct(&s, sizeof s));
}

/* A matrix for each KV head: from packed rows, */
static gpu_operand of_packed(const tile *t, quant_buffer x) {
    x.rows /= t->shape->kv_heads;
    return (gpu_operand){ x, .step = x.rows * x.stride };
}

/* or from rows of keys or values. */
static gpu_operand of_history(const tile *t, quant_buffer x) {
    return (gpu_operand){ quant_buffer_columns(x, 0, t->shape->head_size), .step = t->shape->head_size };
}

static gpu_operand transposed(gpu_operand x) {
    x.is_transposed = true;
    return x;
}

static void multiply(const tile *t, gpu_operand out, gpu_operand a, gpu_operand b, bool adds) {
    gpu_multiply(t->d, &(gpu_product){ out, a, b, .factor = 1, .adds = adds,
                                       .is_rough = gpu_precision(t->d) >= QUANT_CLOSE,
                                       .batch = t->shape->kv_heads });
}

/* Returns a temporary, with the product of each packed row and each key or value. */
static quant_buffer products_with(const tile *t, quant_buffer packed, quant_buffer history) {
    quant_buffer products = packed_temporary(t, history.rows);
    multiply(t, of_packed(t, products), of_packed(t, packed), transposed(of_history(t, history)), false);
    return products;
}

/* Those in pages are copied to `spare`. */
static quant_buffer rows_of(const tile *t, const quant_history *h, size_t start, size_t count,
                            quant_buffer spare) {
    if (!h->pages) return quant_buffer_rows(h->rows, start, count);
    spare.rows = count;
    gpu_load_pages(t->d, spare, h, start, t->shape->head_size);
    return spare;
}

static void attend_tile(const tile *t, quant_buffer out, quant_buffer all_queries, const quant_history *keys,
                        const quant_history *values) {
    quant_device *d = t->d;
    quant_buffer queries = pack(t, all_queries), mixed = packed_temporary(t, t->shape->head_size);
    quant_buffer softmax = packed_temporary(t, 2), spare = { 0 };
    if (keys->pages || values->pages)
        spare = gpu_temporary(d, MOST_KEYS, t->shape->kv_heads * t->shape->head_size);
    for (size_t start = t->start; start < t->end; start += MOST_KEYS) {
        size_t count = GGUF_MIN(MOST_KEYS, t->end - start);
        bool goes_on = start > t->start;
        tile_shape s = shape_from(t, start);
        quant_buffer rows = rows_of(t, keys, start, count, spare), weights = products_with(t, queries, rows);
        GPU_LAUNCH(d, &module, "weigh_keys", gpu_groups(weights.rows), gpu_rows(weights), gpu_rows(mixed),
                   gpu_rows(softmax), gpu_rows(t->shape->sinks), gpu_struct(&s, sizeof s), gpu_size(goes_on));
        if (values != keys) rows = rows_of(t, values, start, count, spare);
        multiply(t, of_packed(t, mixed), of_packed(t, weights), of_history(t, rows), goes_on);
        d->release(d, weights.memory);
    }
    unpack(t, out, mixed, softmax);
    GPU_RELEASE(d, queries, mixed, softmax, spare);
}

static void attend(quant_device *d, quant_buffer out, const quant_queries *queries, const quant_history *keys,
                   const quant_history *values, const quant_attention *shape) {
    for (size_t first = 0; first < out.rows;) {
        tile t = tile_at(d, shape, queries, first, GGUF_MIN(MOST_KEYS, queries->first_position + out.rows));
        attend_tile(&t, out, queries->rows, keys, values);
        first += t.tokens;
    }
}

static quant_buffer seen_rows(const tile *t, quant_buffer x) {
    return quant_buffer_rows(x, t->start, t->end - t->start);
}

static void backward_tile(const tile *t, const quant_heads *d_x, quant_buffer d_out, const quant_heads *x) {
    quant_buffer queries = pack(t, x->q), d_mixed = pack(t, d_out), keys = seen_rows(t, x->k);
    quant_buffer weights = products_with(t, queries, keys);
    quant_buffer d_products = products_with(t, d_mixed, seen_rows(t, x->v));
    tile_shape s = shape_from(t, t->start);
    GPU_LAUNCH(t->d, &module, "weigh_keys_backward", gpu_groups(weights.rows), gpu_rows(weights),
               gpu_rows(d_products), gpu_rows(t->shape->sinks), gpu_struct(&s, sizeof s));
    multiply(t, of_history(t, seen_rows(t, d_x->v)), transposed(of_packed(t, weights)), of_packed(t, d_mixed),
             true);
    multiply(t, of_history(t, seen_rows(t, d_x->k)), transposed(of_packed(t, d_products)),
             of_packed(t, queries), true);
    quant_buffer d_queries = queries;
    multiply(t, of_packed(t, d_queries), of_packed(t, d_products), of_history(t, keys), false);
    unpack(t, d_x->q, d_queries, (quant_buffer){ 0 });
    GPU_RELEASE(t->d, queries, d_mixed, weights, d_products);
}

static void attend_backward(quant_device *d, const quant_heads *d_x, quant_buffer d_out, const quant_heads *x,
                            const quant_attention *shape, quant_buffer scratch) {
    (void)scratch;
    d->clear(d, d_x->k);
    d->clear(d, d_x->v);
    for (size_t first = 0; first < d_out.rows;) {
        tile t = tile_at(d, shape, &(quant_queries){ .rows = d_out }, first, d_out.rows);
        backward_tile(&t, d_x, d_out, x);
        first += t.tokens;
    }
}

void gpu_add_attention(quant_device *table) {
    table->attend = attend;
    table->attend_backward = attend_backward;
}
