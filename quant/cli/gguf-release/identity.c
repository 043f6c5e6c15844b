#include "quant/cli/gguf-release/identity.h"

#include <unistd.h>

#include "convert/model.h"
#include "convert/naming.h"
#include "inspect/show/hash.h"
#include "libgguf/fingerprint.h"
#include "libgguf/version.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/old_text.h"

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

/* Folders keep these, so what goes into them must not change. */
static bool fingerprint_with(const release_job *j, const run_chunks *chunks, const char *architecture,
                             uint64_t *hash, gguf_error *err) {
    add_text(hash, j->weights.text);
    add_text(hash, j->options->allow_requantize ? "requantize" : "");
    if (effort_mark(j->request.effort)) add_text(hash, j->request.effort->name);
    add_chunks(hash, chunks);
    return add_model(hash, j->pass.model, architecture, err);
}

static bool has_work_of(release_job *j, uint64_t hash, bool *found, gguf_error *err) {
    const char *staging = folder_staging(&j->folder, hash, err);
    *found = staging && access(staging, F_OK) == 0;
    for (size_t i = 0; i < j->folder.state.file_count; i++)
        *found |= j->folder.state.files[i].calibration == hash;
    return staging != NULL;
}

static bool take_old_text_if_begun_so(release_job *j, const char *architecture, gguf_error *err) {
    old_text old;
    uint64_t hash = 0;
    bool found = false;
    bool ok = old_text_read(&j->pass, &old, err) &&
              (!old.chunks.count || (fingerprint_with(j, &old.chunks, architecture, &hash, err) &&
                                     has_work_of(j, hash, &found, err))) &&
              (!found || old_text_take(&j->pass, &old, err));
    free(old.chunks.tokens);
    return ok;
}

/* Templates are often mended after a release. That is not worth another calibration on the built-in text, so
 * its conversations count in their plain form. */
static bool fingerprint_text(release_job *j, const char *architecture, gguf_error *err) {
    text_request text = j->request.calibration_text;
    if (text.file_count || j->pass.has_old_text)
        return fingerprint_with(j, &j->pass.chunks, architecture, &j->calibration, err);
    run_chunks plain = { 0 };
    text.builtin_tokens = j->request.effort->builtin_tokens;
    bool ok = text_chunks_untemplated(&text, j->pass.model, &plain, err) &&
              fingerprint_with(j, &plain, architecture, &j->calibration, err);
    free(plain.tokens);
    return ok;
}

bool identity_fingerprint(release_job *j, bool reads_weights, gguf_error *err) {
    const run_model *model = j->pass.model;
    const char *architecture = gguf_keys_text(&model->source->keys, "general.architecture", "");
    if (!take_old_text_if_begun_so(j, architecture, err) || !fingerprint_text(j, architecture, err) ||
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
