/* Names the mistakes that converters make, by the marks that they leave. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "inspect/diff/order.h"

void diff_set_fault(diff_tensor *tensor, const char *fault, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(tensor->explanation, sizeof tensor->explanation, format, arguments);
    va_end(arguments);
    tensor->fault = fault;
}

static void test_offset(diff_tensor *t, const float *a, const float *b) {
    size_t count = (size_t)t->a->shape[0];
    double mean = 0, mean_square = 0; /* Not from t->sums, which may have folded scales fitted out. */
    for (size_t i = 0; i < count; i++) {
        double step = (double)b[i] - a[i];
        mean += step / (double)count;
        mean_square += step * step / (double)count;
    }
    if (count < 2 || mean * mean < 0.999 * mean_square) return;
    if (fabs(fabs(mean) - 1) < 0.01 && strstr(t->a->name, "norm"))
        diff_set_fault(t, "off_by_one",
                       "a norm off by one: B is A %c 1. GGUF stores the whole factor, where Gemma and others "
                       "store it less 1",
                       mean > 0 ? '+' : '-');
    else
        diff_set_fault(t, "offset", "B is A %c %.4g", mean > 0 ? '+' : '-', fabs(mean));
}

static bool test_vector(const diff_weights *w, diff_tensor *t, gguf_error *err) {
    size_t count = (size_t)t->a->shape[0];
    float *a = gguf_alloc_aligned(2 * count, sizeof *a, err);
    bool ok = a && diff_read_rows(w->sources[0], t->a, 0, 1, count, a, err) &&
              diff_read_rows(w->sources[1], t->b, 0, 1, count, a + count, err);
    bool is_finite = ok;
    for (size_t i = 0; is_finite && i < 2 * count; i++) is_finite = isfinite(a[i]);
    if (is_finite) test_offset(t, a, a + count);
    if (is_finite && !t->fault) diff_test_permuted_values(t, a, a + count);
    free(a);
    return ok;
}

/* A factor must explain nearly all of the difference, which rounding's slight shrinking does not. */
static void test_size(diff_tensor *t) {
    const diff_sums *s = &t->sums;
    if (s->aa == 0 || s->bb == 0) {
        diff_set_fault(t, "zeros", "it is all zeros in %s", s->aa == 0 ? "A" : "B");
        return;
    }
    double factor = s->ab / s->aa, left = s->bb - factor * s->ab;
    if (fabs(factor - 1) > 0.01 && left < 0.05 * s->dd && fabs(diff_cosine(s)) > 0.9)
        diff_set_fault(t, "scaled", "B is A times %.4g", factor);
}

static bool examine(const diff_weights *w, diff_tensor *t, gguf_error *err) {
    bool is_readable = gguf_tensor_values(t->a) && gguf_tensor_values(t->b) &&
                       t->a->shape[0] <= DIFF_LONGEST_ROW && t->b->shape[0] <= DIFF_LONGEST_ROW;
    if (t->sums.non_finite) {
        diff_set_fault(t, "non_finite", "%" PRIu64 " value%s NaN or infinite on one side", t->sums.non_finite,
                       t->sums.non_finite == 1 ? " is" : "s are");
        return true;
    }
    if (!diff_shapes_agree(t)) {
        diff_set_fault(t, "shape", "its shape is %s in A and %s in B%s", gguf_tensor_shape(t->a).text,
                       gguf_tensor_shape(t->b).text, t->is_measured ? "; the common rows were compared" : "");
        return !is_readable || diff_test_transposed(w, t, err);
    }
    if (t->sums.dd == 0 || t->fault) return true;
    bool is_vector = gguf_tensor_rows(t->a) == 1;
    if (is_readable && is_vector && !test_vector(w, t, err)) return false;
    if (!t->fault) test_size(t);
    bool keeps_its_size = fabs(sqrt(t->sums.bb / t->sums.aa) - 1) < 0.2;
    if (t->fault || is_vector || !is_readable || !keeps_its_size || t->is_unfolded) return true;
    return (diff_relative(&t->sums) < DIFF_SAME || diff_test_transposed(w, t, err)) &&
           (t->fault || diff_test_permuted_rows(w, t, err));
}

static bool examine_task(void *context, size_t index, unsigned worker, gguf_error *err) {
    const diff_weights *w = context;
    (void)worker;
    return examine(w, &w->tensors[index], err);
}

/* A sample from each side of a tensor whose difference nothing has explained. */
typedef struct {
    diff_tensor *tensor;
    float samples[2][DIFF_SAMPLE_VALUES];
} riddle;

static void test_swap(riddle *r, const riddle *other) {
    const gguf_tensor *a = other->tensor->a;
    size_t length = diff_sample_length(a);
    if (r == other || memcmp(a->shape, r->tensor->a->shape, sizeof a->shape) != 0) return;
    double distance = diff_distance(other->samples[0], r->samples[1], length);
    /* Norms all look alike, and are not quantized. */
    if (distance < (gguf_tensor_rows(a) == 1 ? 1e-2 : DIFF_SAME) &&
        distance < diff_distance(r->samples[0], r->samples[1], length) / 2)
        diff_set_fault(r->tensor, "swapped", "B holds the values of A's %s", a->name);
}

static bool find_swaps(const diff_weights *w, gguf_error *err) {
    enum { MOST_RIDDLES = 1024, LEAST_VALUES = 16 };
    riddle *riddles = gguf_alloc(GGUF_MIN(w->count, (size_t)MOST_RIDDLES), sizeof *riddles, err);
    size_t count = 0;
    bool ok = riddles != NULL;
    for (diff_tensor *t = w->tensors; ok && t < w->tensors + w->count && count < MOST_RIDDLES; t++) {
        uint64_t rows = gguf_tensor_rows(t->a);
        if (t->fault || t->a->shape[0] < LEAST_VALUES || t->a->shape[0] > DIFF_LONGEST_ROW ||
            !(diff_error_of(t) > (rows == 1 ? 0.05 : DIFF_SAME)))
            continue;
        riddle *r = &riddles[count++];
        r->tensor = t;
        ok = diff_read_rows(w->sources[0], t->a, rows / 2, 1, diff_sample_length(t->a), r->samples[0], err) &&
             diff_read_rows(w->sources[1], t->b, rows / 2, 1, diff_sample_length(t->b), r->samples[1], err);
    }
    for (size_t i = 0; ok && i < count * count; i++) test_swap(&riddles[i / count], &riddles[i % count]);
    free(riddles);
    return ok;
}

bool diff_find_faults(diff_weights *w, const gguf_env *env, gguf_error *err) {
    unsigned workers = diff_workers(env, err);
    return workers && gguf_pool_try(env->pool, workers, w->count, examine_task, w, err) && find_swaps(w, err);
}
