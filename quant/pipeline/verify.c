#include "quant/pipeline/verify.h"

bool verify_output(gguf_writer *writer, run_model *source, const run_chunks *chunks, verification *result,
                   gguf_env *env, gguf_error *err) {
    gguf_source *written = gguf_writer_read_back(writer, err);
    run_model *model = written ? run_model_open(written, env, err) : NULL;
    run_score_request request = { .model = model,
                                  .reference = source,
                                  .chunks = chunks,
                                  .precision = QUANT_AS_USED,
                                  .label = "verifying",
                                  .checks_parity = true };
    bool ok = model && run_measure(&request, &result->score, err);
    run_model_close(model);
    gguf_source_close(written);
    return ok;
}

bool verify_has_failed(const verification *result, double max_kld, const gguf_env *env) {
    return run_score_exceeds(&result->score, max_kld, "the output", env) ||
           run_parity_fails(&result->score.parity, "the output", env);
}

void verify_print(const verification *result, FILE *stream) {
    if (result->score.chunks) run_score_print(&result->score, stream);
}

void verify_json(const verification *result, json_writer *json) {
    if (result->score.chunks) run_score_json(&result->score, json);
}
