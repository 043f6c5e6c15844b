#include "quant/pipeline/quantize.h"

#include "libgguf/version.h"
#include "quant/pipeline/allocator.h"
#include "quant/pipeline/calibrate.h"
#include "quant/pipeline/grids.h"
#include "quant/pipeline/shares.h"
#include "quant/pipeline/takeover.h"

#define FOLDED_KEY "ggufkit.folded"
#define UNLABELLED UINT32_MAX /* general.file_type, until the types are known. */

typedef struct {
    gguf_source *source;
    quantize_request *request;
    quantize_result *result;
    gguf_env *env;
    run_model *model; /* Of the source, if anything has to run it. */
    run_chunks chunks, verification;
    text_identity text; /* Of the calibration. */
    rounding_settings settings;
    char *journal_path; /* With --resume. */
    journal journal;
    gguf_outfile *plan_file;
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

static bool surveys(const quantize_request *r) { return r->predict || budget_is_set(&r->budget); }

/* For the hungriest step. The source stands in for the output, whose keys are held as well when it is read
 * back. */
static bool check_memory(const job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    uint64_t calibrating =
        r->calibrate && !r->dry_run ? calibration_least_bytes(&(calibration){ j->model, &j->chunks }) : 0;
    uint64_t surveying = surveys(r) ? survey_least_bytes(j->model, &j->chunks) : 0;
    uint64_t verifying =
        r->verify
            ? run_measure_least_bytes(&(run_score_request){ j->model, j->model, NULL, &j->verification }) +
                  j->source->keys.arena.size
            : 0;
    uint64_t most = GGUF_MAX(calibrating, GGUF_MAX(surveying, verifying));
    uint64_t plan_and_writer = 2 * GGUF_MIB;
    if (gguf_env_has_room(j->env, most + plan_and_writer, err)) return true;
    if (most == calibrating) gguf_error_set(err, err->status, "%s, or use fewer --chunks", err->what);
    return false;
}

/* All that could stop the calibration or the verification is tried before any work is done. */
static bool check_source(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (!j->source->tensor_count)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no tensors, so there is nothing to quantize");
    if (strcmp(gguf_keys_text(&j->source->keys, "general.type", ""), "imatrix") == 0)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is an importance matrix, not a model; give it with --imatrix");
    if (!r->verify && !r->calibrate) {
        note_if_partial(j->source, j->env);
        return true;
    }
    if (!(j->model = run_model_open(j->source, j->env, err))) return false;
    if (r->verify &&
        !text_chunks(&r->verification_text, TEXT_VERIFICATION, j->model, &j->verification, NULL, j->env, err))
        return false;
    if (r->calibrate &&
        !(text_chunks(&r->calibration_text, TEXT_CALIBRATION, j->model, &j->chunks, &j->text, j->env, err) &&
          rounding_settings_for(&j->settings, j->model, &j->chunks, !r->no_fold, err)))
        return false;
    return check_memory(j, err);
}

/* How the file was made. A mark of folding stays from the source, since so does its changed basis. */
static void record_method(const job *j, gguf_keys *keys) {
    const quantize_request *r = j->request;
    gguf_keys_remove_prefixed(keys, "quantize.imatrix.");
    gguf_keys_remove_prefixed(keys, "ggufkit.calibration.");
    gguf_keys_set_u32(keys, "general.quantization_version", 2);
    gguf_keys_set_u32(keys, "general.file_type",
                      r->recipe.mode == RECIPE_MIX ? r->recipe.mix.label : UNLABELLED);
    bool was_folded = gguf_keys_bool(keys, FOLDED_KEY, false);
    if (was_folded && r->importance.path)
        gguf_note(j->env, "%s has folded scales, so only an imatrix computed from that very file fits it",
                  j->source->path);
    if (!r->calibrate) return;
    gguf_keys_set_text(keys, "ggufkit.version", GGUFKIT_VERSION);
    gguf_keys_set_bool(keys, FOLDED_KEY, was_folded); /* Until the types are known. */
    gguf_keys_set_text(keys, "ggufkit.calibration.text_sha256", j->text.sha256.text);
    gguf_keys_set_u32(keys, "ggufkit.calibration.text_bytes", (uint32_t)j->text.bytes);
    gguf_keys_set_u32(keys, "ggufkit.calibration.chunk_count", (uint32_t)j->chunks.count);
    gguf_keys_set_u32(keys, "ggufkit.calibration.chunk_size", (uint32_t)j->chunks.length);
}

/* A label must name one of llama.cpp's mixes, so it is that of the type that most weights have. */
static void label_by_types(gguf_plan *file) {
    uint64_t values[GGUF_DTYPE_COUNT] = { 0 };
    gguf_dtype commonest = GGUF_F32;
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_dtype type = file->tensors[i].dtype;
        values[type] += gguf_tensor_values(&file->tensors[i]);
        if (values[type] > values[commonest]) commonest = type;
    }
    gguf_keys_set_u32(&file->keys, "general.file_type", mix_label_for(commonest));
}

/* Folding would move trained weights off their grid. */
static bool spare_grids(job *j, gguf_error *err) {
    const gguf_tensor *kept;
    if (!grids_check(j->source, &j->result->plan, budget_is_set(&j->request->budget), &kept, j->env, err))
        return false;
    if (kept && j->settings.folds)
        gguf_note(j->env, "%s lies on the grid of a block type already, so no scales are folded", kept->name);
    j->settings.folds &= !kept;
    return true;
}

/* A dry run only shows the plan, so it needs no imatrix yet. */
static bool check_importance(const job *j, gguf_error *err) {
    gguf_error fault;
    if (recipe_check_importance(&j->request->recipe, &j->result->plan, j->request->dry_run ? &fault : err))
        return true;
    if (!j->request->dry_run) return gguf_fail_in_file(err, j->source->path);
    gguf_note(j->env, "without --dry-run this is refused: tensor %s: %s", fault.tensor, fault.what);
    return true;
}

/* Only the inputs of block types are folded. */
static void settle_folding(job *j, gguf_plan *file) {
    bool has_blocks = false;
    for (size_t i = 0; i < file->tensor_count; i++)
        has_blocks |= gguf_dtype_is_quantized(file->tensors[i].dtype) &&
                      gguf_slot_of(file->tensors[i].name).layer != GGUF_NO_LAYER;
    j->settings.folds &= has_blocks;
    if (j->settings.folds) gguf_keys_set_bool(&file->keys, FOLDED_KEY, true);
}

static calibration calibration_of(job *j) {
    return (calibration){ j->model, &j->chunks, j->settings, &j->result->plan, j->writer, &j->journal };
}

static bool find_earlier_work(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (!r->resume || r->dry_run) return true;
    calibration c = calibration_of(j);
    return (j->journal_path = gguf_format(err, "%s.resume", r->output)) &&
           (!budget_is_set(&r->budget) || takeover_recognize(&c, j->journal_path, &j->result->plan, err));
}

static bool allocate(job *j, uint64_t ceiling, gguf_error *err) {
    quantize_result *result = j->result;
    calibration c = calibration_of(j);
    return allocate_types(ceiling, &result->plan, result->forecasts, j->env, err) &&
           (!j->journal_path ||
            takeover_plan(&c, j->journal_path, result->forecasts, ceiling, &result->plan, err));
}

/* A survey takes a while, so an output that cannot be written is refused first. */
static bool survey(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    uint64_t ceiling = 0;
    forecast *forecasts = j->result->forecasts = gguf_alloc(plan->file.tensor_count, sizeof *forecasts, err);
    return forecasts && budget_prepare(&r->budget, j->model, plan, forecasts, &ceiling, err) &&
           (r->dry_run || r->split_max_size || r->keep_shards ||
            gguf_outfile_check(r->output, j->env, err)) &&
           survey_model(j->model, &j->chunks, j->settings.folds, plan, forecasts, err) &&
           (!budget_is_set(&r->budget) || allocate(j, ceiling, err));
}

static bool assign_keys(const job *j, gguf_error *err) {
    for (size_t i = 0; i < j->request->assignments.count; i++)
        if (!gguf_keys_assign(&j->result->plan.file.keys, j->request->assignments.items[i], err))
            return false;
    return true;
}

static bool make_plan(job *j, gguf_error *err) {
    quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    r->recipe.calibrates = r->calibrate;
    r->recipe.has_imatrix = r->importance.path || r->calibrate;
    if (!quant_plan_init(plan, j->source, r->pruned_layers, r->keep_shards, err)) return false;
    plan->file.split_max_size = r->split_max_size;
    if (!recipe_apply(&r->recipe, plan, j->env, err)) return gguf_fail_in_file(err, j->source->path);
    bool only_copies = r->recipe.mode == RECIPE_COPY;
    for (size_t i = 0; i < plan->file.tensor_count; i++)
        only_copies &= plan->file.tensors[i].dtype == plan->items[i].from->dtype;
    if (!only_copies) record_method(j, &plan->file.keys);
    if (r->importance.path && !importance_attach(plan, &r->importance, j->env, err)) return false;
    if (!check_importance(j, err) || !spare_grids(j, err) || !assign_keys(j, err) ||
        (r->plan_file && !(j->plan_file = gguf_outfile_open(r->plan_file, j->env, err))))
        return false;
    if (!find_earlier_work(j, err) || (surveys(r) && !survey(j, err))) return false;
    settle_folding(j, &plan->file);
    if (gguf_keys_int(&plan->file.keys, "general.file_type", 0) == UNLABELLED) label_by_types(&plan->file);
    calibration c = calibration_of(j);
    return (!r->share.count || shares_divide(plan, r->share, j->source, r->calibrate ? &c : NULL, err)) &&
           gguf_plan_measure(&plan->file, &j->result->size, err);
}

static bool write_plan(const job *j, gguf_error *err) {
    gguf_buffer text = { 0 };
    quantize_format_plan(&j->result->plan, &text);
    bool ok =
        gguf_buffer_finish(&text, err) && gguf_outfile_write(j->plan_file, 0, text.data, text.size, err);
    gguf_buffer_free(&text);
    return ok;
}

static bool encode(job *j, const char *path, gguf_error *err) {
    const quant_plan *plan = &j->result->plan;
    if (!j->request->calibrate)
        return transcode(j->source, &plan->file, plan->items, j->writer, "quantizing", j->env, err);
    if (j->settings.folds)
        gguf_note(j->env, "column scales are folded into the weights, so LoRA adapters and imatrix files "
                          "made for the source will not fit the output; --no-fold keeps them usable");
    calibration c = calibration_of(j);
    states_job saved = { j->model, &j->chunks, plan, path };
    bool is_saved = false;
    if (j->request->share.count && !states_find(&saved, &is_saved, err)) return false;
    if (is_saved) c.saved = &saved;
    return (!j->journal_path || calibration_open_journal(&c, j->journal_path, err)) && calibrate(&c, err);
}

static bool write_model(void *context, const char *path, gguf_error *err) {
    job *j = context;
    quantize_result *result = j->result;
    return (j->writer = gguf_writer_open(&result->plan.file, path, j->env, err)) &&
           (result->path || (result->path = gguf_format(err, "%s", gguf_writer_path(j->writer)))) &&
           encode(j, path, err) &&
           (!j->request->verify ||
            verify_output(j->writer, j->model, &j->verification, &result->verification, j->env, err)) &&
           gguf_writer_commit(j->writer, err);
}

static bool write_share(job *j, gguf_error *err) {
    quantize_result *result = j->result;
    char *path = gguf_part_path(j->request->output, j->request->share, j->env, err);
    if (path && (result->is_states = j->request->saves_states)) {
        states_job states = { j->model, &j->chunks, &result->plan, path };
        bool ok = states_save(&states, &result->path, &result->size.bytes, err);
        free(path);
        return ok;
    }
    if (path && !result->size.values)
        gguf_note(j->env, "there are more shares than %s, so this part is empty; the set still needs it",
                  j->request->calibrate ? "layers" : "tensors");
    return (result->path = path) &&
           gguf_part_make(&result->plan.file.part, path, write_model, j, j->env, err);
}

static bool write_output(job *j, gguf_error *err) {
    return j->request->share.count ? write_share(j, err) : write_model(j, j->request->output, err);
}

bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err) {
    job j = { source, request, result, env };
    *result = (quantize_result){ 0 };
    bool ok = (check_source(&j, err) || gguf_fail_in_file(err, source->path)) && make_plan(&j, err) &&
              request->review(&result->plan.file, source, env, err) &&
              (!j.plan_file || write_plan(&j, err)) && (request->dry_run || write_output(&j, err)) &&
              (!j.plan_file || gguf_outfile_commit(&j.plan_file, 1, err));
    gguf_outfile_close(j.plan_file);
    gguf_writer_close(j.writer);
    journal_close(&j.journal, ok);
    free(j.journal_path);
    free(j.chunks.tokens);
    free(j.verification.tokens);
    run_model_close(j.model);
    return ok;
}

void quantize_result_free(quantize_result *result) {
    quant_plan_free(&result->plan);
    free(result->forecasts);
    free(result->path);
}
