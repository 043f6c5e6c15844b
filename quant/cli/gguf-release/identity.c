#include "quant/cli/gguf-release/identity.h"

#include "convert/model.h"
#include "convert/naming.h"
#include "inspect/show/hash.h"
#include "libgguf/fingerprint.h"
#include "libgguf/version.h"
#include "quant/pipeline/images.h"

static bool hash_weights(release_job *j, gguf_error *err) {
    const gguf_source *source = j->pass.source;
    inspect_hashes hashes;
    bool ok = inspect_hash(source, (bool[INSPECT_HASH_COUNT]){ [INSPECT_SHA256] = true }, &hashes,
                           j->pass.env, err);
    if (ok) j->weights = hashes.digests[INSPECT_SHA256][source->tensor_count];
    inspect_hashes_free(&hashes);
    return ok;
}

/* Files with an adapter merged into them must not pass for the base model. */
static bool name_after_adapter(gguf_keys *keys, const char *adapter, gguf_error *err) {
    const char *finetune = gguf_keys_text(keys, "general.finetune", "");
    char *stem = model_stem(adapter, err);
    char *longer = stem ? gguf_format(err, "%s%s%s", finetune, finetune[0] ? "-" : "", stem) : NULL;
    bool ok = longer != NULL;
    if (ok) gguf_keys_set_text(keys, "general.finetune", longer);
    free(longer);
    free(stem);
    return ok;
}

/* It follows --set, as the files' keys will. */
static bool choose_name(release_job *j, gguf_error *err) {
    gguf_keys keys = { 0 };
    gguf_keys_borrow(&keys, &j->pass.source->keys);
    bool ok = true;
    for (size_t i = 0; ok && i < j->app->set.count; i++)
        ok = !gguf_starts_with(j->app->set.items[i], "general.") ||
             gguf_keys_assign(&keys, j->app->set.items[i], err);
    ok = ok && gguf_keys_finish(&keys, err) && (j->name = naming_stem(&keys, err));
    gguf_keys_free(&keys);
    return ok;
}

static bool record_origin(gguf_keys *keys, const release_origin *origin, gguf_error *err) {
    if (!origin->repository) return true;
    const char *address =
        gguf_arena_format(&keys->arena, err, "https://huggingface.co/%s", origin->repository);
    if (!address) return false;
    gguf_keys_set_text(keys, "general.source.repo_url", address);
    gguf_keys_set_text(keys, "ggufkit.source.revision", origin->revision);
    return true;
}

bool identity_record(release_job *j, bool reads_weights, gguf_error *err) {
    gguf_keys *keys = &j->pass.source->keys;
    const gguf_strings *adapters = &j->app->adapters;
    memset(j->weights.text, '0', GGUF_SHA256_DIGITS);
    bool ok = model_complete_naming(j->pass.source, j->app->model, err) &&
              (!adapters->count || name_after_adapter(keys, adapters->items[adapters->count - 1], err)) &&
              choose_name(j, err) && record_origin(keys, &j->origin, err) &&
              (!reads_weights || hash_weights(j, err));
    gguf_keys_set_text(keys, "ggufkit.source.weights_sha256", j->weights.text);
    return ok && gguf_keys_finish(keys, err);
}

static void add_text(uint64_t *hash, const char *text) {
    gguf_fingerprint_bytes(hash, text, strlen(text) + 1);
}

static void add_chunks(uint64_t *hash, const run_chunks *chunks) {
    int64_t shape[] = { (int64_t)chunks->length, chunks->bos };
    gguf_fingerprint_bytes(hash, shape, sizeof shape);
    gguf_fingerprint_bytes(hash, chunks->tokens, chunks->count * chunks->length * sizeof *chunks->tokens);
}

static bool has_key(const gguf_keys *keys, const char *ending) {
    for (size_t i = 0; i < keys->count; i++)
        if (gguf_ends_with(keys->items[i].name.data, ending)) return true;
    return false;
}

/* Only the architecture's keys affect the layers. Pooling comes after those, and the context's length counts
 * only where RoPE is scaled from it. */
static bool add_model(uint64_t *hash, const run_model *model, const char *architecture, gguf_error *err) {
    const gguf_source *source = model->source;
    gguf_keys all = { 0 }, keys = { 0 };
    gguf_keys_borrow_prefixed(&all, &source->keys, architecture);
    bool scales_from_context =
        has_key(&all, ".rope.scaling.factor") && !has_key(&all, ".original_context_length");
    for (const gguf_key *key = all.items; key < all.items + all.count; key++)
        if (!gguf_ends_with(key->name.data, ".pooling_type") &&
            (scales_from_context || !gguf_ends_with(key->name.data, ".context_length")))
            gguf_keys_append(&keys, *key);
    bool ok = gguf_keys_finish(&all, err) && gguf_keys_finish(&keys, err) &&
              gguf_fingerprint_header(hash, &keys, source->tensors, source->tensor_count, err);
    gguf_keys_free(&keys);
    gguf_keys_free(&all);
    gguf_fingerprint_bytes(hash, &source->unwritten.attention_scale,
                           sizeof source->unwritten.attention_scale);
    for (const gguf_layer *layer = model->hp.layer; layer < model->hp.layer + model->hp.layers; layer++)
        gguf_fingerprint_bytes(hash, &layer->window, sizeof layer->window);
    return ok;
}

/* Templates are often mended after a release. That is not worth another calibration on the built-in text, so
 * its conversations count in their plain form. */
static bool add_calibration_text(release_job *j, gguf_error *err) {
    text_request text = j->request.calibration_text;
    run_chunks plain = { 0 };
    text.builtin_tokens = effort_builtin_tokens(j->request.effort, &j->pass.model->hp);
    if (!text.file_count && !text_chunks_untemplated(&text, j->pass.model, &plain, err)) return false;
    add_chunks(&j->calibration, text.file_count ? &j->pass.chunks : &plain);
    free(plain.tokens);
    return true;
}

/* Folders keep these, so what goes into them must not change. */
bool identity_fingerprint(release_job *j, bool reads_weights, gguf_error *err) {
    const run_model *model = j->pass.model;
    const char *architecture = gguf_keys_text(&model->source->keys, "general.architecture", "");
    add_text(&j->calibration, j->weights.text);
    add_text(&j->calibration, j->options->allow_requantize ? "requantize" : "");
    if (effort_mark(j->request.effort)) add_text(&j->calibration, j->request.effort->name);
    if (!add_calibration_text(j, err) || !add_model(&j->calibration, model, architecture, err) ||
        (reads_weights && !quantize_fingerprint_images(&j->pass, &j->calibration, 1, err)))
        return false;

    /* Another version may score otherwise, and its figures could not be compared with the stored ones. */
    uint32_t pooling = model->hp.pooling;
    j->scoring = j->calibration;
    add_text(&j->scoring, GGUFKIT_VERSION);
    add_chunks(&j->scoring, &j->pass.verification);
    gguf_fingerprint_bytes(&j->scoring, &pooling, sizeof pooling);
    for (size_t i = 0; i < j->pass.verification.labels.kind_count; i++)
        add_text(&j->scoring, j->pass.verification.labels.kinds[i].text);
    for (size_t i = 0; i < j->app->set.count; i++)
        if (gguf_starts_with(j->app->set.items[i], architecture)) add_text(&j->scoring, j->app->set.items[i]);
    return true;
}
