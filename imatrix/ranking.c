#include "imatrix/ranking.h"

#include <inttypes.h>
#include <math.h>

#include "libgguf/support/json_writer.h"
#include "quant/kernels/kernels.h"

typedef struct {
    layer_ranking *ranking;
    const run_chunks *chunks;
    run_work *work;
    float *states; /* Of a group of chunks. */
    float *before; /* Of one chunk. */
} job;

static void add_token(layer_rank *rank, const float *before, const float *after, size_t width) {
    const quant_kernels *k = quant_active();
    double bb = k->dot(GGUF_F32, before, before, width), aa = k->dot(GGUF_F32, after, after, width),
           ba = k->dot(GGUF_F32, before, after, width);
    rank->turn += bb * aa > 0 ? 1 - ba / sqrt(bb * aa) : bb != aa;
    rank->change += bb > 0 ? sqrt(fmax(aa - 2 * ba + bb, 0) / bb) : aa > 0;
}

static bool measure_layer(const job *j, int layer, size_t count, gguf_error *err) {
    const run_model *model = j->work->model;
    const run_weights *weights = run_layer_weights(j->work, layer, err);
    size_t width = model->hp.width, floats = j->chunks->length * width;
    for (size_t i = 0; weights && i < count; i++) {
        float *states = j->states + i * run_chunk_floats(j->chunks, model);
        memcpy(j->before, states, floats * sizeof *states);
        if (!run_chunks_layer(j->work, j->chunks, 1, layer, weights, states, err)) return false;
        for (size_t at = 0; at < floats; at += width)
            add_token(&j->ranking->layers[layer], j->before + at, states + at, width);
    }
    return weights != NULL;
}

static int least_first(const void *left, const void *right) {
    const layer_rank *a = left, *b = right;
    return a->turn != b->turn ? (a->turn > b->turn) - (a->turn < b->turn) : (int)a->layer - (int)b->layer;
}

static void sort(layer_ranking *ranking) {
    for (uint32_t i = 0; i < ranking->count; i++) {
        layer_rank *rank = &ranking->layers[i];
        *rank =
            (layer_rank){ i, rank->turn / (double)ranking->tokens, rank->change / (double)ranking->tokens };
    }
    qsort(ranking->layers, ranking->count, sizeof *ranking->layers, least_first);
}

bool ranking_measure(layer_ranking *ranking, const run_model *model, const run_chunks *chunks,
                     gguf_error *err) {
    size_t bytes = run_chunk_floats(chunks, model) * sizeof(float);
    size_t group = gguf_env_fit(model->env, run_work_bytes(model, chunks->length) + bytes, bytes,
                                GGUF_MIN(RUN_USUAL_GROUP, chunks->count), err);
    job j = { ranking, chunks };
    *ranking = (layer_ranking){ .count = model->hp.layers, .tokens = chunks->count * chunks->length };
    bool ok = group && (j.work = run_work_create(model, chunks->length, QUANT_ROUGH, err)) &&
              (j.states = gguf_alloc_aligned(group, bytes, err)) &&
              (j.before = gguf_alloc_aligned(1, bytes, err));
    gguf_progress_begin(model->env, "ranking layers", ranking->tokens, "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += group) {
        size_t count = GGUF_MIN(group, chunks->count - first);
        ok = run_chunks_embed(j.work, chunks, first, count, j.states, err);
        for (int layer = 0; ok && layer < (int)ranking->count; layer++)
            ok = measure_layer(&j, layer, count, err);
    }
    gguf_progress_end(model->env);
    if (ok) sort(ranking);
    free(j.before);
    free(j.states);
    run_work_destroy(j.work);
    return ok;
}

void ranking_print(const layer_ranking *ranking, FILE *stream) {
    fprintf(stream, "layers by how little they change the stream, on %zu tokens\n%5s  %10s  %8s\n",
            ranking->tokens, "layer", "1 - cosine", "change");
    for (const layer_rank *rank = ranking->layers; rank < ranking->layers + ranking->count; rank++)
        fprintf(stream, "%5" PRIu32 "  %10.5f  %7.1f%%\n", rank->layer, rank->turn, 100 * rank->change);
}

void ranking_print_json(const layer_ranking *ranking, FILE *stream) {
    json_writer json = { .stream = stream };
    json_begin_object(&json, NULL);
    json_put_uint(&json, "tokens", ranking->tokens);
    json_begin_array(&json, "layers");
    for (const layer_rank *rank = ranking->layers; rank < ranking->layers + ranking->count; rank++) {
        json_begin_object(&json, NULL);
        json_put_uint(&json, "layer", rank->layer);
        json_put_real(&json, "cosine_distance", rank->turn);
        json_put_real(&json, "relative_change", rank->change);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
}
