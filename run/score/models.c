#include "run/score/models.h"

/* Converters spell added and filler tokens in their own ways, so a few may differ. */
static bool check_vocabularies(const run_model *model, const run_model *reference, gguf_error *err) {
    const gguf_value *ours = gguf_keys_array(&model->source->keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    const gguf_value *theirs =
        gguf_keys_array(&reference->source->keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    size_t count = model->hp.vocabulary, different = reference->hp.vocabulary == count ? 0 : count;
    for (size_t i = 0; different < count && ours && theirs && i < count; i++)
        different +=
            !gguf_str_equal(((const gguf_str *)ours->items)[i], ((const gguf_str *)theirs->items)[i]);
    if (different > count / 20) {
        gguf_error_set(err, GGUF_ERR_ARGUMENT,
                       "its vocabulary (%zu tokens) is not the model's (%zu); name the model that this one "
                       "was made from",
                       (size_t)reference->hp.vocabulary, count);
        return gguf_fail_in_file(err, reference->source->path);
    }
    if (different)
        gguf_note(model->env, "%zu tokens are spelled differently in %s; they are compared by id", different,
                  reference->source->path);
    return true;
}

bool run_score_check_models(const run_score_request *request, gguf_error *err) {
    if (request->reference && !check_vocabularies(request->model, request->reference, err)) return false;
    for (size_t i = 0; i < request->other_count; i++) {
        const run_model *other = request->others[i];
        if (!run_model_check_head(other, err) ||
            !run_model_check_positions(other, request->chunks->length, err) ||
            !check_vocabularies(request->model, other, err))
            return false;
    }
    return true;
}

double run_head_cost(const run_model *model) {
    const gguf_hparams *hp = &model->hp;
    double layers = 1;
    for (size_t i = 0; i < model->source->tensor_count; i++) {
        const gguf_tensor *tensor = &model->source->tensors[i];
        if (gguf_starts_with(tensor->name, "blk."))
            layers +=
                (double)(tensor->shape[0] * tensor->shape[1]) * (tensor->rank > 2 ? hp->experts_used : 1);
    }
    return (double)hp->vocabulary * hp->width / layers;
}
