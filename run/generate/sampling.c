#include "run/generate/sampling.h"

#include <math.h>

#include "libgguf/arch/text_rules.h"
#include "libgguf/support/random.h"
#include "quant/kernels/kernels.h"
#include "run/model/images.h"

#define UNSET_COUNT INT64_MIN
#define BANNED_LOGIT (-1e30f) /* Finite, so that the difference of two is a number. */

run_sampling run_sampling_unset(void) {
    return (run_sampling){ .temperature = NAN,
                           .top_k = UNSET_COUNT,
                           .top_p = NAN,
                           .min_p = NAN,
                           .repeat_penalty = NAN,
                           .penalty_window = UNSET_COUNT };
}

typedef struct {
    const char *key;
    double fallback, min, max;
} model_default;

static double read_default(model_default d, const gguf_keys *keys, const gguf_env *env) {
    if (!gguf_keys_find(keys, d.key)) return d.fallback;
    double value = gguf_keys_real(keys, d.key, NAN);
    if (value >= d.min && value <= d.max) return value;
    gguf_note(env, "%s is not a number from %g to %g, so %g is used", d.key, d.min, d.max, d.fallback);
    return d.fallback;
}

void run_sampling_fill_defaults(run_sampling *s, const gguf_keys *keys, const gguf_env *env) {
#define DEFAULT(name, ...) read_default((model_default){ "general.sampling." name, __VA_ARGS__ }, keys, env)
    if (isnan(s->temperature)) s->temperature = DEFAULT("temp", 0.8, 0, 1000);
    if (s->top_k == UNSET_COUNT) s->top_k = (int64_t)DEFAULT("top_k", 0, -1, INT32_MAX);
    if (isnan(s->top_p)) s->top_p = DEFAULT("top_p", 1, 0, 1);
    if (isnan(s->min_p)) s->min_p = DEFAULT("min_p", 0, 0, 1);
    if (isnan(s->repeat_penalty)) s->repeat_penalty = DEFAULT("penalty_repeat", 1, 0.001, 1000);
    if (s->penalty_window == UNSET_COUNT)
        s->penalty_window = (int64_t)DEFAULT("penalty_last_n", 64, -1, INT32_MAX);
    const gguf_value *suppressed = gguf_keys_find(keys, GGUF_KEY_SUPPRESS_TOKENS);
    if (suppressed) s->suppressed = *suppressed;
}

void run_suppress(const run_sampling *s, float *logits, size_t count) {
    int64_t id;
    for (size_t i = 0; i < s->suppressed.count; i++)
        if (gguf_value_int(&s->suppressed, i, &id) && (uint64_t)id < count) logits[id] = BANNED_LOGIT;
}

static bool ranks_below(run_candidate a, run_candidate b) {
    return a.logit < b.logit || (a.logit == b.logit && a.token > b.token);
}

/* Puts `item` at `at` or below, in a heap whose root ranks lowest. */
static void sift_down(run_candidate *heap, size_t size, size_t at, run_candidate item) {
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && ranks_below(heap[child + 1], heap[child]);
        if (!ranks_below(heap[child], item)) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

void run_top_tokens(const float *logits, size_t count, run_candidate *out, size_t wanted) {
    for (size_t i = wanted; i--;) sift_down(out, wanted, i, (run_candidate){ (int32_t)i, logits[i] });
    for (size_t i = wanted; wanted && i < count; i++)
        if (logits[i] > out[0].logit) sift_down(out, wanted, 0, (run_candidate){ (int32_t)i, logits[i] });
    for (size_t size = wanted; size-- > 1;) {
        run_candidate lowest = out[0];
        sift_down(out, size, 0, out[size]);
        out[size] = lowest;
    }
}

double run_log_sum_exp(const float *logits, size_t count) {
    float largest = logits[quant_index_of_max(logits, count)], piece[1024];
    double total = 0;
    for (size_t done = 0; done < count; done += GGUF_COUNT_OF(piece)) {
        size_t size = GGUF_MIN(GGUF_COUNT_OF(piece), count - done);
        memcpy(piece, logits + done, size * sizeof *piece);
        total += quant_active()->exp_sum(piece, size, largest, 1);
    }
    return largest + log(total);
}

void run_logprobs(const float *logits, size_t count, int32_t token, size_t top_count, run_candidate *out) {
    double log_total = run_log_sum_exp(logits, count);
    out[0] = (run_candidate){ token, logits[token] };
    run_top_tokens(logits, count, out + 1, top_count);
    for (size_t i = 0; i <= top_count; i++) out[i].logit = (float)(out[i].logit - log_total);
}

double run_logits_kld(const float *logits, const float *reference, size_t count) {
    double log_total = run_log_sum_exp(reference, count), shift = run_log_sum_exp(logits, count) - log_total;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += expf((float)(reference[i] - log_total)) * ((double)reference[i] - logits[i] + shift);
    return fmax(sum, 0);
}

static bool reserve(run_sampler *sampler, size_t count, gguf_error *err) {
    run_candidate *grown = gguf_grow(sampler->candidates, &sampler->capacity, count, sizeof *grown, err);
    if (grown) sampler->candidates = grown;
    return grown != NULL;
}

static int by_token(const void *a, const void *b) {
    int32_t left = ((const run_candidate *)a)->token, right = ((const run_candidate *)b)->token;
    return (left > right) - (left < right);
}

static bool penalize(run_sampler *sampler, float *logits, const token_list *history, gguf_error *err) {
    const run_sampling *s = sampler->settings;
    size_t window =
        s->penalty_window < 0 ? history->count : GGUF_MIN((size_t)s->penalty_window, history->count);
    if (!window || (s->repeat_penalty == 1 && s->presence_penalty == 0 && s->frequency_penalty == 0))
        return true;
    if (!reserve(sampler, window, err)) return false;
    run_candidate *seen = sampler->candidates;
    for (size_t i = 0; i < window; i++) seen[i].token = history->ids[history->count - 1 - i];
    qsort(seen, window, sizeof *seen, by_token);
    for (size_t start = 0, end = 0; start < window; start = end) {
        while (end < window && seen[end].token == seen[start].token) end++;
        if (run_is_image(seen[start].token)) continue;
        double logit = logits[seen[start].token];
        logit = logit > 0 ? logit / s->repeat_penalty : logit * s->repeat_penalty;
        logits[seen[start].token] =
            (float)(logit - s->presence_penalty - (double)(end - start) * s->frequency_penalty);
    }
    return true;
}

static double weight_of(const run_candidate *ranked, size_t index, double temperature) {
    return exp(((double)ranked[index].logit - ranked[0].logit) / temperature);
}

static double total_weight(const run_candidate *ranked, size_t count, double temperature) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += weight_of(ranked, i, temperature);
    return total;
}

/* How many of the ranked tokens top-p and min-p keep, where all that top-k left weigh `total`. */
static size_t count_kept(const run_sampling *s, const run_candidate *ranked, size_t count, double total) {
    size_t kept = 1;
    for (double mass = 1; kept < count && (s->top_p >= 1 || mass < s->top_p * total); kept++) {
        double weight = weight_of(ranked, kept, 1);
        if (weight < s->min_p) break;
        mass += weight;
    }
    return kept;
}

/* Leaves the tokens that pass top-k, top-p and min-p as the first candidates, and returns how many, or 0 on
 * failure. Those are seldom many, so it ranks a few, and more only if all of them stay. */
static size_t shortlist(run_sampler *sampler, const float *logits, size_t count, gguf_error *err) {
    const run_sampling *s = sampler->settings;
    for (size_t wanted = s->top_k > 0 ? (size_t)s->top_k : 64;; wanted *= 16) {
        size_t ranked = GGUF_MIN(wanted, count);
        if (!reserve(sampler, ranked, err)) return 0;
        run_top_tokens(logits, count, sampler->candidates, ranked);
        double total = s->top_k > 0 ? total_weight(sampler->candidates, ranked, 1)
                                    : exp(run_log_sum_exp(logits, count) - sampler->candidates[0].logit);
        size_t kept = count_kept(s, sampler->candidates, ranked, total);
        if (kept < ranked || ranked == count || s->top_k > 0) return kept;
    }
}

static int32_t draw_from_shortlist(run_sampler *sampler, size_t count) {
    double temperature = sampler->settings->temperature;
    double left = total_weight(sampler->candidates, count, temperature) * gguf_random_unit(&sampler->state);
    for (size_t i = 0; i < count; i++)
        if ((left -= weight_of(sampler->candidates, i, temperature)) < 0) return sampler->candidates[i].token;
    return sampler->candidates[0].token; /* Only by rounding error. */
}

static int32_t draw_from_all(run_sampler *sampler, float *logits, size_t count) {
    size_t top = quant_index_of_max(logits, count);
    double left =
        quant_active()->exp_sum(logits, count, logits[top], 1 / (float)sampler->settings->temperature) *
        gguf_random_unit(&sampler->state);
    for (size_t i = 0; i < count; i++)
        if ((left -= logits[i]) < 0) return (int32_t)i;
    return (int32_t)top;
}

bool run_sample(run_sampler *sampler, float *logits, size_t count, const token_list *history, int32_t *token,
                gguf_error *err) {
    const run_sampling *s = sampler->settings;
    for (size_t i = 0; i < s->bias_count; i++) logits[s->biases[i].token] += s->biases[i].logit;
    if (!penalize(sampler, logits, history, err)) return false;
    run_suppress(s, logits, count);
    if (s->temperature < 1e-6) {
        *token = (int32_t)quant_index_of_max(logits, count);
    } else if (s->top_k <= 0 && s->top_p >= 1 && s->min_p <= 0) {
        *token = draw_from_all(sampler, logits, count);
    } else {
        size_t kept = shortlist(sampler, logits, count, err);
        if (!kept) return false;
        *token = draw_from_shortlist(sampler, kept);
    }
    return true;
}

void run_sampler_free(run_sampler *sampler) { free(sampler->candidates); }
