/* A device is a table of operations on whole batches. The blocks of a model, their observers and the
 * statistics of calibration compute through it alone.
 *
 * Operations take effect in order, but maybe later: only read() and finish() wait. The output comes first,
 * and its rows are those that are computed. `d_x` is the gradient of x. No result depends on the number of
 * threads. On the CPU, none depends on which other tokens are in the batch either. */
#ifndef QUANT_COMPUTE_OPS_H
#define QUANT_COMPUTE_OPS_H

#include "libgguf/error.h"
#include "libgguf/support/pool.h"
#include "quant/compute/activation.h"
#include "quant/compute/buffer.h"
#include "quant/compute/router.h"

typedef enum {
    QUANT_AS_USED, /* Quantized weights meet 8-bit inputs, as in llama.cpp. The rest is F32. */
    QUANT_EXACT,   /* All in F32. */
    /* These two are as used, but Gram matrices, their factors and add_product() may err by 1 or 2%. */
    QUANT_CLOSE, /* Products with F16 or BF16 weights may err by 0.01%. For an imatrix, and forecasts. */
    QUANT_ROUGH, /* Products with any float weights may err by 1 or 2%. For calibration. */
} quant_precision;

enum { QUANT_MOST_PRODUCTS = 4 };

typedef struct {
    quant_buffer out;
    quant_weights weights;
} quant_projection;

/* Each run of `size` values in a row is divided by its RMS, and multiplied by `weight` if there is one. */
typedef struct {
    size_t size;
    quant_buffer weight;
    float epsilon;
} quant_norm;

typedef struct {
    quant_buffer table; /* For each token, the cosine and sine of each pair's angle. */
    size_t head_size;
    bool is_interleaved; /* Elements 2i and 2i + 1 of a head are a pair, and not i and i + the pairs. */
    bool is_inverse;
} quant_rope;

typedef struct {
    size_t heads, kv_heads, head_size; /* Neighbouring heads share one of the kv_heads. */
    float scale;                       /* Of the product of a query and a key. Above 0. */
    float cap;                         /* If not 0, a score s becomes cap * tanh(s / cap). */
    size_t window;                     /* If not 0, a query sees this many keys, up to its own. */
    bool sees_ahead;                   /* It also sees later keys: all, or half a window each way. */
    quant_buffer sinks;                /* Optional: for each head one more score, which has no value. */
} quant_attention;

enum { QUANT_PAGE = 64 };

/* The keys of a sequence, or its values: in pages, or else in `rows`. */
typedef struct {
    gguf_dtype dtype;           /* F32, or in pages also F16 or Q8_0. */
    quant_memory *const *pages; /* Each has QUANT_PAGE positions of the first KV head, then of the next. */
    quant_buffer rows;          /* For each position from 0, a row of all KV heads. */
} quant_history;

typedef struct {
    quant_buffer rows; /* All heads of each token, with no gap between rows. */
    size_t first_position;
    bool is_decode;  /* As for multiply(). */
    bool are_mutual; /* Each also sees the keys of the later ones. */
} quant_queries;

/* Queries, keys and values of a whole sequence. */
typedef struct {
    quant_buffer q, k, v;
} quant_heads;

/* A causal convolution of each column by itself, followed by SiLU. If `key_heads` is not 0, a row starts with
 * so many queries, which then get a length of 1 / sqrt(head_size), and as many keys, which get 1. */
typedef struct {
    quant_buffer weights; /* A row of taps for each column of the input. */
    /* The backward pass takes `head_size` columns at a time, even without heads, and twice that of scratch.
     */
    size_t head_size, key_heads;
    quant_buffer bias; /* Optional. */
    bool is_linear;    /* There is no SiLU. */
} quant_convolution;

/* The gated delta rule. Each value head has a square memory M from keys to values. At each token,
 *   fade = exp(decay softplus(alpha + step)),  u = sigmoid(beta) (v - fade M^T k),  M = fade M + k u^T,
 * and the output is M^T q. Value head i uses query and key i % key_heads, unless `is_grouped`. */
typedef struct {
    size_t key_heads, value_heads, head_size;
    bool is_grouped;          /* Neighbouring value heads share a query and a key. */
    quant_buffer decay, step; /* One value for each value head. */
} quant_delta_rule;

typedef struct {
    quant_buffer qkv;         /* Side by side. */
    quant_buffer alpha, beta; /* A column for each value head. */
} quant_delta_inputs;

/* Mamba-2's selective scan. Each head has a memory M of `state_size` rows and `head_size` columns. At each
 * token, s = softplus(dt + step),  M = exp(s decay) M + s b x^T, and the output is M^T c + skip x.
 * Neighbouring heads share the b and c of one of the groups. */
typedef struct {
    size_t heads, head_size, groups, state_size;
    quant_buffer decay, step, skip; /* One value for each head. */
} quant_scan;

typedef struct {
    quant_buffer x, b, c, dt;
} quant_scan_inputs;

/* A prompt that is scanned in several calls gives the same bits if it is cut at multiples of this. */
enum { QUANT_SCAN_CHUNK = 32 };

/* Each token chooses the experts with the highest affinities, and weighs them by those. */
typedef struct {
    quant_router router;
    quant_buffer bias;    /* Optional: added to the affinities for the choice, but not for the weights. */
    quant_buffer scores;  /* A column for each expert. */
    quant_buffer scales;  /* Optional: a factor for each expert's weight. */
    quant_buffer choices; /* Each token's quant_choices, the best first. */
    quant_buffer picks;   /* A quant_pick for each choice, sorted by expert and then by token. */
} quant_routing;

/* Rounding to a block type with error feedback. quant/kernels/feedback_factor.h explains the factor. */
typedef struct {
    gguf_dtype dtype;
    quant_buffer feed;     /* With no gaps. Only what is above the diagonal is read. */
    const float *weight;   /* On the host, */
    const uint32_t *order; /* as is this. */
    gguf_pool *pool;       /* For the host's part of the work. */
} quant_rounding;

/* On the host. */
typedef struct {
    void *blocks;
    float *losses; /* For each row. One that is on a grid (quant/encode/on_grid.h) is exact, and has 0. */
    bool fits;     /* No value is too large for the type. */
} quant_rounded;

/* What the softmax finds in a row of logits. Token i has the probability exp(row[i] - largest) / total. */
typedef struct {
    float largest, total, log_total;
    float loss, top_loss; /* -log p of the target, and of the first of the likeliest tokens, */
    uint32_t top;         /* which is this one. */
    uint32_t is_finite;   /* If a logit is not, all is 0. */
} quant_softmax;

static inline float quant_log_probability(const quant_softmax *softmax, float logit) {
    return logit - softmax->largest - softmax->log_total;
}

typedef struct {
    quant_buffer logits, softmaxes;
} quant_predictions;

/* Of two rows a and b. So that no sum overflows, each is divided by its unit first, and d = b - a by the
 * larger unit. The sums are 0 if a side is broken. */
typedef struct {
    float aa, bb, ab, dd;
    float units[2];        /* Powers of two. */
    float peaks[2];        /* The largest finite size of a value. */
    uint32_t is_broken[2]; /* It holds NaN or infinity. */
} quant_comparison;

enum {
    QUANT_SOFTMAX_COLUMNS = sizeof(quant_softmax) / sizeof(float),
    QUANT_COMPARISON_COLUMNS = sizeof(quant_comparison) / sizeof(float),
    QUANT_MOST_COMPARED = 2048,
};

/* Row t draws its signs from `seed` + t, 64 for each number of gguf_random(). */
typedef struct {
    uint64_t seed;
    float scale, cap; /* What the head's outputs went through to become logits. A cap of 0 is none. */
} quant_seeding;

typedef struct quant_device quant_device;

struct quant_device {
    bool is_host; /* Its memory is the host's, so attaching copies nothing. */

    /* Memory. The contents of a new block are undefined. */
    quant_memory *(*allocate)(quant_device *d, uint64_t bytes, gguf_error *err);
    void (*release)(quant_device *d, quant_memory *memory); /* Accepts NULL. */
    /* The bytes that could still be allocated or attached, less some for the operations' own use. */
    uint64_t (*room)(quant_device *d);
    /* Memory that starts with the host's bytes. It may be those very bytes, so the host leaves them alone
     * until it has waited, and sees what operations write there only through read(). A copy overlaps the
     * operations that were queued before. */
    quant_memory *(*attach)(quant_device *d, const void *host, size_t bytes);
    void (*detach)(quant_device *d, quant_memory *memory);
    /* The host's rows have no gaps. */
    void (*read)(quant_device *d, void *host, quant_buffer x);
    void (*write)(quant_device *d, quant_buffer x, const void *host);
    /* Waits. After a failure, operations do nothing and this reports it. */
    bool (*finish)(quant_device *d, gguf_error *err);
    void (*destroy)(quant_device *d);

    /* Row t of the output depends only on row t of the operands, and `out` may be `x` or `up`. A device may
     * take a token through several of these, and into the product that follows, before it starts on the next
     * token. So buffers that overlap there must agree on which token a value belongs to. */
    void (*clear)(quant_device *d, quant_buffer out);
    void (*copy)(quant_device *d, quant_buffer out, quant_buffer x);
    void (*scale)(quant_device *d, quant_buffer x, float factor);
    void (*add)(quant_device *d, quant_buffer out, quant_buffer x, float factor);       /* out += factor x */
    void (*add_dot)(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y); /* out += x . y */
    void (*clamp)(quant_device *d, quant_buffer out, quant_buffer x, float least,
                  float most);                                         /* NaN stays. */
    void (*center)(quant_device *d, quant_buffer out, quant_buffer x); /* out = x - mean(x) */
    void (*norm)(quant_device *d, quant_buffer out, quant_buffer x, const quant_norm *norm);
    void (*activate)(quant_device *d, quant_buffer out, quant_buffer gate, quant_buffer up,
                     quant_activation kind);
    void (*rope)(quant_device *d, quant_buffer x, const quant_rope *rope);
    void (*soft_cap)(quant_device *d, quant_buffer x, float cap); /* Leaves a row that is not finite alone. */
    /* `both` has `size` values of `even`, then as many of `odd`, and so on. */
    void (*unzip)(quant_device *d, quant_buffer even, quant_buffer odd, quant_buffer both, size_t size);
    void (*zip)(quant_device *d, quant_buffer both, quant_buffer even, quant_buffer odd, size_t size);
    /* Of the runs of `size` values in a row of `x`, the first of each, then the second, and so on. `out` is
     * not `x`. */
    void (*interleave)(quant_device *d, quant_buffer out, quant_buffer x, size_t size);

    void (*decode)(quant_device *d, quant_buffer out, const quant_weights *weights); /* As quant_decode(). */
    /* out = x weights^T for each projection. The rows of `x` have no gaps. `is_decode` picks a way that is
     * faster for a few tokens, and equals the other only to within rounding. */
    void (*multiply)(quant_device *d, const quant_projection *projections, size_t count, quant_buffer x,
                     bool is_decode);

    /* Mixing the tokens of one sequence. store() writes keys or values to pages that exist. */
    void (*store)(quant_device *d, const quant_history *history, size_t first_position, quant_buffer x,
                  size_t head_size);
    void (*attend)(quant_device *d, quant_buffer out, const quant_queries *queries, const quant_history *keys,
                   const quant_history *values, const quant_attention *shape);
    /* These three carry a state from call to call, which starts as zeros: the last taps - 1 rows of `x`, and
     * a row for each head's memory. */
    void (*convolve)(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer state,
                     const quant_convolution *convolution);
    void (*gated_delta_rule)(quant_device *d, quant_buffer out, const quant_delta_inputs *x,
                             quant_buffer state, const quant_delta_rule *rule);
    void (*selective_scan)(quant_device *d, quant_buffer out, const quant_scan_inputs *x, quant_buffer state,
                           const quant_scan *scan, bool is_decode);

    /* Experts. route() waits, and tells the host how many picks each expert has. */
    void (*route)(quant_device *d, const quant_routing *routing, uint32_t *counts);
    /* out[i] = x[picks[i].row], and out[picks[i].row] += x[i] for rows that differ. `is_weighted` multiplies
     * by the pick's weight. */
    void (*gather)(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted);
    void (*scatter)(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted);

    /* Statistics. Of a symmetric matrix only the upper triangle counts, and the rest is scratch. */
    void (*add_squares)(quant_device *d, quant_buffer sums, quant_buffer x); /* Of each column. */
    /* h += (scales x)^T (scales x). The optional `scales` has one for each row of `x`. */
    void (*add_gram)(quant_device *d, quant_buffer h, quant_buffer x, quant_buffer scales);
    void (*add_product)(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y); /* out += x^T y */
    /* Replaces h by the upper triangular U with U^T U = h. The caller knows that no eigenvalue is below
     * `least`, and a pivot that rounding has pushed under it is raised to it. */
    void (*cholesky)(quant_device *d, quant_buffer h, float least);
    /* Divides each of a column of `weights` by epsilon plus the mean square of its row of `x`. `roots` gets
     * their square roots. */
    void (*weigh)(quant_device *d, quant_buffer weights, quant_buffer roots, quant_buffer x, float epsilon);
    /* The sum of the squares in each column of all the matrices, once each row has an RMS of 1, or is zero.
     */
    void (*spread)(quant_device *d, quant_buffer out, const quant_weights *matrices, size_t count);
    /* out[p][q] = h[order[p]][order[q]] / (roots[p] roots[q]), but 1 on the diagonal. `order` holds uint32_t,
     * the size is a multiple of 32, and `out` may be `h`. */
    void (*reorder)(quant_device *d, quant_buffer out, quant_buffer h, quant_buffer order,
                    quant_buffer roots);
    /* Multiplies the columns of an upper triangle by `scales`, and then divides each row by its diagonal. */
    void (*scale_factor)(quant_device *d, quant_buffer u, quant_buffer scales);
    /* Replaces x by x H^-1. The others are the factor of H, as in quant/kernels/feedback_factor.h. */
    void (*solve)(quant_device *d, quant_buffer x, quant_buffer feed, quant_buffer weight,
                  quant_buffer order);
    /* Multiplies the columns by a row of `scales`, and divides the rows by a column. Both are optional. */
    void (*fold)(quant_device *d, quant_buffer x, quant_buffer scales, quant_buffer divisors);

    /* Waits, as finish() does. The rows of `x` have no gaps, and stay as they are. */
    bool (*round_with_feedback)(quant_device *d, quant_rounded *out, quant_buffer x,
                                const quant_rounding *how, gguf_error *err);

    /* Scores. `scratch` has a row as long as the logits for each of the host's threads. softmax() fills
     * x->softmaxes, for the token that each row of `targets` has as a uint32_t. */
    void (*softmax)(quant_device *d, const quant_predictions *x, quant_buffer targets, quant_buffer scratch);
    /* out = the Kullback-Leibler divergence of `x` from the reference. It uses up x->logits. */
    void (*divergence)(quant_device *d, quant_buffer out, const quant_predictions *x,
                       const quant_predictions *reference, quant_buffer scratch);
    /* A quant_comparison for each row, of at most QUANT_MOST_COMPARED values. */
    void (*compare)(quant_device *d, quant_buffer out, quant_buffer a, quant_buffer b);

    /* Gradients. Where there is one `d_x`, it comes in as the gradient of the output. Sequences are whole,
     * and `scratch` has a row for each of the host's threads, as long as the functions below say. */
    void (*multiply_backward)(quant_device *d, quant_buffer d_x, quant_buffer d_out,
                              const quant_weights *weights, bool add);
    void (*norm_backward)(quant_device *d, quant_buffer d_x, quant_buffer x, const quant_norm *norm);
    /* `d_up` may be `d_out`. */
    void (*activate_backward)(quant_device *d, quant_buffer d_gate, quant_buffer d_up, quant_buffer d_out,
                              quant_buffer gate, quant_buffer up, quant_activation kind);
    void (*attend_backward)(quant_device *d, const quant_heads *d_x, quant_buffer d_out, const quant_heads *x,
                            const quant_attention *shape, quant_buffer scratch);
    void (*convolve_backward)(quant_device *d, quant_buffer d_x, quant_buffer x,
                              const quant_convolution *convolution, quant_buffer scratch);
    void (*gated_delta_rule_backward)(quant_device *d, const quant_delta_inputs *d_x, quant_buffer d_out,
                                      const quant_delta_inputs *x, const quant_delta_rule *rule,
                                      quant_buffer scratch);
    void (*selective_scan_backward)(quant_device *d, const quant_scan_inputs *d_x, quant_buffer d_out,
                                    quant_buffer out, const quant_scan_inputs *x, const quant_scan *scan,
                                    quant_buffer scratch);
    /* Replaces logits by random gradients of the head's outputs, whose covariance is the Hessian of the KLD.
     * `variances` gets its trace. */
    void (*seed_logits)(quant_device *d, quant_buffer variances, quant_buffer logits,
                        const quant_seeding *how);
    /* From the gradients of the logarithms of the chosen experts' weights, to those of the scores. */
    void (*route_backward)(quant_device *d, quant_buffer d_scores, const quant_routing *routing);
};

/* The host's rows as a buffer, */
static inline quant_buffer quant_attach_rows(quant_device *d, const float *host, size_t rows,
                                             size_t columns) {
    return quant_buffer_of(d->attach(d, host, rows * columns * sizeof *host), rows, columns);
}

/* and the end of that, for rows that operations have changed. */
static inline void quant_read_back(quant_device *d, float *host, quant_buffer x) {
    d->read(d, host, x);
    d->detach(d, x.memory);
}

size_t quant_attend_backward_scratch(size_t tokens);
size_t quant_scan_backward_scratch(size_t head_size, size_t state_size);
size_t quant_delta_rule_backward_scratch(size_t tokens,
                                         size_t head_size); /* Enough for its convolution too. */

#endif
