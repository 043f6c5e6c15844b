#include "quant/pipeline/budget.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "libgguf/header.h"
#include "libgguf/layers/footprint.h"
#include "libgguf/support/console.h"
#include "quant/quant.h"

static const double WELL_USED = 0.99;

bool budget_parse_types(const char *list, type_set *types, gguf_error *err) {
    for (const char *at = list; *(at += strspn(at, ", ")) || !*types; at += strcspn(at, ", ")) {
        char name[32];
        gguf_dtype type;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, ", "), at);
        if (!overrides_parse_type(name, "--types", &type, err)) return false;
        *types |= type_bit(type);
    }
    return true;
}

static uint64_t bytes_as(const gguf_tensor *tensor, gguf_dtype type) {
    return gguf_round_up(gguf_dtype_bytes(type, gguf_tensor_values(tensor)), GGUF_USUAL_ALIGNMENT);
}

/* Q1_0 and Q2_0 suit only models that were trained for them, and older builds of llama.cpp refuse them. */
static bool is_usual_choice(gguf_dtype type) {
    return type == GGUF_F16 || (gguf_dtype_is_quantized(type) && quant_can_encode(type) &&
                                type != GGUF_Q1_0 && type != GGUF_Q2_0);
}

static type_set choices_for(const budget *b, const gguf_tensor *tensor, uint64_t split_max_size) {
    enum { PART_HEADER_BYTES = 256 }; /* At most, for one tensor. */
    type_set choices = 0, small_enough = 0;
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++) {
        bool is_allowed = b->types ? b->types & type_bit(type) : is_usual_choice(type);
        if (!is_allowed || !gguf_dtype_fits(type, tensor->shape[0])) continue;
        choices |= type_bit(type);
        if (bytes_as(tensor, type) + PART_HEADER_BYTES <= split_max_size) small_enough |= type_bit(type);
    }
    return choices & small_enough ? choices & small_enough : choices;
}

static gguf_dtype smallest_of(type_set choices, const gguf_tensor *tensor) {
    gguf_dtype smallest = GGUF_F32;
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
        if ((choices & type_bit(type)) && bytes_as(tensor, type) < bytes_as(tensor, smallest))
            smallest = type;
    return smallest;
}

/* What llama.cpp leaves of the device for the weights. */
static bool room_on_device(const budget *b, const run_model *model, uint64_t *room, gguf_error *err) {
    enum { USUAL_CONTEXT = 4096 };
    uint64_t context = b->device_context ? b->device_context : GGUF_MIN(USUAL_CONTEXT, model->hp.context);
    gguf_footprint used;
    if (!gguf_footprint_of(model->source, &(gguf_cache_settings){ context, GGUF_F16, GGUF_F16 }, &used, err))
        return false;
    uint64_t cache = used.kv_cache + used.recurrent_state;
    gguf_note(model->env,
              "of the device's %s, the KV cache for %" PRIu64
              " tokens takes %s, and llama.cpp's buffers about %s",
              console_bytes(b->device_bytes).text, context, console_bytes(cache).text,
              console_bytes(used.buffers).text);
    *room = b->device_bytes - GGUF_MIN(cache + used.buffers, b->device_bytes);
    return true;
}

/* A draft head is not run, so nothing tells what its errors cost. It gets the smallest type of ordinary
 * quality. */
static type_set draft_choice(type_set choices, const gguf_tensor *tensor) {
    enum { LEAST_BITS_A_BLOCK = 9 * 16 }; /* Of 32 values: 4.5 bits a weight. */
    type_set ordinary = 0;
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
        if ((choices & type_bit(type)) &&
            8 * 32 * bytes_as(tensor, type) >= LEAST_BITS_A_BLOCK * gguf_tensor_values(tensor))
            ordinary |= type_bit(type);
    return choices ? type_bit(smallest_of(ordinary ? ordinary : choices, tensor)) : 0;
}

bool budget_prepare(const budget *b, const run_model *model, quant_plan *plan, forecast *forecasts,
                    uint64_t *ceiling, gguf_error *err) {
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        gguf_tensor *tensor = &plan->file.tensors[i];
        bool is_open = plan->is_open[i] && budget_is_set(b);
        if (gguf_tensor_is_quantizable(tensor))
            forecasts[i].types =
                is_open ? choices_for(b, tensor, plan->file.split_max_size) : type_bit(tensor->dtype);
        if (is_open && gguf_slot_of(tensor->name).layer >= (int)model->hp.layers)
            forecasts[i].types = draft_choice(forecasts[i].types, tensor);
        if (is_open && !forecasts[i].types) {
            gguf_error_set(err, GGUF_ERR_ARGUMENT,
                           "rows of %" PRIu64 " values fit none of --types; add one that they do, such as %s",
                           tensor->shape[0], gguf_dtype_name(mix_fall_back(GGUF_Q4_K, tensor->shape[0])));
            return gguf_fail_in_tensor(err, tensor->name);
        }
        if (is_open) tensor->dtype = smallest_of(forecasts[i].types, tensor);
    }
    gguf_plan_size least;
    if (!gguf_plan_measure(&plan->file, &least, err)) return false;
    if (!budget_is_set(b)) return true;
    *ceiling = b->file_bytes ? b->file_bytes
                             : least.bytes - least.tensor_bytes +
                                   (uint64_t)(b->bits_a_weight * (double)least.values / 8);
    if (b->device_bytes && !room_on_device(b, model, ceiling, err)) return false;
    return least.bytes <= *ceiling ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "the smallest possible file has %" PRIu64
                     " bytes (%s, %.2f bits per weight), and the budget is %" PRIu64 " bytes; raise it%s",
                     least.bytes, console_bytes(least.bytes).text,
                     ceil(800 * (double)least.tensor_bytes / (double)least.values) / 100, *ceiling,
                     b->device_bytes ? ", or lower -c"
                     : b->types      ? ", or allow smaller --types"
                                     : "");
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

/* Beyond the tensor's present type. A smaller type gives a number too large to fit. */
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
    double gain; /* For each byte; -INFINITY if no larger type fits. */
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

/* Spends what the rounding of sizes left over, on the most gain for each byte. The room only shrinks, so a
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

bool budget_allocate(uint64_t ceiling, quant_plan *plan, const forecast *forecasts, const gguf_env *env,
                     gguf_error *err) {
    gguf_plan *file = &plan->file;
    gguf_plan_size size;
    /* Larger tensors may need more files, each with a header, so a split may take another try. */
    for (uint64_t reserved = 0;; reserved += size.bytes - ceiling) {
        for (size_t i = 0; i < file->tensor_count; i++)
            if (plan->is_open[i]) file->tensors[i].dtype = smallest_of(forecasts[i].types, &file->tensors[i]);
        if (!gguf_plan_measure(file, &size, err)) return false;
        knapsack k = { file->tensors, forecasts, file->tensor_count,
                       ceiling - GGUF_MIN(size.bytes + reserved, ceiling) };
        if (!solve(&k, err) || !top_up(&k, (uint64_t)((1 - WELL_USED) * (double)ceiling), err) ||
            !gguf_plan_measure(file, &size, err))
            return false;
        if (size.bytes <= ceiling) break;
    }
    if ((double)size.bytes < WELL_USED * (double)ceiling)
        gguf_note(env,
                  "the file takes only %s of the %s allowed: no tensor has a larger type that still fits",
                  console_bytes(size.bytes).text, console_bytes(ceiling).text);
    return true;
}
