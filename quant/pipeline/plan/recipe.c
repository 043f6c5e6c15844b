#include "quant/pipeline/plan/recipe.h"

#include <inttypes.h>

#define NO_CHOICE GGUF_DTYPE_COUNT

/* The tensors that wanted one type and got another. */
typedef struct {
    size_t count;
    const gguf_tensor *first;
} substitution;

static gguf_dtype chosen_by_user(recipe *r, const mix_model *model, const gguf_tensor *tensor) {
    mix_kind kind = mix_kind_of(tensor);
    gguf_dtype chosen = !gguf_tensor_is_quantizable(tensor)                       ? tensor->dtype
                        : kind == MIX_EMBEDDING && r->embedding_type != NO_CHOICE ? r->embedding_type
                        : mix_is_head(model, kind)                                ? r->output_type
                                                                                  : NO_CHOICE;
    chosen = overrides_match(&r->overrides, tensor, chosen);
    return chosen == NO_CHOICE && kind == MIX_OUTPUT && r->leave_output ? tensor->dtype : chosen;
}

/* gpt-oss is released with experts that were trained in MXFP4. No other type holds them better at
 * that size. */
static bool is_trained_blocks(const recipe *r, const gguf_tensor *tensor) {
    return tensor->dtype == GGUF_MXFP4 && gguf_role_is_stacked(gguf_slot_of(tensor->name).role) &&
           !r->allow_requantize;
}

static bool check_type(const recipe *r, const gguf_tensor *tensor, gguf_dtype type, gguf_error *err) {
    if (!gguf_dtype_fits(type, tensor->shape[0]))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "rows of %" PRIu64 " values do not divide into %s blocks of %" PRIu32
                         "; give it a type that fits, such as %s",
                         tensor->shape[0], gguf_dtype_name(type), gguf_dtype_info_of(type)->block_values,
                         gguf_dtype_name(mix_fall_back(type, tensor->shape[0])));
    if ((type != tensor->dtype || (r->calibrates && !is_trained_blocks(r, tensor))) &&
        gguf_dtype_is_quantized(tensor->dtype) && !r->allow_requantize)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it is %s already, and quantizing twice loses quality; start from the original "
                         "model, or add --allow-requantize",
                         gguf_dtype_name(tensor->dtype));
    return true;
}

static void note_substitutions(substitution table[][GGUF_DTYPE_COUNT], const gguf_env *env) {
    for (gguf_dtype wanted = 0; wanted < GGUF_DTYPE_COUNT; wanted++) {
        for (gguf_dtype used = 0; used < GGUF_DTYPE_COUNT; used++) {
            const substitution *s = &table[wanted][used];
            if (!s->count || wanted == used) continue;
            gguf_note(
                env,
                "%s is used instead of %s for %zu tensor%s whose rows do not divide into blocks of %" PRIu32
                " (%s has %" PRIu64 " columns)",
                gguf_dtype_name(used), gguf_dtype_name(wanted), s->count, s->count == 1 ? "" : "s",
                gguf_dtype_info_of(wanted)->block_values, s->first->name, s->first->shape[0]);
        }
    }
}

static void note_idle_options(const recipe *r, const mix_model *model, const gguf_env *env) {
    if (model->is_tied && r->leave_output)
        gguf_note(env, "--leave-output-tensor does nothing, as the model has no output.weight; "
                       "--token-embedding-type sets the tied one");
    if (model->is_tied && r->embedding_type != NO_CHOICE && r->output_type != NO_CHOICE &&
        r->embedding_type != r->output_type)
        gguf_note(env, "the embedding is also the output tensor, so --token-embedding-type decides its type");
}

bool recipe_apply(recipe *r, quant_plan *plan, const gguf_env *env, gguf_error *err) {
    gguf_plan *file = &plan->file;
    mix_model model = mix_model_of(&file->keys, file->tensors, file->tensor_count, r->has_imatrix);
    substitution substitutions[GGUF_DTYPE_COUNT][GGUF_DTYPE_COUNT] = { 0 };
    int counts[MIX_KIND_COUNT] = { 0 };
    size_t kept = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_tensor *tensor = &file->tensors[i];
        int before = gguf_tensor_is_quantizable(tensor) ? counts[mix_kind_of(tensor)]++ : 0;
        gguf_dtype type = chosen_by_user(r, &model, tensor);
        if (type == NO_CHOICE && r->mode != RECIPE_LISTED && is_trained_blocks(r, tensor))
            type = tensor->dtype, kept++;
        plan->is_open[i] = type == NO_CHOICE;
        if (type == NO_CHOICE && r->mode == RECIPE_LISTED) {
            gguf_error_set(err, GGUF_ERR_ARGUMENT,
                           "the plan gives it no type; add a line for it, or name a TYPE for the rest");
            return gguf_fail_in_tensor(err, tensor->name);
        }
        if (type == NO_CHOICE && r->mode != RECIPE_MIX)
            type = r->mode == RECIPE_COPY ? tensor->dtype : GGUF_F32;
        if (type == NO_CHOICE) {
            gguf_dtype wanted = r->pure ? r->mix.base : mix_choose(r->mix, &model, tensor, before);
            type = mix_fall_back(wanted, tensor->shape[0]);
            if (!substitutions[wanted][type].count++) substitutions[wanted][type].first = tensor;
        }
        if (!check_type(r, tensor, type, err)) return gguf_fail_in_tensor(err, tensor->name);
        tensor->dtype = type;
    }
    if (!overrides_check_used(&r->overrides, env, err)) return false;
    if (kept && r->mode != RECIPE_COPY)
        gguf_note(env,
                  "%zu tensors of experts are MXFP4 already, and stay as they are; --allow-requantize lets "
                  "them change",
                  kept);
    note_substitutions(substitutions, env);
    note_idle_options(r, &model, env);
    return true;
}

bool recipe_check_importance(const recipe *r, const quant_plan *plan, gguf_error *err) {
    for (size_t i = 0; !r->calibrates && i < plan->file.tensor_count; i++) {
        const gguf_tensor *tensor = &plan->file.tensors[i];
        if (plan->items[i].importance || tensor->dtype == plan->items[i].from->dtype ||
            !mix_needs_importance(r->mix, tensor))
            continue;
        gguf_error_set(err, GGUF_ERR_ARGUMENT,
                       "%s would ruin it without knowing which columns matter; %s, or use --calibrate",
                       gguf_dtype_name(tensor->dtype),
                       r->has_imatrix ? "give an imatrix that covers it, choose a larger --tensor-type for it"
                                      : "add an --imatrix from gguf-imatrix");
        return gguf_fail_in_tensor(err, tensor->name);
    }
    return true;
}
