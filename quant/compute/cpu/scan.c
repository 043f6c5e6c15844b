/* Mamba-2's scan, and its gradient. A memory has a row for each element of B.
 *
 * A prompt goes by chunks, in the dual form (Dao and Gu, 2024): within a chunk the scan is attention with a
 * fading mask, and only between chunks does it pass through the memory. So all the work is in products. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/gemm.h"

enum { CHUNK = QUANT_SCAN_CHUNK, PIECE = 64, GRADIENT_PIECE = 32 };

typedef struct {
    const quant_scan *scan;
    const quant_scan_inputs *x, *d_x;
    quant_buffer out, d_out, state, scratch;
    size_t heads_per_task, tasks_per_group;
} job;

static size_t heads_in_group(const quant_scan *scan) { return scan->heads / scan->groups; }

static quant_buffer of_head(const job *j, quant_buffer all, size_t head) {
    return quant_buffer_columns(all, head * j->scan->head_size, j->scan->head_size);
}

static quant_buffer of_group(const job *j, quant_buffer all, size_t head) {
    size_t size = j->scan->state_size;
    return quant_buffer_columns(all, head / heads_in_group(j->scan) * size, size);
}

static float raw_step(const job *j, size_t head, size_t t) {
    return cpu_row(&j->x->dt, t)[head] + cpu_row(&j->scan->step, 0)[head];
}

/* What has faded so far counts for nothing, and would turn into slow subnormals. */
static float faded(float x) { return x < 1e-18f ? 0 : x; }

static float fade_of(const job *j, size_t head, float step) {
    return faded(expf(step * cpu_row(&j->scan->decay, 0)[head]));
}

/* Linear attention with one memory M. At each token, from the first or else from the last,
 *
 *     M = fade M + weight k v^T,  out += gain M^T q
 *
 * The scan is this, and so are the gradients of x, B and C, with other operands. */
typedef struct {
    quant_buffer q, k, v, out;
    bool is_reversed;
    size_t first, count; /* The chunk at hand, which the rest describes. */
    float fades[CHUNK], weights[CHUNK], gains[CHUNK];
    float scores[CHUNK][CHUNK]; /* q k^T */
} pass;

static void enter_chunk(pass *p, size_t chunk) {
    size_t tokens = p->out.rows;
    p->first = CHUNK * (p->is_reversed ? (tokens - 1) / CHUNK - chunk : chunk);
    p->count = GGUF_MIN(CHUNK, tokens - p->first);
    quant_gemm(p->count, p->count, p->k.columns, quant_rows(cpu_row(&p->q, p->first), p->q.stride),
               quant_transposed(cpu_row(&p->k, p->first), p->k.stride), p->scores[0], CHUNK, false);
}

/* Going back, the memory comes to a token through the fade of the next. */
static void take_steps(pass *p, const job *j, size_t head) {
    for (size_t i = 0, t = p->first; i < p->count; i++, t++) {
        float step = softplus(raw_step(j, head, t));
        p->weights[i] = p->is_reversed ? 1 : step;
        p->gains[i] = p->is_reversed ? step : 1;
        if (p->is_reversed) step = t + 1 < p->out.rows ? softplus(raw_step(j, head, t + 1)) : 0;
        p->fades[i] = fade_of(j, head, step);
    }
}

typedef struct {
    float shares[CHUNK][CHUNK];     /* Of each token's v in each token's output. */
    float kept[CHUNK], kept_at_end; /* What is left of the memory that the chunk found. */
    float weights_at_end[CHUNK];
} chunk_mask;

/* Running products need no exponentials, and lose no digits as differences of sums would. */
static void make_mask(const pass *p, chunk_mask *m) {
    float kept = 1, *weights = memset(m->weights_at_end, 0, sizeof m->weights_at_end);
    for (size_t i = 0; i < p->count; i++) {
        size_t t = p->is_reversed ? p->count - 1 - i : i;
        float fade = p->fades[t];
        for (size_t s = 0; s < CHUNK; s++) weights[s] = faded(weights[s] * fade);
        weights[t] = p->weights[t];
        for (size_t s = 0; s < p->count; s++) m->shares[t][s] = p->scores[t][s] * weights[s];
        m->kept[t] = kept = faded(kept * fade);
    }
    m->kept_at_end = kept;
}

static void scan_chunk(const pass *p, float *memory) {
    size_t count = p->count, key_size = p->k.columns, size = p->v.columns;
    chunk_mask m;
    make_mask(p, &m);
    for (size_t first = 0; first < size; first += PIECE) {
        size_t width = GGUF_MIN(PIECE, size - first);
        const float *v = cpu_row(&p->v, p->first) + first;
        float rows[CHUNK][PIECE], *piece = memory + first;
        quant_gemm(count, width, key_size, quant_rows(cpu_row(&p->q, p->first), p->q.stride),
                   quant_rows(piece, size), rows[0], PIECE, false);
        for (size_t t = 0; t < count; t++) cpu_scale(rows[t], width, m.kept[t]);
        quant_gemm(count, width, count, quant_rows(m.shares[0], CHUNK), quant_rows(v, p->v.stride), rows[0],
                   PIECE, true);
        for (size_t t = 0; t < count; t++) {
            cpu_add(cpu_row(&p->out, p->first + t) + first, rows[t], width, p->gains[t]);
            cpu_scale_to(rows[t], v + t * p->v.stride, width, m.weights_at_end[t]);
        }
        for (size_t i = 0; i < key_size; i++) cpu_scale(piece + i * size, width, m.kept_at_end);
        quant_gemm(key_size, width, count, quant_transposed(cpu_row(&p->k, p->first), p->k.stride),
                   quant_rows(rows[0], PIECE), piece, size, true);
    }
}

/* Some heads of one group, which share the scores. */
static void scan_prompt(void *context, size_t task, unsigned worker) {
    const job *j = context;
    size_t group = task / j->tasks_per_group, in_group = heads_in_group(j->scan);
    size_t first = group * in_group + task % j->tasks_per_group * j->heads_per_task;
    size_t end = GGUF_MIN(first + j->heads_per_task, (group + 1) * in_group);
    pass p = { .q = of_group(j, j->x->c, first), .k = of_group(j, j->x->b, first), .out = j->out };
    (void)worker;
    for (size_t chunk = 0; chunk * CHUNK < j->out.rows; chunk++) {
        enter_chunk(&p, chunk);
        for (size_t head = first; head < end; head++) {
            float skip = cpu_row(&j->scan->skip, 0)[head];
            p.v = of_head(j, j->x->x, head);
            p.out = of_head(j, j->out, head);
            for (size_t t = p.first; t < p.first + p.count; t++)
                cpu_scale_to(cpu_row(&p.out, t), cpu_row(&p.v, t), p.v.columns, skip);
            take_steps(&p, j, head);
            scan_chunk(&p, cpu_row(&j->state, head));
        }
    }
}

static void scan_tokens(void *context, size_t head, unsigned worker) {
    const job *j = context;
    quant_buffer b = of_group(j, j->x->b, head), c = of_group(j, j->x->c, head);
    size_t size = j->scan->head_size;
    float *memory = cpu_row(&j->state, head);
    quant_rowset rows = { GGUF_F32, memory, .stride = size * sizeof *memory, .count = b.columns,
                          .size = size };
    (void)worker;
    for (size_t t = 0; t < j->out.rows; t++) {
        const float *x = cpu_row(&j->x->x, t) + head * size;
        float *out = cpu_row(&j->out, t) + head * size, step = softplus(raw_step(j, head, t));
        cpu_scale_to(out, x, size, step);
        cpu_remember(memory, fade_of(j, head, step), cpu_row(&b, t), b.columns, out, size);
        cpu_scale_to(out, x, size, cpu_row(&j->scan->skip, 0)[head]);
        quant_active()->add_rows(&rows, cpu_row(&c, t), out);
    }
}

static void selective_scan(quant_device *d, quant_buffer out, const quant_scan_inputs *x, quant_buffer state,
                           const quant_scan *scan, bool is_decode) {
    enum { TASKS_PER_THREAD = 4 };
    gguf_pool *pool = cpu_flush(d)->pool;
    job j = { .scan = scan, .x = x, .out = out, .state = state };
    j.heads_per_task = gguf_div_up(scan->heads, TASKS_PER_THREAD * (size_t)gguf_pool_threads(pool));
    j.tasks_per_group = gguf_div_up(heads_in_group(scan), j.heads_per_task);
    if (is_decode)
        gguf_pool_run(pool, scan->heads, scan_tokens, &j);
    else
        gguf_pool_run(pool, scan->groups * j.tasks_per_group, scan_prompt, &j);
}

size_t quant_scan_backward_scratch(size_t head_size, size_t state_size) { return head_size * state_size; }

/* From an empty memory. */
static void scan_sequence(pass *p, const job *j, size_t head, unsigned worker, bool has_gains) {
    float *memory = memset(cpu_row(&j->scratch, worker), 0, p->k.columns * p->v.columns * sizeof(float));
    for (size_t chunk = 0; chunk * CHUNK < p->out.rows; chunk++) {
        enter_chunk(p, chunk);
        take_steps(p, j, head);
        for (size_t t = 0; !has_gains && t < p->count; t++) p->gains[t] = 1;
        scan_chunk(p, memory);
    }
}

/* The gradients of one head's x and dt, by way of that of u = step x. A token's fade scales all that passes
 * from earlier tokens to it and later ones: what those read, less what they wrote themselves. */
static void backward_head(const job *j, size_t head, unsigned worker) {
    quant_buffer xs = of_head(j, j->x->x, head), ys = of_head(j, j->out, head);
    pass p = { of_group(j, j->x->b, head), of_group(j, j->x->c, head), of_head(j, j->d_out, head),
               of_head(j, j->d_x->x, head), .is_reversed = true };
    scan_sequence(&p, j, head, worker, false);
    size_t size = xs.columns;
    float decay = cpu_row(&j->scan->decay, 0)[head], skip = cpu_row(&j->scan->skip, 0)[head];
    double d_log_fade = 0;
    for (size_t t = xs.rows; t-- > 0;) {
        const float *x = cpu_row(&xs, t), *d_y = cpu_row(&p.v, t);
        float *d_u = cpu_row(&p.out, t), raw = raw_step(j, head, t), step = softplus(raw);
        float d_step = cpu_dot(d_u, x, size);
        d_log_fade += cpu_dot(d_y, cpu_row(&ys, t), size) - skip * cpu_dot(d_y, x, size) - step * d_step;
        cpu_row(&j->d_x->dt, t)[head] = (d_step + decay * (float)d_log_fade) * sigmoid(raw);
        cpu_scale(d_u, size, step);
        cpu_add(d_u, d_y, size, skip);
    }
}

/* Some columns of the gradient of a group's B or C, summed over its heads in order. */
static void backward_group(const job *j, size_t group, bool is_b, size_t first, unsigned worker) {
    size_t in_group = heads_in_group(j->scan), width = GGUF_MIN(GRADIENT_PIECE, j->scan->state_size - first);
    first += group * j->scan->state_size;
    pass p = { .v = quant_buffer_columns(is_b ? j->x->c : j->x->b, first, width),
               .out = quant_buffer_columns(is_b ? j->d_x->b : j->d_x->c, first, width),
               .is_reversed = is_b };
    for (size_t head = group * in_group; head < (group + 1) * in_group; head++) {
        p.q = of_head(j, is_b ? j->x->x : j->d_out, head);
        p.k = of_head(j, is_b ? j->d_out : j->x->x, head);
        scan_sequence(&p, j, head, worker, true);
    }
}

/* The long tasks come first. */
static void backward_task(void *context, size_t task, unsigned worker) {
    const job *j = context;
    size_t group = task / j->tasks_per_group, part = task % j->tasks_per_group;
    if (group < j->scan->groups)
        backward_group(j, group, part % 2, part / 2 * GRADIENT_PIECE, worker);
    else
        backward_head(j, task - j->scan->groups * j->tasks_per_group, worker);
}

static void selective_scan_backward(quant_device *d, const quant_scan_inputs *d_x, quant_buffer d_out,
                                    quant_buffer out, const quant_scan_inputs *x, const quant_scan *scan,
                                    quant_buffer scratch) {
    job j = { .scan = scan, .x = x, .d_x = d_x, .out = out, .d_out = d_out, .scratch = scratch };
    j.tasks_per_group = 2 * gguf_div_up(scan->state_size, GRADIENT_PIECE);
    d->clear(d, d_x->x);
    d->clear(d, d_x->b);
    d->clear(d, d_x->c);
    gguf_pool_run(cpu_flush(d)->pool, scan->groups * j.tasks_per_group + scan->heads, backward_task, &j);
}

void cpu_add_scan(quant_device *table) {
    table->selective_scan = selective_scan;
    table->selective_scan_backward = selective_scan_backward;
}
