/* A second device, as unlike the CPU as a GPU is: its handles are no addresses, it shares no memory with the
 * host, and it runs each operation by itself. It borrows only the CPU's arithmetic. New memory
 * holds NaN, and every operand is checked to lie inside its block. */
#ifndef TESTS_UNIT_REMOTE_DEVICE_H
#define TESTS_UNIT_REMOTE_DEVICE_H

#include "quant/compute/cpu/device.h"
#include "tests/unit/check.h"

enum { MOST_HANDLES = 256, MOST_PAGES = 4 };

typedef struct {
    quant_device table;
    quant_device *cpu;
    struct {
        void *data;
        size_t bytes;
    } blocks[MOST_HANDLES];
    uint64_t room; /* What it claims to have left. */
    size_t bytes_attached;
    size_t most_weights; /* The bytes of the matrices that were on it at once. */
    bool is_matrix[MOST_HANDLES];
} remote;

static size_t index_of(const remote *r, const quant_memory *handle) {
    size_t index = (uintptr_t)handle - 1;
    check_require(index < MOST_HANDLES && r->blocks[index].data, "not a live handle");
    return index;
}

static quant_memory *remote_allocate(quant_device *d, uint64_t bytes, gguf_error *err) {
    remote *r = (remote *)d;
    size_t index = 0;
    while (r->blocks[index].data) check_require(++index < MOST_HANDLES, "handles leak");
    check_require((r->blocks[index].data = gguf_alloc_aligned(1, (size_t)bytes + 1, err)), "out of memory");
    memset(r->blocks[index].data, 0xFF, r->blocks[index].bytes = (size_t)bytes);
    return (quant_memory *)(index + 1); /* NOLINT(performance-no-int-to-ptr) */
}

static void remote_release(quant_device *d, quant_memory *memory) {
    remote *r = (remote *)d;
    if (!memory) return;
    size_t index = index_of(r, memory);
    free(r->blocks[index].data);
    r->blocks[index].data = NULL;
    r->is_matrix[index] = false;
}

static void *data_of(quant_device *d, const quant_memory *memory) {
    return ((remote *)d)->blocks[index_of((remote *)d, memory)].data;
}

static quant_memory *remote_attach(quant_device *d, const void *host, size_t bytes) {
    quant_memory *memory = remote_allocate(d, bytes, &(gguf_error){ 0 });
    memcpy(data_of(d, memory), host, bytes);
    ((remote *)d)->bytes_attached += bytes;
    return memory;
}

static uint64_t remote_room(quant_device *d) { return ((remote *)d)->room; }

static bool remote_finish(quant_device *d, gguf_error *err) {
    quant_device *cpu = ((remote *)d)->cpu;
    return cpu->finish(cpu, err);
}

static void remote_destroy(quant_device *d) {
    remote *r = (remote *)d;
    for (size_t i = 0; i < MOST_HANDLES; i++)
        check_require(!r->blocks[i].data, "memory was left on the device");
    r->cpu->destroy(r->cpu);
    free(r);
}

/* These turn operands into the CPU's. */

static quant_buffer local(quant_device *d, quant_buffer x) {
    const remote *r = (remote *)d;
    if (!x.memory) return x;
    size_t end = x.rows ? x.offset + (x.rows - 1) * x.stride + x.columns : 0;
    check_require(end * sizeof(float) <= r->blocks[index_of(r, x.memory)].bytes,
                  "a buffer overruns its memory");
    x.memory = data_of(d, x.memory);
    return x;
}

#define L(x) local(d, x)

static quant_weights local_weights(quant_device *d, quant_weights w) {
    remote *r = (remote *)d;
    size_t bytes = 0;
    r->is_matrix[index_of(r, w.memory)] = true;
    for (size_t i = 0; i < MOST_HANDLES; i++) bytes += r->is_matrix[i] ? r->blocks[i].bytes : 0;
    r->most_weights = GGUF_MAX(r->most_weights, bytes);
    check_require(w.offset + w.rows * gguf_dtype_bytes(w.dtype, w.columns) <=
                      r->blocks[index_of(r, w.memory)].bytes,
                  "weights overrun their memory");
    w.memory = data_of(d, w.memory);
    return w;
}

static quant_history local_history(quant_device *d, quant_history h, size_t end,
                                   quant_memory *pages[MOST_PAGES]) {
    check_require(end <= (size_t)MOST_PAGES * QUANT_PAGE, "too many pages");
    for (size_t i = 0; h.pages && i * QUANT_PAGE < end; i++) pages[i] = data_of(d, h.pages[i]);
    return (quant_history){ h.dtype, h.pages ? pages : NULL, L(h.rows) };
}

static quant_attention local_shape(quant_device *d, quant_attention shape) {
    shape.sinks = L(shape.sinks);
    return shape;
}

#define NORM(n)                                                                                              \
    &(quant_norm) { (n)->size, L((n)->weight), (n)->epsilon }
#define HEADS(h)                                                                                             \
    &(quant_heads) { L((h)->q), L((h)->k), L((h)->v) }
#define CONVOLUTION(c)                                                                                       \
    &(quant_convolution) { L((c)->weights), (c)->head_size, (c)->key_heads, L((c)->bias), (c)->is_linear }
#define INPUTS(x)                                                                                            \
    &(quant_delta_inputs) { L((x)->qkv), L((x)->alpha), L((x)->beta) }
#define RULE(r)                                                                                              \
    &(quant_delta_rule) {                                                                                    \
        (r)->key_heads, (r)->value_heads, (r)->head_size, (r)->is_grouped, L((r)->decay), L((r)->step)       \
    }
#define SCAN_INPUTS(s)                                                                                       \
    &(quant_scan_inputs) { L((s)->x), L((s)->b), L((s)->c), L((s)->dt) }
#define SCAN(s)                                                                                              \
    &(quant_scan) {                                                                                          \
        (s)->heads, (s)->head_size, (s)->groups, (s)->state_size, L((s)->decay), L((s)->step), L((s)->skip)  \
    }
#define PREDICTIONS(x)                                                                                       \
    &(quant_predictions) { L((x)->logits), L((x)->softmaxes) }
#define ROUTING(r)                                                                                           \
    &(quant_routing) {                                                                                       \
        (r)->router, L((r)->bias), L((r)->scores), L((r)->scales), L((r)->choices), L((r)->picks)            \
    }

#define RUN(name, ...) (((remote *)d)->cpu->name(((remote *)d)->cpu, __VA_ARGS__), remote_finish(d, NULL))
#define SPREAD(...) __VA_ARGS__

typedef quant_buffer buffer;

/* X(name, parameters, arguments) for the operations that need no more than that. */
/* clang-format off */
#define PLAIN_OPERATIONS(X) \
    X(read, (void *host, buffer x), (host, L(x))) \
    X(write, (buffer x, const void *host), (L(x), host)) \
    X(clear, (buffer out), (L(out))) \
    X(copy, (buffer out, buffer x), (L(out), L(x))) \
    X(scale, (buffer x, float factor), (L(x), factor)) \
    X(add, (buffer out, buffer x, float factor), (L(out), L(x), factor)) \
    X(add_dot, (buffer out, buffer x, buffer y), (L(out), L(x), L(y))) \
    X(clamp, (buffer out, buffer x, float least, float most), (L(out), L(x), least, most)) \
    X(center, (buffer out, buffer x), (L(out), L(x))) \
    X(norm, (buffer out, buffer x, const quant_norm *n), (L(out), L(x), NORM(n))) \
    X(activate, (buffer out, buffer gate, buffer up, quant_activation kind), (L(out), L(gate), L(up), kind)) \
    X(rope, (buffer x, const quant_rope *r), \
      (L(x), &(quant_rope){ L(r->table), r->head_size, r->is_interleaved, r->is_inverse })) \
    X(soft_cap, (buffer x, float cap), (L(x), cap)) \
    X(unzip, (buffer even, buffer odd, buffer both, size_t size), (L(even), L(odd), L(both), size)) \
    X(zip, (buffer both, buffer even, buffer odd, size_t size), (L(both), L(even), L(odd), size)) \
    X(interleave, (buffer out, buffer x, size_t size), (L(out), L(x), size)) \
    X(convolve, (buffer out, buffer x, buffer state, const quant_convolution *c), \
      (L(out), L(x), L(state), CONVOLUTION(c))) \
    X(gated_delta_rule, (buffer out, const quant_delta_inputs *x, buffer state, const quant_delta_rule *r), \
      (L(out), INPUTS(x), L(state), RULE(r))) \
    X(selective_scan, (buffer out, const quant_scan_inputs *x, buffer state, const quant_scan *s, bool is_decode), \
      (L(out), SCAN_INPUTS(x), L(state), SCAN(s), is_decode)) \
    X(route, (const quant_routing *r, uint32_t *counts), (ROUTING(r), counts)) \
    X(gather, (buffer out, buffer x, buffer picks, bool weighs), (L(out), L(x), L(picks), weighs)) \
    X(scatter, (buffer out, buffer x, buffer picks, bool weighs), (L(out), L(x), L(picks), weighs)) \
    X(decode, (buffer out, const quant_weights *w), (L(out), (quant_weights[]){ local_weights(d, *w) })) \
    X(add_squares, (buffer sums, buffer x), (L(sums), L(x))) \
    X(add_gram, (buffer h, buffer x, buffer scales), (L(h), L(x), L(scales))) \
    X(add_product, (buffer out, buffer x, buffer y), (L(out), L(x), L(y))) \
    X(solve, (buffer x, buffer feed, buffer weight, buffer order), (L(x), L(feed), L(weight), L(order))) \
    X(cholesky, (buffer h, float least), (L(h), least)) \
    X(weigh, (buffer weights, buffer roots, buffer x, float epsilon), (L(weights), L(roots), L(x), epsilon)) \
    X(reorder, (buffer out, buffer h, buffer order, buffer roots), (L(out), L(h), L(order), L(roots))) \
    X(fold, (buffer x, buffer scales, buffer divisors), (L(x), L(scales), L(divisors))) \
    X(scale_factor, (buffer u, buffer scales), (L(u), L(scales))) \
    X(softmax, (const quant_predictions *x, buffer targets, buffer scratch), (PREDICTIONS(x), L(targets), L(scratch))) \
    X(divergence, (buffer out, const quant_predictions *x, const quant_predictions *reference, buffer scratch), \
      (L(out), PREDICTIONS(x), PREDICTIONS(reference), L(scratch))) \
    X(compare, (buffer out, buffer a, buffer b), (L(out), L(a), L(b))) \
    X(multiply_backward, (buffer d_x, buffer d_out, const quant_weights *w, bool add), \
      (L(d_x), L(d_out), (quant_weights[]){ local_weights(d, *w) }, add)) \
    X(norm_backward, (buffer d_x, buffer x, const quant_norm *n), (L(d_x), L(x), NORM(n))) \
    X(activate_backward, (buffer d_gate, buffer d_up, buffer d_out, buffer gate, buffer up, quant_activation kind), \
      (L(d_gate), L(d_up), L(d_out), L(gate), L(up), kind)) \
    X(attend_backward, \
      (const quant_heads *d_x, buffer d_out, const quant_heads *x, const quant_attention *shape, buffer scratch), \
      (HEADS(d_x), L(d_out), HEADS(x), (quant_attention[]){ local_shape(d, *shape) }, L(scratch))) \
    X(convolve_backward, (buffer d_x, buffer x, const quant_convolution *c, buffer scratch), \
      (L(d_x), L(x), CONVOLUTION(c), L(scratch))) \
    X(gated_delta_rule_backward, (const quant_delta_inputs *d_x, buffer d_out, const quant_delta_inputs *x, \
                                  const quant_delta_rule *r, buffer scratch), \
      (INPUTS(d_x), L(d_out), INPUTS(x), RULE(r), L(scratch))) \
    X(selective_scan_backward, (const quant_scan_inputs *d_x, buffer d_out, buffer out, const quant_scan_inputs *x, \
                                const quant_scan *s, buffer scratch), \
      (SCAN_INPUTS(d_x), L(d_out), L(out), SCAN_INPUTS(x), SCAN(s), L(scratch))) \
    X(seed_logits, (buffer variances, buffer logits, const quant_seeding *how), (L(variances), L(logits), how)) \
    X(route_backward, (buffer d_scores, const quant_routing *r), (L(d_scores), ROUTING(r)))
/* clang-format on */

#define DEFINE(name, parameters, arguments)                                                                  \
    static void remote_##name(quant_device *d, SPREAD parameters) { RUN(name, SPREAD arguments); }
PLAIN_OPERATIONS(DEFINE)

static void remote_multiply(quant_device *d, const quant_projection *p, size_t count, buffer x,
                            bool is_decode) {
    for (size_t i = 0; i < count; i++)
        RUN(multiply, &(quant_projection){ L(p[i].out), local_weights(d, p[i].weights) }, 1, L(x), is_decode);
}

static void remote_spread(quant_device *d, buffer out, const quant_weights *matrices, size_t count) {
    quant_weights own[MOST_HANDLES];
    for (size_t i = 0; i < count; i++) own[i] = local_weights(d, matrices[i]);
    RUN(spread, L(out), own, count);
}

static void remote_store(quant_device *d, const quant_history *history, size_t first, buffer x,
                         size_t head_size) {
    quant_memory *pages[MOST_PAGES];
    quant_history own = local_history(d, *history, first + x.rows, pages);
    RUN(store, &own, first, L(x), head_size);
}

static void remote_attend(quant_device *d, buffer out, const quant_queries *q, const quant_history *keys,
                          const quant_history *values, const quant_attention *shape) {
    quant_memory *pages[2][MOST_PAGES];
    quant_history k = local_history(d, *keys, q->first_position + out.rows, pages[0]),
                  v = local_history(d, *values, q->first_position + out.rows, pages[1]);
    quant_attention own = local_shape(d, *shape);
    RUN(attend, L(out), &(quant_queries){ L(q->rows), q->first_position, q->is_decode, q->are_mutual }, &k,
        &v, &own);
}

static bool remote_round(quant_device *d, quant_rounded *out, buffer x, const quant_rounding *how,
                         gguf_error *err) {
    quant_device *cpu = ((remote *)d)->cpu;
    quant_rounding own = *how;
    own.feed = L(how->feed);
    return cpu->round_with_feedback(cpu, out, L(x), &own, err);
}

/* It takes over `cpu`. */
static remote *remote_create(quant_device *cpu) {
    remote *r = gguf_alloc(1, sizeof *r, &(gguf_error){ 0 });
    check_require(r && cpu, "out of memory");
    r->cpu = cpu;
#define ENTRY(name, parameters, arguments) .name = remote_##name,
    r->table = (quant_device){ .allocate = remote_allocate,
                               .release = remote_release,
                               .room = remote_room,
                               .attach = remote_attach,
                               .detach = remote_release,
                               .finish = remote_finish,
                               .destroy = remote_destroy,
                               .multiply = remote_multiply,
                               .spread = remote_spread,
                               .store = remote_store,
                               .attend = remote_attend,
                               .round_with_feedback = remote_round,
                               PLAIN_OPERATIONS(ENTRY) };
    return r;
}

#endif
