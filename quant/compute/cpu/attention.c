/* Attention, a block of keys at a time with a running softmax, so that its memory does not grow with the
 * context. Only the pages that some query sees are read. */
#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/compute/attention_range.h"
#include "quant/compute/cpu/queue.h"
#include "quant/formats/half.h"
#include "quant/kernels/gemm.h"

enum {
    QUERY_BLOCK = 16 * QUANT_STRIP,
    KEY_BLOCK = 4 * QUANT_PAGE,
    SCORE_ROW = KEY_BLOCK + 16,    /* The spare line spreads rows over the cache, and takes padding. */
    TILE = QUANT_PAGE * KEY_BLOCK, /* The floats that a product takes from pages at a time. */
};

typedef struct {
    const quant_attention *shape;
    quant_queries queries;
    const quant_history *keys, *values;
    float *out;
} attention;

/* One head's part of a block of queries, against the keys from `start` to `end`. */
typedef struct {
    const attention *a;
    size_t kv_head, count, start, end;
    const float *queries;
    float *out;
    size_t row;    /* Between those of two queries. */
    float *scores; /* SCORE_ROW for each query. */
} block;

/* The softmax of one query so far: `total` and its output are sums of exp(score - largest). */
typedef struct {
    float largest, total;
} running_softmax;

static size_t first_seen(const attention *a, size_t token) {
    return quant_first_seen(a->shape, a->queries.first_position + token);
}

static size_t end_seen(const attention *a, size_t token) {
    return quant_end_seen_by(a->shape, &a->queries, a->queries.first_position + token);
}

/* Turns a row of products with keys `start` to `end` into weights, and rescales `out` to match them. */
static void weigh(const attention *a, size_t token, size_t start, size_t end, float *row,
                  running_softmax *softmax, float *out) {
    const quant_kernels *kernels = quant_active();
    size_t first = GGUF_MIN(GGUF_MAX(first_seen(a, token), start), end) - start;
    size_t count = GGUF_MAX(GGUF_MIN(end_seen(a, token), end), start + first) - start - first;
    memset(row, 0, first * sizeof *row);
    memset(row + first + count, 0, (end - start - first - count) * sizeof *row);
    if (!count) return;

    row += first;
    float scale = a->shape->scale;
    if (a->shape->cap > 0) kernels->soft_cap(row, count, a->shape->cap / scale);
    /* Whole vectors are much quicker than a last one in part. */
    for (; count % QUANT_MAX_LANES; count++) row[count] = -INFINITY;
    float largest = kernels->max(row, count);
    if (largest > softmax->largest) {
        /* What fades beyond this would only bring slow subnormals. */
        float power = (softmax->largest - largest) * scale, fade = power > -60 ? expf(power) : 0;
        for (size_t i = 0; i < a->shape->head_size; i++) out[i] *= fade;
        *softmax = (running_softmax){ largest, softmax->total * fade };
    }
    softmax->total += kernels->exp_sum(row, count, softmax->largest, scale);
}

static char *in_page(const quant_history *h, size_t row_bytes, size_t kv_head, size_t position) {
    return (char *)h->pages[position / QUANT_PAGE] +
           (kv_head * QUANT_PAGE + position % QUANT_PAGE) * row_bytes;
}

/* The head's rows from `position` on, up to `end` or to the end of their page. */
static quant_rowset rows_from(const block *b, const quant_history *h, size_t position, size_t end) {
    size_t size = b->a->shape->head_size;
    if (!h->pages)
        return (quant_rowset){ GGUF_F32, cpu_row(&h->rows, position) + b->kv_head * size,
                               h->rows.stride * sizeof(float), end - position, size };
    size_t bytes = gguf_dtype_bytes(h->dtype, size);
    return (quant_rowset){ h->dtype, in_page(h, bytes, b->kv_head, position), bytes,
                           GGUF_MIN(end - position, QUANT_PAGE - position % QUANT_PAGE), size };
}

/* Some columns of the head's rows as floats. Those in pages are copied to `tile`. */
static quant_view floats_of(const block *b, const quant_history *h, size_t start, size_t end, size_t column,
                            size_t width, float *tile) {
    for (size_t position = start; position < end;) {
        quant_rowset rows = rows_from(b, h, position, end);
        rows.data = (const char *)rows.data + gguf_dtype_bytes(h->dtype, column);
        if (!h->pages) return quant_rows(rows.data, rows.stride / sizeof(float));
        rows.size = width;
        quant_active()->widen_rows(&rows, tile + (position - start) * width);
        position += rows.count;
    }
    return quant_rows(tile, width);
}

static void score_by_gemm(const block *b) {
    alignas(64) float tile[TILE];
    for (size_t start = b->start; start < b->end; start += QUANT_PAGE) {
        size_t end = GGUF_MIN(start + QUANT_PAGE, b->end);
        for (size_t column = 0, width; column < b->a->shape->head_size; column += width) {
            width = GGUF_MIN(TILE / QUANT_PAGE, b->a->shape->head_size - column);
            quant_view keys = floats_of(b, b->a->keys, start, end, column, width, tile);
            quant_gemm(b->count, end - start, width, quant_rows(b->queries + column, b->row),
                       quant_transposed(keys.data, keys.row), b->scores + start - b->start, SCORE_ROW,
                       column > 0);
        }
    }
}

static void mix_by_gemm(const block *b) {
    alignas(64) float tile[TILE];
    for (size_t column = 0, width; column < b->a->shape->head_size; column += width) {
        width = GGUF_MIN(TILE / KEY_BLOCK, b->a->shape->head_size - column);
        quant_gemm(b->count, width, b->end - b->start, quant_rows(b->scores, SCORE_ROW),
                   floats_of(b, b->a->values, b->start, b->end, column, width, tile), b->out + column, b->row,
                   true);
    }
}

/* These two read the rows as they are stored. A key that a query does not see weighs 0, and adds nothing. */

static void score_in_place(const block *b) {
    for (size_t position = b->start; position < b->end;) {
        quant_rowset keys = rows_from(b, b->a->keys, position, b->end);
        for (size_t q = 0; q < b->count; q++)
            quant_active()->dot_rows(&keys, b->queries + q * b->row,
                                     b->scores + q * SCORE_ROW + position - b->start);
        position += keys.count;
    }
}

static void mix_in_place(const block *b) {
    for (size_t position = b->start; position < b->end;) {
        quant_rowset values = rows_from(b, b->a->values, position, b->end);
        for (size_t q = 0; q < b->count; q++)
            quant_active()->add_rows(&values, b->scores + q * SCORE_ROW + position - b->start,
                                     b->out + q * b->row);
        position += values.count;
    }
}

static void attend_block(void *context, size_t task, unsigned worker) {
    const attention *a = context;
    const quant_attention *s = a->shape;
    size_t size = s->head_size, row = s->heads * size, head = task % s->heads, tokens = a->queries.rows.rows;
    /* The last blocks see the most keys, so they go first. */
    size_t first = (gguf_div_up(tokens, QUERY_BLOCK) - 1 - task / s->heads) * QUERY_BLOCK;
    alignas(64) float scores[QUERY_BLOCK * SCORE_ROW];
    running_softmax softmax[QUERY_BLOCK];
    const float *sinks = cpu_optional(&s->sinks);
    block b = { .a = a,
                .kv_head = head / (s->heads / s->kv_heads),
                .count = GGUF_MIN(QUERY_BLOCK, tokens - first),
                .queries = cpu_row(&a->queries.rows, first) + head * size,
                .out = a->out + first * row + head * size,
                .row = row,
                .scores = scores };
    (void)worker;

    for (size_t q = 0; q < b.count; q++) {
        softmax[q] =
            sinks ? (running_softmax){ sinks[head] / s->scale, 1 } : (running_softmax){ -INFINITY, 0 };
        memset(b.out + q * row, 0, size * sizeof *b.out);
    }
    /* Blocks of keys end at fixed positions, so a query's sums do not depend on the others in its block. */
    size_t last_end = end_seen(a, first + b.count - 1);
    for (b.start = first_seen(a, first); b.start < last_end; b.start = b.end) {
        b.end = GGUF_MIN(gguf_round_up(b.start + 1, KEY_BLOCK), last_end);
        (a->queries.is_decode ? score_in_place : score_by_gemm)(&b);
        for (size_t q = 0; q < b.count; q++)
            weigh(a, first + q, b.start, b.end, scores + q * SCORE_ROW, &softmax[q], b.out + q * row);
        (a->queries.is_decode ? mix_in_place : mix_by_gemm)(&b);
    }
    for (size_t q = 0; q < b.count; q++)
        for (size_t i = 0; i < size; i++) b.out[q * row + i] /= softmax[q].total;
}

static void attend(quant_device *d, quant_buffer out, const quant_queries *queries, const quant_history *keys,
                   const quant_history *values, const quant_attention *shape) {
    gguf_pool_run(cpu_flush(d)->pool, shape->heads * gguf_div_up(out.rows, QUERY_BLOCK), attend_block,
                  &(attention){ shape, *queries, keys, values, cpu_row(&out, 0) });
}

/* The largest value sets the scale, as for a product's inputs. */
static void store_q8_0(const float *in, char *out, size_t count) {
    const quant_format *format = quant_format_of(GGUF_Q8_0);
    for (const float *end = in + count; in < end; in += format->block, out += format->bytes) {
        float step, sum;
        quant_active()->round_to_bytes(format, in,
                                       &(quant_bytes){ (int8_t *)out + 2, &step, &sum, format->block });
        memcpy(out, &(uint16_t){ quant_to_f16(step) }, 2);
    }
}

typedef struct {
    const quant_history *history;
    size_t first_position, head_size;
    quant_buffer x;
} storing;

/* A task fills one page, whose memory is often touched for the first time. */
static void store_page(void *context, size_t page, unsigned worker) {
    const storing *s = context;
    gguf_dtype dtype = s->history->dtype;
    size_t size = s->head_size, bytes = gguf_dtype_bytes(dtype, size),
           start = (s->first_position / QUANT_PAGE + page) * QUANT_PAGE,
           end = GGUF_MIN(start + QUANT_PAGE, s->first_position + s->x.rows);
    (void)worker;
    for (size_t position = GGUF_MAX(start, s->first_position); position < end; position++) {
        for (size_t head = 0; head < s->x.columns / size; head++) {
            const float *in = cpu_row(&s->x, position - s->first_position) + head * size;
            char *out = in_page(s->history, bytes, head, position);
            if (dtype == GGUF_F32)
                memcpy(out, in, bytes);
            else if (dtype == GGUF_F16)
                quant_active()->to_f16(in, out, size);
            else
                store_q8_0(in, out, size);
        }
    }
}

static void store(quant_device *d, const quant_history *history, size_t first_position, quant_buffer x,
                  size_t head_size) {
    gguf_pool_run(cpu_flush(d)->pool, gguf_div_up(first_position % QUANT_PAGE + x.rows, QUANT_PAGE),
                  store_page, &(storing){ history, first_position, head_size, x });
}

void cpu_add_attention(quant_device *table) {
    table->store = store;
    table->attend = attend;
}
