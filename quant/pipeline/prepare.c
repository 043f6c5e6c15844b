#include "quant/pipeline/prepare.h"

#include <sys/stat.h>

#include "convert/token_types.h"
#include "libgguf/part.h"
#include "libgguf/support/room.h"
#include "quant/pipeline/calibrate/sensitivity.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/jobs/shard.h"
#include "quant/pipeline/plan/grids.h"
#include "quant/pipeline/plan/method.h"
#include "quant/pipeline/projector.h"
#include "quant/pipeline/verify_images.h"

static void note_if_partial(const gguf_source *source, const gguf_env *env) {
    gguf_hparams hp;
    gguf_error cause;
    if (gguf_is_projector(&source->keys)) return;
    if (!gguf_keys_find(&source->keys, "tokenizer.ggml.model"))
        gguf_note(env, "%s has no tokenizer, so the output is not a whole model either", source->path);
    else if (gguf_hparams_read(source, &hp, &cause) &&
             !gguf_hparams_check_tensors(&hp, source, NULL, NULL, &cause))
        gguf_note(env, "%s is not a whole model, so the output will not load either: tensor %s: %s",
                  source->path, cause.tensor, cause.what);
}

/* Before there are plans. A mix gives gate and up its base type, or a larger one. */
static bool may_refit(const quantize_request *r) {
    bool may = r->recipe.overrides.count > 0;
    for (const output_request *o = r->outputs; o < r->outputs + r->output_count; o++)
        may |= o->mode == RECIPE_BUDGET || (o->mode == RECIPE_MIX && effort_refits(r->effort, o->mix.base));
    return may && r->effort->refit_tokens;
}

/* The step that needs the most memory must fit. Verifying also holds the output's keys, which are taken to be
 * as large as the source's. */
static bool check_memory(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    size_t files = quantize_has_target(r) ? SEARCH_WIDTH : r->output_count;
    uint64_t calibrating = r->calibrate && !r->dry_run
                               ? calibration_least_bytes(&(calibration){
                                     j->model, &j->chunks, files, .effort = r->effort,
                                     .may_refit = may_refit(r), .may_fold = r->folding == FOLD_YES })
                               : 0;
    uint64_t measuring = quantize_measures_sensitivity(r) ? sensitivity_least_bytes(j->model, &j->chunks) : 0;
    uint64_t verifying = r->verify ? verify_least_bytes(files, j->model, &j->verification) : 0;
    if (r->verifies_long_context)
        verifying = GGUF_MAX(verifying, verify_long_least_bytes(r->output_count, j->model));
    uint64_t with_images = 0;
    if (r->verify && !verify_images_prepare(j, r->output_count, &with_images, &j->progress, err))
        return false;
    verifying = GGUF_MAX(verifying, with_images);
    uint64_t reviewing = r->review_bytes(&j->source->keys);
    uint64_t most = GGUF_MAX(GGUF_MAX(calibrating, reviewing), GGUF_MAX(measuring, verifying));
    most = GGUF_MAX(most, quantize_tower_bytes(j));
    uint64_t plan_and_writer = 2 * GGUF_MIB;
    if (gguf_env_has_room(j->env, most + pictures_row_bytes(&j->pictures) + plan_and_writer, err))
        return true;
    if (most == calibrating) gguf_error_set(err, err->status, "%s, or use fewer --chunks", err->what);
    return false;
}

static bool check_source(quantize_job *j, gguf_error *err) {
    if (!j->source->tensor_count)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no tensors, so there is nothing to quantize");
    if (strcmp(gguf_keys_text(&j->source->keys, "general.type", ""), "imatrix") == 0)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is an importance matrix, not a model; give it with --imatrix");
    if (gguf_is_projector(&j->source->keys) && (j->request->verify || j->request->calibrate))
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "a projector is calibrated and verified with its text model; give that as MODEL, and "
            "this with --mmproj and --mmproj-type");
    if (!token_types_check(j->source, j->env, err)) return false;
    if (j->request->verify || j->request->calibrate)
        return (j->model = run_model_open(j->source, j->env, err)) != NULL;
    note_if_partial(j->source, j->env);
    return true;
}

static bool read_calibration(quantize_job *j, gguf_error *err) {
    captioned_images records = { 0 };
    text_request text = j->request->calibration_text;
    text.usual_tokens = j->request->effort->tokens;
    text.builtin_tokens = effort_builtin_tokens(j->request->effort, &j->model->hp);
    if (j->projector) text.images = &records;
    bool ok = text_chunks(&text, TEXT_CALIBRATION, j->model, &j->chunks, &j->text, j->env, err) &&
              rounding_text_worth(j->model, &j->chunks, &j->text_worth, err) &&
              (!j->projector || quantize_read_images(j, &records, err));
    captioned_free(&records);
    return ok;
}

static bool read_texts(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (r->verify &&
        !text_chunks(&r->verification_text, TEXT_VERIFICATION, j->model, &j->verification, NULL, j->env, err))
        return false;
    return !r->calibrate || read_calibration(j, err);
}

static void record_method(const quantize_job *j, quantize_output *o) {
    const quantize_request *r = j->request;
    gguf_keys *keys = &o->plan.file.keys;
    method_record(keys, o->request.mode == RECIPE_MIX ? o->request.mix.label : METHOD_UNLABELLED);
    if (r->calibrate) method_record_calibration(keys, &j->text, &j->chunks, effort_mark(r->effort));
    if (j->illustration_count) method_record_images(keys, &j->pictures, j->illustration_count);
    if (r->importance.path && gguf_keys_bool(keys, METHOD_FOLDED_KEY, false))
        gguf_note(j->env, "%s has folded scales, so only an imatrix computed from that very file fits it",
                  j->source->path);
}

/* Folding would move trained weights off their grid. */
static bool preserve_grids(const quantize_job *j, quantize_output *o, gguf_error *err) {
    const gguf_tensor *kept;
    bool folds = j->request->folding == FOLD_YES;
    /* A plan needs only the weights' headers, so in a dry run the zeros of an unfinished download are a note.
     */
    unsigned refused = j->env->refused;
    if (j->request->dry_run) j->env->refused = 0;
    bool ok = grids_check(j->source, &o->plan, o->request.mode == RECIPE_BUDGET, &kept, j->env, err);
    j->env->refused = refused;
    if (!ok) return false;
    if (kept && folds)
        gguf_note(j->env, "%s lies on the grid of a block type already, so no scales are folded", kept->name);
    o->folds = folds && !kept;
    return true;
}

/* A dry run only shows the plan, so it needs no imatrix yet. */
static bool check_importance(const quantize_job *j, const recipe *r, const quant_plan *plan,
                             gguf_error *err) {
    gguf_error cause;
    if (recipe_check_importance(r, plan, j->request->dry_run ? &cause : err)) return true;
    if (!j->request->dry_run) return gguf_fail_in_file(err, j->source->path);
    gguf_note(j->env, "without --dry-run this is refused: tensor %s: %s", cause.tensor, cause.what);
    return true;
}

static bool assign_keys(const gguf_strings *assignments, gguf_keys *keys, gguf_error *err) {
    for (size_t i = 0; i < assignments->count; i++)
        if (!gguf_keys_assign(keys, assignments->items[i], err)) return false;
    return true;
}

static recipe recipe_for(const quantize_request *r, const output_request *output) {
    recipe own = r->recipe;
    own.mode = output->mode;
    own.mix = output->mix;
    own.calibrates = r->calibrate;
    own.has_imatrix = r->importance.path || r->calibrate;
    return own;
}

/* The whole plan, except the types that a budget decides. */
static bool draft_plan(quantize_job *j, quantize_output *o, gguf_error *err) {
    const quantize_request *r = j->request;
    quant_plan *plan = &o->plan;
    recipe own = recipe_for(r, &o->request);
    if (!quant_plan_init(plan, j->source, r->pruned_layers, r->keep_parts, err)) return false;
    plan->file.split_max_size = o->request.split_max_size;
    if (!recipe_apply(&own, plan, j->env, err)) return gguf_fail_in_file(err, j->source->path);
    bool only_copies = own.mode == RECIPE_COPY;
    for (size_t i = 0; i < plan->file.tensor_count; i++)
        only_copies &= plan->file.tensors[i].dtype == plan->items[i].from->dtype;
    if (!only_copies) record_method(j, o);
    if ((r->importance.path && !importance_attach(plan, &j->importance, &r->importance, j->env, err)) ||
        !check_importance(j, &own, plan, err) || !preserve_grids(j, o, err) ||
        !assign_keys(&r->assignments, &plan->file.keys, err))
        return false;
    o->is_unlabelled = gguf_keys_int(&plan->file.keys, "general.file_type", 0) == METHOD_UNLABELLED;
    if (o->is_unlabelled) method_label_by_types(&plan->file);
    if (!r->review(r->reviewer, &plan->file, j->source, err)) return false;
    if (r->shard.count) shard_divide(plan, r->shard, r->calibrate);
    return true;
}

static bool measure_draft(const quantize_job *j, quantize_output *o, gguf_error *err) {
    bool has_budget = o->request.mode == RECIPE_BUDGET;
    if ((has_budget || j->request->predict) &&
        !((o->forecasts = gguf_alloc(o->plan.file.tensor_count, sizeof(forecast), err)) &&
          budget_prepare(&o->request.budget, j->model, &o->plan, o->forecasts, &o->ceiling, err)))
        return false;
    if (!gguf_plan_measure(&o->plan.file, &o->size, err)) return false;
    if (has_budget && !quantize_has_target(j->request))
        budget_fill(&o->plan, o->forecasts, o->ceiling, &o->size);
    return true;
}

static bool name_files(const quantize_job *j, quantize_output *o, gguf_error *err) {
    const quantize_request *r = j->request;
    const output_request *own = &o->request;
    if (own->plan_file && !(o->plan_file = gguf_outfile_open(own->plan_file, j->env, err))) return false;
    if (r->dry_run) return r->output_count == 1 || (o->path = gguf_format(err, "%s", own->path));
    if (r->resume && !(o->resume_path = gguf_format(err, "%s.resume", own->path))) return false;
    return r->shard.count
               ? (o->part_path = gguf_part_path(own->path, r->shard, j->env, err)) != NULL
               : own->split_max_size || r->keep_parts || gguf_outfile_check(own->path, j->env, err);
}

bool quantize_prepare_output(quantize_job *j, quantize_output *o, gguf_error *err) {
    return draft_plan(j, o, err) && measure_draft(j, o, err) && name_files(j, o, err);
}

static uint64_t bytes_at(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* A part that exists is probably done. A file that is to be replaced keeps its room until the end. */
static uint64_t disk_bytes(const quantize_job *j, const quantize_output *o) {
    if (o->part_path && bytes_at(o->part_path)) return 0;
    if (!j->request->resume) return o->size.bytes;
    uint64_t work = resume_bytes(&o->plan.file, o->size.tensor_bytes,
                                 calibration_state_bytes(&(calibration){ j->model, &j->chunks }));
    return o->size.bytes + work - GGUF_MIN(work, o->resume_path ? bytes_at(o->resume_path) : 0);
}

uint64_t quantize_disk_bytes(const quantize_job *j) {
    uint64_t bytes = j->written_projector ? 0 : j->projector_output.size.bytes;
    for (size_t i = 0; i < j->output_count; i++) bytes += disk_bytes(j, &j->outputs[i]);
    return bytes;
}

/* The outputs are taken to share a disk. Shard inputs reserve their room at once, with no work before. */
static bool check_disk(const quantize_job *j, gguf_error *err) {
    if (j->request->dry_run || j->request->saves_shard_inputs) return true;
    uint64_t bytes = quantize_disk_bytes(j);
    if (quantize_has_target(j->request)) bytes *= SEARCH_WIDTH; /* At least: each pass checks again. */
    return gguf_check_room(j->outputs->request.path, bytes, err);
}

static bool open_inputs(quantize_job *j, bool with_texts, gguf_error *err) {
    return (check_source(j, err) && (!with_texts || read_texts(j, err))) ||
           gguf_fail_in_file(err, j->source->path);
}

bool quantize_open(quantize_job *j, gguf_error *err) { return open_inputs(j, true, err); }

/* The memory that a job needs is known only once its texts have been read. */
bool quantize_prepare_outputs(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (!quantize_prepare_projector(j, err)) return false;
    if ((j->chunks.count || j->verification.count) && !check_memory(j, err))
        return gguf_fail_in_file(err, j->source->path);
    bool ok = (j->outputs = gguf_alloc(r->output_count, sizeof *j->outputs, err)) != NULL;
    notes_open(&j->notes, j->env);
    while (ok && j->output_count < r->output_count) {
        quantize_output *o = &j->outputs[j->output_count];
        o->request = r->outputs[j->output_count++];
        ok = quantize_prepare_output(j, o, err);
    }
    notes_close(&j->notes, j->env);
    imatrix_free(&j->importance.file);
    return ok && check_disk(j, err);
}

bool quantize_prepare(quantize_job *j, gguf_error *err) {
    return quantize_open(j, err) && quantize_prepare_outputs(j, err);
}

static bool names_pipe(const char *const *files, size_t count) {
    struct stat status;
    for (size_t i = 0; i < count; i++)
        if (stat(files[i], &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) return true;
    return false;
}

bool quantize_check(gguf_source *source, gguf_source *projector, quantize_request *r, gguf_env *env,
                    gguf_error *err) {
    /* A pipe can be read only once. */
    bool reads_inputs = !names_pipe(r->calibration_text.files, r->calibration_text.file_count) &&
                        !names_pipe(r->verification_text.files, r->verification_text.file_count) &&
                        !names_pipe(r->images.items, r->images.count);
    quantize_job j = { source, r, env, reads_inputs ? projector : NULL };
    bool ok = open_inputs(&j, reads_inputs, err) && quantize_prepare_outputs(&j, err);
    quantize_job_release(&j);
    return ok;
}
