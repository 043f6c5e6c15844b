#include "quant/pipeline/plan/allocator.h"

#include <math.h>

#include "libgguf/support/show.h"

static const double TARGET_FRACTION = 0.99; /* A file should fill this much of its ceiling. */

gguf_dtype smallest_of(type_set choices, const gguf_tensor *tensor) {
    gguf_dtype smallest = GGUF_F32;
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
        if ((choices & type_bit(type)) && bytes_as(tensor, type) < bytes_as(tensor, smallest))
            smallest = type;
    return smallest;
}

typedef struct {
    gguf_tensor *tensors;
    const forecast *forecasts;
    size_t count;
    uint64_t room; /* Left under the ceiling. */
} knapsack;

static bool is_choice(const knapsack *k, size_t i, gguf_dtype type) {
    return (k->forecasts[i].types & type_bit(type)) && isfinite(k->forecasts[i].kld[type]);
}

/* The bytes that `type` adds to the tensor's present type. For a smaller type this wraps, and so
 * never fits. */
static uint64_t extra_bytes(const knapsack *k, size_t i, gguf_dtype type) {
    return bytes_as(&k->tensors[i], type) - bytes_as(&k->tensors[i], k->tensors[i].dtype);
}

static void choose(knapsack *k, size_t i, gguf_dtype type) {
    k->room -= extra_bytes(k, i, type);
    k->tensors[i].dtype = type;
}

/* Dynamic programming, from the smallest types, with sizes rounded up to steps. A greedy choice would
 * misjudge a tensor that is a large part of the file. */
static bool solve(knapsack *k, gguf_error *err) {
    enum { STEPS = 1 << 14 };
    uint64_t useful = 0;
    for (size_t i = 0; i < k->count; i++) useful += extra_bytes(k, i, GGUF_F32);
    uint64_t step = GGUF_MAX(gguf_div_up(GGUF_MIN(k->room, useful), STEPS), 1);
    size_t steps = (size_t)GGUF_MIN(k->room / step, STEPS);
    double *least =
        gguf_alloc(steps + 1, sizeof *least, err); /* The KLD so far, within each number of steps. */
    uint8_t *picks = least ? gguf_alloc(k->count, steps + 1, err) : NULL;
    for (size_t i = 0; picks && i < k->count; i++) {
        uint64_t costs[GGUF_DTYPE_COUNT];
        gguf_dtype types[GGUF_DTYPE_COUNT];
        size_t count = 0;
        for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
            if (is_choice(k, i, type))
                types[count] = type, costs[count++] = gguf_div_up(extra_bytes(k, i, type), step);
        for (size_t within = steps + 1; within-- > 0;) {
            double best = INFINITY;
            picks[i * (steps + 1) + within] = (uint8_t)k->tensors[i].dtype;
            for (size_t c = 0; c < count; c++) {
                double kld =
                    costs[c] <= within ? least[within - costs[c]] + k->forecasts[i].kld[types[c]] : INFINITY;
                if (kld < best) best = kld, picks[i * (steps + 1) + within] = (uint8_t)types[c];
            }
            if (count) least[within] = best;
        }
    }
    for (size_t i = k->count, within = steps; picks && i-- > 0;) {
        gguf_dtype type = picks[i * (steps + 1) + within];
        within -= (size_t)gguf_div_up(extra_bytes(k, i, type), step);
        choose(k, i, type);
    }
    bool ok = picks != NULL;
    free(picks);
    free(least);
    return ok;
}

typedef struct {
    gguf_dtype type;
    uint64_t extra;
    double gain; /* KLD saved per byte; -INFINITY if no larger type fits. */
} upgrade;

static upgrade best_upgrade(const knapsack *k, size_t i) {
    upgrade best = { .gain = -INFINITY };
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++) {
        uint64_t extra = is_choice(k, i, type) ? extra_bytes(k, i, type) : 0;
        if (!extra || extra > k->room) continue;
        double gain = (k->forecasts[i].kld[k->tensors[i].dtype] - k->forecasts[i].kld[type]) / (double)extra;
        if (gain > best.gain) best = (upgrade){ type, extra, gain };
    }
    return best;
}

/* Spends what the rounding of sizes left over, on the most gain per byte. The room only shrinks, so a
 * tensor's best upgrade stays that while it fits. */
static bool top_up(knapsack *k, uint64_t tolerated, gguf_error *err) {
    upgrade *upgrades = gguf_alloc(k->count, sizeof *upgrades, err);
    if (!upgrades) return false;
    for (size_t i = 0; i < k->count; i++) upgrades[i] = best_upgrade(k, i);
    for (;;) {
        size_t best = k->count;
        double best_gain = k->room > tolerated ? -INFINITY : 0;
        for (size_t i = 0; i < k->count; i++) {
            if (upgrades[i].extra > k->room) upgrades[i] = best_upgrade(k, i);
            if (upgrades[i].gain > best_gain) best = i, best_gain = upgrades[i].gain;
        }
        if (best == k->count) break;
        choose(k, best, upgrades[best].type);
        upgrades[best] = best_upgrade(k, best);
    }
    free(upgrades);
    return true;
}

bool allocate_types(uint64_t ceiling, quant_plan *plan, const forecast *forecasts, const gguf_env *env,
                    gguf_error *err) {
    gguf_plan *file = &plan->file;
    gguf_plan_size size;
    /* Larger tensors may need more files, each with a header, so a split may take another try. */
    for (uint64_t reserved = 0;; reserved += size.bytes - ceiling) {
        for (size_t i = 0; i < file->tensor_count; i++)
            if (plan->is_open[i]) file->tensors[i].dtype = smallest_of(forecasts[i].types, &file->tensors[i]);
        if (!gguf_plan_measure(file, &size, err)) return false;
        knapsack k = { .tensors = file->tensors,
                       .forecasts = forecasts,
                       .count = file->tensor_count,
                       .room = ceiling - GGUF_MIN(size.bytes + reserved, ceiling) };
        if (!solve(&k, err) || !top_up(&k, (uint64_t)((1 - TARGET_FRACTION) * (double)ceiling), err) ||
            !gguf_plan_measure(file, &size, err))
            return false;
        if (size.bytes <= ceiling) break;
    }
    if ((double)size.bytes < TARGET_FRACTION * (double)ceiling)
        gguf_note(env,
                  "the file takes only %s of the %s allowed: no tensor has a larger type that still fits",
                  show_bytes(size.bytes).text, show_bytes(ceiling).text);
    return true;
}

static bool are_choices(const uint32_t *types, const gguf_plan *file, const forecast *forecasts) {
    for (size_t i = 0; i < file->tensor_count; i++)
        if (types[i] != file->tensors[i].dtype &&
            (types[i] >= GGUF_DTYPE_COUNT || !(forecasts[i].types & type_bit((gguf_dtype)types[i]))))
            return false;
    return true;
}

static void swap_types(gguf_plan *file, uint32_t *types) {
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_dtype other = (gguf_dtype)types[i];
        types[i] = file->tensors[i].dtype;
        file->tensors[i].dtype = other;
    }
}

static bool is_done(const quant_plan *plan, size_t tensor, size_t layers_done) {
    return plan->layers[tensor] != GGUF_NO_LAYER && (size_t)plan->layers[tensor] < layers_done;
}

/* Allocates the unfinished tensors again, if their smallest choices fit. `*fits` says whether they do. */
static bool allocate_rest(uint64_t ceiling, quant_plan *plan, forecast *forecasts, size_t layers_done,
                          bool *fits, gguf_error *err) {
    gguf_plan_size least;
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        gguf_tensor *tensor = &plan->file.tensors[i];
        if (plan->is_open[i] && !is_done(plan, i, layers_done))
            tensor->dtype = smallest_of(forecasts[i].types, tensor);
    }
    if (!gguf_plan_measure(&plan->file, &least, err)) return false;
    if (!(*fits = least.bytes <= ceiling)) return true;
    for (size_t i = 0; i < plan->file.tensor_count; i++)
        if (plan->is_open[i] && is_done(plan, i, layers_done))
            forecasts[i].types = type_bit(plan->file.tensors[i].dtype);
    return allocate_types(ceiling, plan, forecasts, &(gguf_env){ 0 }, err);
}

bool allocate_as_before(uint64_t ceiling, quant_plan *plan, forecast *forecasts, uint32_t *types,
                        size_t layers_done, bool *is_changed, gguf_error *err) {
    gguf_plan *file = &plan->file;
    gguf_plan_size ours, theirs;
    if (!are_choices(types, file, forecasts)) return true;
    if (!gguf_plan_measure(file, &ours, err)) return false;
    swap_types(file, types);
    if (!gguf_plan_measure(file, &theirs, err)) return false;
    /* A plan that is clearly smaller or larger was made for another budget. */
    bool is_near = theirs.bytes >= ours.bytes - ours.bytes / 100 && theirs.bytes <= ceiling + ceiling / 100;
    if (is_near && theirs.bytes <= ceiling) return true;
    /* With the source's split kept, finished layers need not come first in the work file. */
    if (is_near && !file->keep_parts &&
        !allocate_rest(ceiling, plan, forecasts, layers_done, is_changed, err))
        return false;
    if (!*is_changed) swap_types(file, types);
    return true;
}
