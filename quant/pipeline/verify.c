#include "quant/pipeline/verify.h"

#include "imatrix/texts.h"

typedef struct {
    run_model **items;
    size_t count;
} model_list;

static bool open_models(model_list *m, gguf_source *const *files, size_t count, const gguf_env *env,
                        gguf_error *err) {
    *m = (model_list){ gguf_alloc(count, sizeof(run_model *), err) };
    while (m->items && m->count < count && (m->items[m->count] = run_model_open(files[m->count], env, err)))
        m->count++;
    return m->count == count;
}

static void close_models(model_list *m) {
    while (m->count) run_model_close(m->items[--m->count]);
    free(m->items);
}

/* Returns a score for each file, to be released with free(). `images`, if not NULL, are those that the files
 * see. */
static run_score *score_files(gguf_source *const *files, size_t count, const run_images *images,
                              const run_model *source, const run_chunks *chunks, gguf_error *err) {
    model_list m;
    run_score *scores =
        open_models(&m, files, count, source->env, err) ? gguf_alloc(count, sizeof *scores, err) : NULL;
    for (size_t i = 0; i < m.count; i++) m.items[i]->images = images;
    bool ok = scores && run_measure(&(run_score_request){ .model = m.items[0],
                                                          .others = (const run_model *const *)m.items + 1,
                                                          .other_count = count - 1,
                                                          .reference = source,
                                                          .chunks = chunks,
                                                          .precision = QUANT_AS_USED,
                                                          .label = "verifying",
                                                          .checks_parity = !images },
                                    scores, err);
    close_models(&m);
    if (!ok) free(scores);
    return ok ? scores : NULL;
}

bool verify_files(gguf_source *const *files, size_t count, const run_model *source, const run_chunks *chunks,
                  verification *results, gguf_error *err) {
    if (!count) return true;
    run_score *scores = score_files(files, count, NULL, source, chunks, err);
    bool ok = scores != NULL;
    for (size_t i = 0; ok && i < count; i++) results[i] = (verification){ .score = scores[i] };
    free(scores);
    return ok;
}

bool verify_after_images(gguf_source *const *files, size_t count, const run_images *images,
                         const run_model *source, const run_chunks *chunks, verification *results,
                         gguf_error *err) {
    run_score *scores = score_files(files, count, images, source, chunks, err);
    bool ok = scores != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        run_image_score *out = &results[i].images;
        out->positions = scores[i].positions;
        out->kld_mean = scores[i].kld_mean;
        out->kld_error = scores[i].kld_error;
        out->top1_agreement = scores[i].top1_agreement;
    }
    free(scores);
    return ok;
}

bool verify_long_context(gguf_source *const *files, size_t count, const run_model *source, size_t length,
                         verification *results, gguf_error *err) {
    model_list m;
    run_long_score *scores =
        open_models(&m, files, count, source->env, err) ? gguf_alloc(count, sizeof *scores, err) : NULL;
    bool ok = scores && text_measure_long((const run_model *const *)m.items, count, source, length,
                                          QUANT_AS_USED, scores, err);
    for (size_t i = 0; ok && i < count; i++) results[i].long_context = scores[i];
    close_models(&m);
    free(scores);
    return ok;
}

/* Each output, and its keys, are taken to be as large as the source. */
uint64_t verify_least_bytes(size_t count, const run_model *source, const run_chunks *chunks) {
    return run_measure_least_bytes(source, count, chunks) + count * source->source->keys.arena.size;
}

uint64_t verify_long_least_bytes(size_t count, const run_model *source) {
    run_chunks chunk = { .length = run_long_length(source), .count = 1, .scored = RUN_LONG_SCORED };
    return chunk.length ? verify_least_bytes(count, source, &chunk) : 0;
}

bool verify_has_failed(const verification *result, double max_kld, const char *name, const gguf_env *env) {
    bool fails_at_length = run_long_fails(&result->long_context, name, env);
    return run_score_exceeds(&result->score, max_kld, name, env) ||
           run_parity_fails(&result->score.parity, name, env) || *result->score.overflow || fails_at_length;
}

void verify_print(const verification *result, FILE *stream) {
    if (result->score.chunks) run_score_print(&result->score, stream);
    run_long_print(&result->long_context, stream);
    run_image_score_print(&result->images, stream);
}

void verify_json(const verification *result, json_writer *json) {
    if (result->score.chunks) run_score_json(&result->score, json);
    run_long_json(&result->long_context, json);
    run_image_score_json(&result->images, json);
}
