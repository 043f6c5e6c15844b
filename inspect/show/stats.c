#include "inspect/show/stats.h"

#include <inttypes.h>
#include <math.h>

#include "inspect/scan.h"
#include "inspect/value.h"
#include "quant/kernels/values.h"

enum { LANES = 8 }; /* Sums kept apart, so that the compiler may use vectors. */

typedef struct {
    const gguf_source *source;
    inspect_stats *stats;
} gathering;

static double deviation_of(const inspect_stats *s) { return sqrt(s->squared_deviations / (double)s->finite); }

static double rms_of(const inspect_stats *s) { return hypot(s->mean, deviation_of(s)); }

/* Returns how many values are left. */
static size_t finite_tile(const gathering *g, const inspect_piece *piece, size_t at, float *tile) {
    size_t count =
        inspect_decode_tile(g->source->tensors[piece->item].dtype, piece->bytes[0], piece->values, at, tile);
    if (quant_is_finite(GGUF_F32, tile, count)) return count;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (isfinite(tile[i])) tile[kept++] = tile[i];
    return kept;
}

/* Deviations are summed about each subset's own mean, so a large mean does not drown them. */
static void merge_moments(inspect_stats *into, const inspect_stats *subset) {
    into->non_finite += subset->non_finite;
    if (!subset->finite) return;
    double step = subset->mean - into->mean,
           fraction = (double)subset->finite / (double)(into->finite + subset->finite);
    into->squared_deviations += subset->squared_deviations + step * step * fraction * (double)into->finite;
    into->mean += step * fraction;
    into->min = into->finite ? fmin(into->min, subset->min) : subset->min;
    into->max = into->finite ? fmax(into->max, subset->max) : subset->max;
    into->finite += subset->finite;
    into->zeros += subset->zeros;
}

/* Sums are taken about the first value, so copies of that can fill the last lanes. */
static void add_tile(inspect_stats *into, float *tile, size_t count) {
    float first = tile[0], low[LANES], high[LANES];
    double sums[LANES] = { 0 }, squares[LANES] = { 0 };
    uint32_t zeros = 0;
    for (size_t i = 0; i < count; i++) zeros += tile[i] == 0;
    for (size_t i = count; i % LANES; i++) tile[i] = first;
    for (size_t j = 0; j < LANES; j++) low[j] = high[j] = first;
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t j = 0; j < LANES; j++) {
            double offset = (double)tile[i + j] - first;
            sums[j] += offset;
            squares[j] += offset * offset;
            low[j] = GGUF_MIN(low[j], tile[i + j]);
            high[j] = GGUF_MAX(high[j], tile[i + j]);
        }
    }
    for (size_t j = 1; j < LANES; j++) {
        sums[0] += sums[j], squares[0] += squares[j];
        low[0] = GGUF_MIN(low[0], low[j]), high[0] = GGUF_MAX(high[0], high[j]);
    }
    double shift = sums[0] / (double)count;
    merge_moments(into, &(inspect_stats){ .finite = count,
                                          .zeros = zeros,
                                          .min = low[0],
                                          .max = high[0],
                                          .mean = first + shift,
                                          .squared_deviations = fmax(squares[0] - shift * sums[0], 0) });
}

static bool take_moments(void *context, const inspect_piece *piece, void *result, gguf_error *err) {
    inspect_stats *subset = result;
    float tile[INSPECT_TILE];
    (void)err;
    for (size_t at = 0; at < piece->values; at += INSPECT_TILE) {
        size_t count = finite_tile(context, piece, at, tile);
        if (count) add_tile(subset, tile, count);
    }
    subset->non_finite = piece->values - subset->finite;
    return true;
}

static void add_moments(void *context, const inspect_piece *piece, const void *result) {
    merge_moments(&((gathering *)context)->stats[piece->item], result);
}

/* The result is the bins, then the outliers. */
static bool take_bins(void *context, const inspect_piece *piece, void *result, gguf_error *err) {
    const inspect_stats *s = &((gathering *)context)->stats[piece->item];
    double reach = INSPECT_OUTLIER_DEVIATIONS * deviation_of(s), mean = s->mean;
    double scale = reach > 0 ? 0.5 * INSPECT_BINS / reach : 0;
    uint32_t *counts = result;
    float tile[INSPECT_TILE];
    (void)err;
    for (size_t at = 0; at < piece->values; at += INSPECT_TILE) {
        for (size_t i = 0, count = finite_tile(context, piece, at, tile); i < count; i++) {
            double place = (tile[i] - mean) * scale + 0.5 * INSPECT_BINS;
            counts[place >= 0 && place < INSPECT_BINS ? (int)place : INSPECT_BINS]++;
        }
    }
    return true;
}

static void add_bins(void *context, const inspect_piece *piece, const void *result) {
    inspect_stats *s = &((gathering *)context)->stats[piece->item];
    const uint32_t *counts = result;
    for (size_t i = 0; i < INSPECT_BINS; i++) s->bins[i] += counts[i];
    s->outliers += counts[INSPECT_BINS];
}

inspect_stats *inspect_stats_take(const gguf_source *source, const gguf_env *env, gguf_error *err) {
    gathering g = { source, gguf_alloc(source->tensor_count, sizeof *g.stats, err) };
    inspect_scan moments = { .label = "measuring values",
                             .sources = { source },
                             .context = &g,
                             .visit = take_moments,
                             .result_size = sizeof(inspect_stats),
                             .merge = add_moments };
    inspect_scan bins = { .label = "counting outliers",
                          .sources = { source },
                          .context = &g,
                          .visit = take_bins,
                          .result_size = (INSPECT_BINS + 1) * sizeof(uint32_t),
                          .merge = add_bins };
    if (g.stats && inspect_scan_run(&moments, env, err) && inspect_scan_run(&bins, env, err)) return g.stats;
    free(g.stats);
    return NULL;
}

void inspect_print_stats(FILE *stream, const gguf_source *source, const inspect_stats *stats) {
    size_t width = inspect_name_column(source);
    fprintf(stream, "%-*s  %-7s  %10s  %10s  %10s  %10s  %9s  %8s  %10s\n", (int)width, "tensor", "type",
            "min", "max", "mean", "RMS", "zeros", "outliers", "non-finite");
    for (size_t i = 0; i < source->tensor_count; i++) {
        const inspect_stats *s = &stats[i];
        inspect_write_padded(stream, gguf_str_of(source->tensors[i].name), width);
        fprintf(stream, "  %-7s", gguf_dtype_name(source->tensors[i].dtype));
        if (s->finite)
            fprintf(stream, "  %10.4g  %10.4g  %10.3g  %10.4g", s->min, s->max, s->mean, rms_of(s));
        else
            fprintf(stream, "%12s%12s%12s%12s", "-", "-", "-", "-");
        fprintf(stream, "  %9" PRIu64 "  %8" PRIu64 "  %10" PRIu64 "\n", s->zeros, s->outliers,
                s->non_finite);
    }
}

void inspect_json_stats(json_writer *json, const inspect_stats *s) {
    json_begin_object(json, "stats");
    json_put_real(json, "min", s->finite ? s->min : NAN);
    json_put_real(json, "max", s->finite ? s->max : NAN);
    json_put_real(json, "mean", s->finite ? s->mean : NAN);
    json_put_real(json, "rms", rms_of(s));
    json_put_real(json, "deviation", deviation_of(s));
    json_put_uint(json, "zeros", s->zeros);
    json_put_uint(json, "outliers", s->outliers);
    json_put_uint(json, "non_finite", s->non_finite);
    json_begin_array(json, "histogram");
    for (size_t i = 0; i < INSPECT_BINS; i++) json_put_uint(json, NULL, s->bins[i]);
    json_end_array(json);
    json_end_object(json);
}
