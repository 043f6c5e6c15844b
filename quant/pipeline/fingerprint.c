#include "quant/pipeline/fingerprint.h"

#include <xxhash.h>

#include "libgguf/fingerprint.h"
#include "libgguf/header.h"

static const char *const FIRST_RELEASE_CPUS[] = { "scalar", "avx2", "avx512", "avx512+vnni", "avx512+bf16" };

_Static_assert(GGUF_COUNT_OF(FIRST_RELEASE_CPUS) < JOURNAL_MOST_FINGERPRINTS, "each has a fingerprint");

/* Starts one more fingerprint, from a header, the tokens and the settings. */
static bool add_fingerprint(const calibration *c, const gguf_plan *header, const char *cpu,
                            journal_fingerprints *out, gguf_error *err) {
    gguf_buffer job = { 0 };
    gguf_header_encode(&header->keys, header->tensors, header->tensor_count, GGUF_USUAL_ALIGNMENT, &job);
    gguf_buffer_append(&job, c->chunks->tokens,
                       c->chunks->count * c->chunks->length * sizeof *c->chunks->tokens);
    gguf_buffer_printf(&job, "%s %d", cpu, c->settings.folds);
    bool ok = gguf_keys_finish(&header->keys, err) && gguf_buffer_finish(&job, err);
    if (ok) out->items[out->count++] = XXH3_64bits(job.data, job.size);
    gguf_buffer_free(&job);
    return ok;
}

/* Of the keys, only the architecture's steer the model. */
static bool add_current(const calibration *c, journal_fingerprints *out, gguf_error *err) {
    const gguf_source *source = c->model->source;
    const char *architecture = gguf_keys_text(&source->keys, "general.architecture", "");
    gguf_plan header = { .tensors = source->tensors, .tensor_count = source->tensor_count };
    gguf_keys_borrow_prefixed(&header.keys, &source->keys, architecture);
    gguf_keys_set_u32(&header.keys, "chunk_size", (uint32_t)c->chunks->length);
    gguf_keys_set_u32(&header.keys, "bos", (uint32_t)c->chunks->bos);
    bool ok = add_fingerprint(c, &header, "", out, err);
    gguf_keys_free(&header.keys);
    return ok;
}

/* It covered the output's whole header, and it wrote no tokenizer keys of our own. */
static bool add_first_release(const calibration *c, journal_fingerprints *out, gguf_error *err) {
    const gguf_plan *file = &c->plan->file;
    gguf_plan header = { .tensors = file->tensors, .tensor_count = file->tensor_count };
    gguf_keys_borrow(&header.keys, &file->keys);
    gguf_keys_remove_prefixed(&header.keys, "tokenizer.ggufkit.");
    gguf_keys_set_text(&header.keys, "ggufkit.version", "0.1.0");
    bool ok = true;
    for (size_t i = 0; ok && i < GGUF_COUNT_OF(FIRST_RELEASE_CPUS); i++)
        ok = add_fingerprint(c, &header, FIRST_RELEASE_CPUS[i], out, err);
    gguf_keys_free(&header.keys);
    return ok;
}

bool fingerprints_of(const calibration *c, bool earlier_too, journal_fingerprints *out, gguf_error *err) {
    out->count = 0;
    bool ok = add_current(c, out, err) && (!earlier_too || add_first_release(c, out, err));
    for (size_t i = 0; ok && i < c->plan->file.tensor_count; i++)
        ok = gguf_fingerprint_tensor(out->items, out->count, c->model->source, c->plan->items[i].from, err);
    return ok;
}
