#include "quant/pipeline/quantize.h"

#include "imatrix/texts.h"

typedef struct {
    gguf_source *source;
    quantize_request *request;
    quantize_result *result;
    gguf_env *env;
    run_model *model; /* Of the source, if anything has to run it. */
    run_chunks verification;
    gguf_writer *writer;
} job;

static void note_if_partial(const gguf_source *source, const gguf_env *env) {
    gguf_hparams hp;
    gguf_error fault;
    if (!gguf_keys_find(&source->keys, "tokenizer.ggml.model"))
        gguf_note(env, "%s has no tokenizer, so the output is not a whole model either", source->path);
    else if (gguf_hparams_read(source, &hp, &fault) &&
             !gguf_hparams_check_tensors(&hp, source, NULL, NULL, &fault))
        gguf_note(env, "%s is not a whole model, so the output will not load either: tensor %s: %s",
                  source->path, fault.tensor, fault.what);
}

static bool cut_text(const job *j, const char *path, builtin_text fallback, run_text *text,
                     run_chunks *chunks, gguf_error *err) {
    gguf_buffer storage = { 0 };
    text->parse_special = j->request->parse_special;
    bool ok =
        text_load(path, fallback, text, &storage, j->env, err) && run_chunks_cut(chunks, text, j->model, err);
    gguf_buffer_free(&storage);
    return ok;
}

/* All that could stop the verification is tried before any work is done. */
static bool survey(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (!j->source->tensor_count)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no tensors, so there is nothing to quantize");
    if (strcmp(gguf_keys_text(&j->source->keys, "general.type", ""), "imatrix") == 0)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is an importance matrix, not a model; give it with --imatrix");
    if (!r->verify || r->dry_run) {
        note_if_partial(j->source, j->env);
        return true;
    }
    return (j->model = run_model_open(j->source, j->env, err)) &&
           cut_text(j, r->verify_file, TEXT_VERIFICATION, &(run_text){ .most = r->verify_chunks },
                    &j->verification, err);
}

static bool make_plan(job *j, gguf_error *err) {
    quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    gguf_keys *keys = &plan->file.keys;
    r->recipe.has_imatrix = r->importance.path != NULL;
    if (!quant_plan_init(plan, j->source, r->pruned_layers, r->keep_shards, err)) return false;
    plan->file.split_max_size = r->split_max_size;
    if (r->recipe.mix.base != GGUF_DTYPE_COUNT) {
        gguf_keys_remove_prefixed(keys, "quantize.imatrix.");
        gguf_keys_set_u32(keys, "general.quantization_version", 2);
        gguf_keys_set_u32(keys, "general.file_type", r->recipe.mix.label);
    }
    if (!recipe_apply(&r->recipe, plan, j->env, err)) return gguf_fail_in_file(err, j->source->path);
    if (r->importance.path && !importance_attach(plan, &r->importance, j->env, err)) return false;
    for (size_t i = 0; i < r->assignments.count; i++)
        if (!gguf_keys_assign(keys, r->assignments.items[i], err)) return false;
    return gguf_plan_measure(&plan->file, &j->result->size, err);
}

static bool verify(const job *j, gguf_error *err) {
    gguf_source *written = gguf_writer_read_back(j->writer, err);
    run_model *model = written ? run_model_open(written, j->env, err) : NULL;
    run_score_request request = { model, j->model, NULL, &j->verification, QUANT_AS_USED, "verifying" };
    bool ok = model && run_measure(&request, &j->result->score, err);
    run_model_close(model);
    gguf_source_close(written);
    return ok;
}

static bool write_output(job *j, gguf_error *err) {
    quant_plan *plan = &j->result->plan;
    return (j->writer = gguf_writer_open(&plan->file, j->request->output, j->env, err)) &&
           transcode(j->source, &plan->file, plan->items, j->writer, "quantizing", j->env, err) &&
           (!j->request->verify || verify(j, err)) &&
           (j->result->path = gguf_format(err, "%s", gguf_writer_path(j->writer))) &&
           gguf_writer_commit(j->writer, err);
}

bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err) {
    job j = { source, request, result, env };
    *result = (quantize_result){ 0 };
    bool ok = (survey(&j, err) || gguf_fail_in_file(err, source->path)) && make_plan(&j, err) &&
              (request->dry_run || write_output(&j, err));
    gguf_writer_close(j.writer);
    free(j.verification.tokens);
    run_model_close(j.model);
    return ok;
}

void quantize_result_free(quantize_result *result) {
    quant_plan_free(&result->plan);
    free(result->path);
}
