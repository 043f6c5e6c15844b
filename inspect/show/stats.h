/* How each tensor's values are spread. */
#ifndef INSPECT_SHOW_STATS_H
#define INSPECT_SHOW_STATS_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"
#include "libgguf/support/json_writer.h"

enum {
    INSPECT_OUTLIER_DEVIATIONS = 6,
    INSPECT_BINS = 48, /* Of equal width, over all values that are no outliers. */
};

/* NaN and infinity count only in `non_finite`. */
typedef struct {
    uint64_t finite, non_finite, zeros, outliers;
    double min, max, mean, squared_deviations;
    uint64_t bins[INSPECT_BINS];
} inspect_stats;

/* One for each tensor. Reads the model twice, since outliers are known by the deviation. Release
 * with free(). */
inspect_stats *inspect_stats_take(const gguf_source *source, const gguf_env *env, gguf_error *err);

void inspect_print_stats(FILE *stream, const gguf_source *source, const inspect_stats *stats);
/* The member "stats" of one tensor. */
void inspect_json_stats(json_writer *json, const inspect_stats *stats);

#endif
