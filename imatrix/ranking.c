#include "imatrix/ranking.h"

#include <inttypes.h>
#include <math.h>

#include "libgguf/support/json_writer.h"

typedef struct {
    layer_ranking *ranking;
    const run_chunks *chunks;
    run_work *work;
    size_t step;      /* The chunks that pass a layer between two measurements. */
    run_array states; /* Of a group of chunks, */
    run_array before; /* and of a step. */
    run_array dots;   /* For each token of a step. */
} job;

enum { BEFORE, AFTER, BOTH, DOTS };

static void add_token(layer_rank *rank, const float dots[DOTS]) {
    double bb = dots[BEFORE], aa = dots[AFTER], ba = dots[BOTH];
    rank->turn += bb * aa > 0 ? 1 - ba / sqrt(bb * aa) : bb != aa;
    rank->change += bb > 0 ? sqrt(fmax(aa - 2 * ba + bb, 0) / bb) : aa > 0;
}

static void take_dots(const job *j, run_array states, size_t chunk) {
    quant_device *d = j->work->device;
    size_t length = j->chunks->length, width = j->work->model->hp.width,
           first = chunk * run_chunk_floats(j->chunks, j->work->model);
    run_array own = run_array_at(j->dots, chunk * length * DOTS);
    quant_buffer before = run_array_attach(d, run_array_at(j->before, first), length, width),
                 after = run_array_attach(d, run_array_at(states, first), length, width),
                 dots = run_array_attach(d, own, length, DOTS);
    d->clear(d, dots);
    d->add_dot(d, quant_buffer_columns(dots, BEFORE, 1), before, before);
    d->add_dot(d, quant_buffer_columns(dots, AFTER, 1), after, after);
    d->add_dot(d, quant_buffer_columns(dots, BOTH, 1), before, after);
    run_array_store(d, own, dots);
    run_array_detach(d, states, after);
    run_array_detach(d, j->before, before);
}

static bool measure_layer(const job *j, int layer, size_t count, gguf_error *err) {
    quant_device *d = j->work->device;
    const run_weights *weights = run_layer_weights(j->work, layer, err);
    size_t floats = run_chunk_floats(j->chunks, j->work->model);
    for (size_t first = 0; weights && first < count; first += j->step) {
        size_t some = GGUF_MIN(j->step, count - first), tokens = some * j->chunks->length;
        run_array states = run_array_at(j->states, first * floats);
        run_array_copy(d, j->before, states, some * floats);
        if (!run_chunks_layer(j->work, j->chunks, some, layer, weights, states, err)) return false;
        for (size_t i = 0; i < some; i++) take_dots(j, states, i);
        if (!run_array_fetch(d, j->dots, tokens * DOTS, err)) return false;
        for (size_t t = 0; t < tokens; t++) add_token(&j->ranking->layers[layer], j->dots.host + t * DOTS);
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
    bool has_gpu = model->env->gpu; /* It takes a whole group in a step. */
    size_t floats = run_chunk_floats(chunks, model), bytes = floats * sizeof(float),
           step_bytes = bytes + chunks->length * DOTS * sizeof(float);
    size_t group =
        run_chunks_group(model, chunks, run_work_bytes(model, chunks->length) + (has_gpu ? 0 : step_bytes),
                         bytes + (has_gpu ? step_bytes : 0), err);
    job j = { ranking, chunks, .step = has_gpu ? group : 1 };
    *ranking = (layer_ranking){ .count = model->hp.layers, .tokens = chunks->count * chunks->length };
    bool ok = group && (j.work = run_chunks_work(model, chunks, QUANT_CLOSE, err)) &&
              (j.states = run_array_create(j.work, group * floats, err)).host &&
              (j.before = run_array_create(j.work, j.step * floats, err)).host &&
              (j.dots = run_array_create(j.work, j.step * chunks->length * DOTS, err)).host;
    gguf_progress_begin(model->env, "ranking layers", ranking->tokens, "tokens");
    for (size_t first = 0; ok && first < chunks->count; first += group) {
        size_t count = GGUF_MIN(group, chunks->count - first);
        ok = run_chunks_embed(j.work, chunks, first, count, j.states, err);
        for (int layer = 0; ok && layer < (int)ranking->count; layer++)
            ok = measure_layer(&j, layer, count, err);
    }
    gguf_progress_end(model->env);
    if (ok) sort(ranking);
    run_array_destroy(j.work, j.dots);
    run_array_destroy(j.work, j.before);
    run_array_destroy(j.work, j.states);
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
