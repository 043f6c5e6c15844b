#include "imatrix/coverage.h"

#include <float.h>
#include <inttypes.h>

void coverage_add(expert_coverage *c, int layer, size_t expert, uint64_t tokens) {
    if (!c->experts++ || tokens < c->fewest) c->fewest = tokens, c->layer = layer, c->expert = expert;
    c->total += tokens;
    c->unreached += !tokens;
    c->scarce += tokens && tokens < COVERAGE_FEW_TOKENS;
}

/* Every layer with experts has just one such entry. */
static bool stands_for_layer(const imatrix_entry *entry) {
    return entry->experts > 1 && gguf_slot_of(entry->name).role == GGUF_ROLE_FFN_DOWN_EXPERTS;
}

static uint64_t tokens_of(const imatrix_entry *entry, size_t expert) {
    return (uint64_t)GGUF_MIN(entry->counts[expert], (double)INT64_MAX / GGUF_MAX_EXPERTS);
}

expert_coverage coverage_of(const imatrix *m) {
    expert_coverage c = { 0 };
    for (const imatrix_entry *entry = m->entries; entry < m->entries + m->count; entry++)
        for (size_t i = 0; stands_for_layer(entry) && i < entry->experts; i++)
            coverage_add(&c, gguf_slot_of(entry->name).layer, i, tokens_of(entry, i));
    return c;
}

/* The mean square of `count` of the entry's values, `step` apart, or 1 if they saw no token. */
static double mean_over(const imatrix_entry *entry, size_t first, size_t count, size_t step) {
    double sum = 0, tokens = 0;
    for (size_t i = first; i < first + count * step; i += step)
        sum += entry->sums[i], tokens += entry->counts[i / entry->columns];
    return tokens > 0 ? GGUF_MIN(sum / tokens, FLT_MAX) : 1;
}

void coverage_importance(const imatrix_entry *entry, float *means) {
    size_t columns = entry->columns;
    bool shares_input = gguf_input_of(gguf_slot_of(entry->name).role) == GGUF_INPUT_EXPERT;
    for (size_t i = 0; i < columns * entry->experts; i++) means[i] = imatrix_mean(entry, i);
    for (size_t expert = 0; entry->experts > 1 && expert < entry->experts; expert++, means += columns) {
        double lack = 1 - entry->counts[expert] / COVERAGE_FEW_TOKENS,
               even = mean_over(entry, expert * columns, columns, 1);
        for (size_t j = 0; lack > 0 && j < columns; j++)
            means[j] = (float)((1 - lack) * means[j] +
                               lack * (shares_input ? mean_over(entry, j, entry->experts, columns) : even));
    }
}

void coverage_note(const expert_coverage *c, const char *fate, const gguf_env *env) {
    if (!c->experts) return;
    gguf_note(env,
              "the text reached %zu of the layers' %zu experts, with %" PRIu64
              " tokens each on average; the fewest, "
              "%" PRIu64 ", went to expert %zu of layer %d",
              c->experts - c->unreached, c->experts, c->total / c->experts, c->fewest, c->expert, c->layer);
    if (c->unreached || c->scarce)
        gguf_note(env,
                  "of the experts, %zu got no token and %zu fewer than %d; %s; a longer or more varied text "
                  "reaches more",
                  c->unreached, c->scarce, COVERAGE_FEW_TOKENS, fate);
}

void coverage_json(const imatrix *m, json_writer *json) {
    expert_coverage c = coverage_of(m);
    if (!c.experts) return;
    json_begin_object(json, "experts");
    json_put_uint(json, "count", c.experts);
    json_put_uint(json, "unreached", c.unreached);
    json_begin_array(json, "layers");
    for (const imatrix_entry *entry = m->entries; entry < m->entries + m->count; entry++) {
        if (!stands_for_layer(entry)) continue;
        json_begin_object(json, NULL);
        json_put_int(json, "layer", gguf_slot_of(entry->name).layer);
        json_begin_array(json, "tokens");
        for (size_t i = 0; i < entry->experts; i++) json_put_uint(json, NULL, tokens_of(entry, i));
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}
