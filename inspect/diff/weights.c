#include "inspect/diff/weights.h"

#include <math.h>
#include <stdatomic.h>

#include "inspect/scan.h"
#include "quant/kernels/values.h"

enum { VALUES_AT_ONCE = 1 << 17 };

size_t diff_rows_at_once(const gguf_tensor *tensor) {
    return (size_t)gguf_div_up(VALUES_AT_ONCE, GGUF_MAX(tensor->shape[0], 1));
}

unsigned diff_workers(const gguf_env *env, gguf_error *err) {
    enum { USUAL_WORKER_BYTES = 4 << 20, MAX_WORKERS = 32 };
    return (unsigned)gguf_env_fit(env, 0, USUAL_WORKER_BYTES,
                                  GGUF_MIN(gguf_pool_threads(env->pool), (unsigned)MAX_WORKERS), err);
}

bool diff_read_rows(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row, size_t rows,
                    size_t columns, float *out, gguf_error *err) {
    size_t row_bytes = (size_t)gguf_tensor_row_bytes(tensor),
           most = GGUF_MIN(rows, diff_rows_at_once(tensor));
    char *stored = gguf_alloc_aligned(most, row_bytes, err);
    bool ok = stored != NULL;
    for (size_t i = 0; ok && i < rows; i++) {
        if (i % most == 0)
            ok = gguf_source_read(source, tensor, first_row + i, GGUF_MIN(most, rows - i), stored, err);
        if (ok) quant_decode(tensor->dtype, stored + i % most * row_bytes, out + i * columns, columns);
    }
    free(stored);
    return ok;
}

static bool pair_up(diff_weights *w, gguf_error *err) {
    if (!(w->tensors = gguf_alloc(w->sources[0]->tensor_count, sizeof *w->tensors, err))) return false;
    for (int side = 0; side < 2; side++) {
        const gguf_source *source = w->sources[side];
        if (!(w->unmatched[side] = gguf_alloc(source->tensor_count, sizeof(gguf_tensor *), err)))
            return false;
        for (size_t i = 0; i < source->tensor_count; i++) {
            const gguf_tensor *other = gguf_source_tensor(w->sources[1 - side], source->tensors[i].name);
            if (!other)
                w->unmatched[side][w->unmatched_count[side]++] = &source->tensors[i];
            else if (side == 0)
                w->tensors[w->count++] = (diff_tensor){ &source->tensors[i], other };
        }
    }
    return true;
}

/* One pass over some of the pairs. */
typedef struct {
    diff_tensor **tensors;
    inspect_item *items;
    atomic_bool *differs;
    size_t count;
} selection;

static void select_pair(selection *s, diff_tensor *tensor) {
    s->tensors[s->count] = tensor;
    s->items[s->count++] = (inspect_item){ { tensor->a, tensor->b } };
}

static bool compare_bytes(void *context, const inspect_piece *piece, void *result, gguf_error *err) {
    const selection *s = context;
    size_t size = (size_t)gguf_dtype_bytes(s->items[piece->item].of[0]->dtype, piece->values);
    (void)result, (void)err;
    if (memcmp(piece->bytes[0], piece->bytes[1], size) != 0) s->differs[piece->item] = true;
    return true;
}

static bool is_known_to_differ(void *context, size_t item) {
    return ((const selection *)context)->differs[item];
}

static bool find_identical(diff_weights *w, selection s, const gguf_env *env, gguf_error *err) {
    for (diff_tensor *t = w->tensors; t < w->tensors + w->count; t++)
        if (t->a->dtype == t->b->dtype && diff_shapes_agree(t)) select_pair(&s, t);
    inspect_scan scan = { .label = "comparing bytes",
                          .sources = { w->sources[0], w->sources[1] },
                          .items = s.items,
                          .item_count = s.count,
                          .context = &s,
                          .visit = compare_bytes,
                          .is_settled = is_known_to_differ };
    if (!inspect_scan_run(&scan, env, err)) return false;
    for (size_t i = 0; i < s.count; i++) {
        s.tensors[i]->is_identical = s.tensors[i]->is_measured = !s.differs[i];
        w->identical += !s.differs[i];
    }
    return true;
}

static bool compare_values(void *context, const inspect_piece *piece, void *result, gguf_error *err) {
    const inspect_item *item = &((const selection *)context)->items[piece->item];
    float a[INSPECT_TILE], b[INSPECT_TILE];
    (void)err;
    for (size_t at = 0; at < piece->values; at += INSPECT_TILE) {
        inspect_decode_tile(item->of[0]->dtype, piece->bytes[0], piece->values, at, a);
        size_t count = inspect_decode_tile(item->of[1]->dtype, piece->bytes[1], piece->values, at, b);
        diff_sums_add(result, a, b, count, piece->first_value + at);
    }
    return true;
}

static void add_values(void *context, const inspect_piece *piece, const void *result) {
    diff_sums_merge(&((const selection *)context)->tensors[piece->item]->sums, result);
}

/* Converters pad vocabularies in their own ways. */
static bool differ_only_in_rows(const diff_tensor *t) {
    return t->a->shape[0] == t->b->shape[0] && gguf_tensor_rows(t->a) == t->a->shape[1] &&
           gguf_tensor_rows(t->b) == t->b->shape[1] && t->a->shape[1] && t->b->shape[1];
}

static bool measure_the_rest(diff_weights *w, selection s, const gguf_env *env, gguf_error *err) {
    for (diff_tensor *t = w->tensors; t < w->tensors + w->count; t++) {
        if (t->is_measured || !(diff_shapes_agree(t) || differ_only_in_rows(t))) continue;
        select_pair(&s, t);
        t->is_measured = true;
    }
    inspect_scan scan = { .label = "comparing values",
                          .sources = { w->sources[0], w->sources[1] },
                          .items = s.items,
                          .item_count = s.count,
                          .context = &s,
                          .visit = compare_values,
                          .result_size = sizeof(diff_sums),
                          .merge = add_values };
    return inspect_scan_run(&scan, env, err);
}

double diff_error_of(const diff_tensor *t) {
    return t->is_measured && !t->sums.non_finite ? diff_relative(&t->sums) : NAN;
}

static double badness(const diff_tensor *t) {
    return t->is_identical ? -1 : isnan(diff_error_of(t)) ? INFINITY : diff_error_of(t);
}

static int worst_first(const void *left, const void *right) {
    const diff_tensor *x = left, *y = right;
    if (badness(x) != badness(y)) return badness(x) > badness(y) ? -1 : 1;
    return (x->a > y->a) - (x->a < y->a);
}

bool diff_compare_weights(const gguf_source *a, const gguf_source *b, diff_weights *out, const gguf_env *env,
                          gguf_error *err) {
    *out = (diff_weights){ { a, b } };
    selection room = { 0 };
    /* Check the memory first: no step needs more than these workers. */
    bool ok = diff_workers(env, err) && pair_up(out, err) &&
              (room.tensors = gguf_alloc(out->count, sizeof(diff_tensor *), err)) &&
              (room.items = gguf_alloc(out->count, sizeof *room.items, err)) &&
              (room.differs = gguf_alloc(out->count, sizeof *room.differs, err)) &&
              find_identical(out, room, env, err) && diff_measure_folded(out, env, err) &&
              measure_the_rest(out, room, env, err) && diff_find_faults(out, env, err);
    if (ok) qsort(out->tensors, out->count, sizeof *out->tensors, worst_first);
    free((void *)room.differs);
    free(room.items);
    free(room.tensors);
    return ok;
}

void diff_weights_free(diff_weights *weights) {
    free(weights->tensors);
    free(weights->unmatched[0]);
    free(weights->unmatched[1]);
}
