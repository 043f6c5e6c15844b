/* Weights have zeros too: dead neurons, padding, tokens that were never trained. Those fill whole rows, and
 * few of them, where a hole starts and ends at any byte. Only zero bytes count, so -0 does not. */
#include "convert/checkpoint/holes.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "convert/hf/names.h"
#include "libgguf/arch/vocabulary.h"

enum {
    PROBE_BYTES = 32, /* Zeros of this length are worth measuring; fewer come about by chance. */
    PROBE_STEP = 512,
    LEAST_HOLE = 4096,   /* A page. */
    LEAST_MATRIX = 1024, /* One that is all zeros lies within a larger hole. */
    FEW_ROWS = 32,
};

/* Bytes of a tensor. */
typedef struct {
    uint64_t start, end;
} byte_range;

/* The part of a watcher that changes as threads read. */
typedef struct {
    atomic_bool is_reported; /* One note is enough. */
    pthread_mutex_t lock;
    /* For each tensor, its last run of zeros that is no hole, so that long padding is measured once. */
    byte_range harmless[];
} findings;

typedef struct {
    hf_store store;
    hf_store *below; /* A tensor's `offset` is its number there. */
    const gguf_arch *arch;
    const gguf_keys *keys;
    const gguf_env *env;
    findings *found;
} watcher;

static size_t leading_zeros(const uint8_t *bytes, size_t size) {
    size_t count = 0;
    while (count < size && !bytes[count]) count++;
    return count;
}

static size_t trailing_zeros(const uint8_t *bytes, size_t size) {
    size_t count = 0;
    while (count < size && !bytes[size - 1 - count]) count++;
    return count;
}

/* Moves one end of a run, which lies between two values, outwards over the zeros that follow. */
static bool extend(const watcher *w, const hf_tensor *tensor, uint64_t *edge, bool forwards,
                   gguf_error *err) {
    uint8_t piece[1 << 14];
    uint64_t width = hf_tensor_bytes(tensor, 1), total = width * hf_tensor_values(tensor);
    for (size_t size = 1, zeros = 1; size && zeros == size;) {
        size = (size_t)GGUF_MIN(forwards ? total - *edge : *edge, sizeof piece);
        uint64_t start = forwards ? *edge : *edge - size;
        if (size && !w->below->ops->read(w->below, tensor, start / width, size / width, piece, err))
            return false;
        zeros = forwards ? leading_zeros(piece, size) : trailing_zeros(piece, size);
        *edge = forwards ? *edge + zeros : *edge - zeros;
    }
    return true;
}

static bool has_role(const watcher *w, const char *bare, gguf_role role) {
    return strcmp(bare, hf_outer_name(w->arch, role).text) == 0;
}

/* Padding and markers may never have been trained. */
static uint64_t count_ordinary_tokens(const gguf_keys *keys, uint64_t first, uint64_t end) {
    const gguf_value *types = gguf_keys_array(keys, "tokenizer.ggml.token_type", GGUF_KIND_I32);
    if (!types) return end - first;
    uint64_t count = 0;
    for (uint64_t id = first; id < GGUF_MIN(end, types->count); id++)
        count += ((const int32_t *)types->items)[id] == GGUF_TOKEN_NORMAL;
    return count;
}

static bool is_hole(const watcher *w, const hf_tensor *tensor, byte_range run) {
    hf_new_name bare = hf_bare_name(w->arch, tensor->name);
    /* These may well be all zeros. */
    if (gguf_ends_with(bare.text, "bias") || strstr(bare.text, "zero") ||
        has_role(w, bare.text, GGUF_ROLE_TOKEN_TYPES))
        return false;
    /* A row of MXFP4 is stored as blocks. */
    uint64_t row =
        hf_tensor_bytes(tensor, hf_tensor_columns(tensor) * (tensor->rank == 4 ? tensor->shape[2] : 1));
    uint64_t total = hf_tensor_bytes(tensor, hf_tensor_values(tensor)), size = run.end - run.start;
    if (size == total) return true;
    if (size < LEAST_HOLE || size < 2 * row) return false;
    uint64_t first = gguf_div_up(run.start, row), end = run.end / row;
    if (first * row - run.start >= PROBE_BYTES || run.end - end * row >= PROBE_BYTES) return true;

    bool is_of_tokens = has_role(w, bare.text, GGUF_ROLE_TOKEN_EMBD) ||
                        has_role(w, bare.text, GGUF_ROLE_OUTPUT) ||
                        has_role(w, bare.text, GGUF_ROLE_LAYER_INPUTS_EMBD);
    uint64_t rows = is_of_tokens ? count_ordinary_tokens(w->keys, first, end) : end - first;
    /* One in so many of all rows may be padding. */
    uint64_t one_in = !is_of_tokens ? 64 : run.end == total ? 8 : 16;
    return rows > GGUF_MAX(FEW_ROWS, total / row / one_in) || 2 * rows > total / row;
}

/* transformers would run the zeros too, so only a job that writes them into a model is stopped. */
static bool report(const watcher *w, const hf_tensor *tensor, byte_range run, gguf_error *err) {
    if (!(w->env->refused & GGUF_IN_LLAMA_CPP) && atomic_exchange(&w->found->is_reported, true)) return true;
    return gguf_inexact(w->env, GGUF_IN_LLAMA_CPP, err,
                        "%s in %s holds only zeros for %" PRIu64 " of its %" PRIu64
                        " bytes, as an unfinished download leaves; download or copy that file again",
                        tensor->name, gguf_base_name(tensor->path), run.end - run.start,
                        hf_tensor_bytes(tensor, hf_tensor_values(tensor)));
}

/* A run may go on beyond what was read, so no verdict depends on how the reads are cut. */
static bool judge(const watcher *w, const hf_tensor *tensor, byte_range run, byte_range read,
                  gguf_error *err) {
    byte_range *harmless = &w->found->harmless[tensor - w->below->tensors];
    pthread_mutex_lock(&w->found->lock);
    bool is_known = harmless->start <= run.start && run.end <= harmless->end;
    pthread_mutex_unlock(&w->found->lock);
    if (is_known) return true;
    if ((run.start == read.start && !extend(w, tensor, &run.start, false, err)) ||
        (run.end == read.end && !extend(w, tensor, &run.end, true, err)))
        return false;
    if (run.end - run.start < LEAST_MATRIX) return true;
    if (is_hole(w, tensor, run)) return report(w, tensor, run, err);
    pthread_mutex_lock(&w->found->lock);
    *harmless = run;
    pthread_mutex_unlock(&w->found->lock);
    return true;
}

static bool check(const watcher *w, const hf_tensor *tensor, byte_range read, const uint8_t *bytes,
                  gguf_error *err) {
    size_t size = (size_t)(read.end - read.start);
    for (size_t at = 0; at < size; at += PROBE_STEP) {
        size_t end = at + leading_zeros(bytes + at, size - at);
        if (end - at < GGUF_MIN(PROBE_BYTES, size)) continue;
        byte_range run = { read.start + at - trailing_zeros(bytes, at), read.start + end };
        if (!judge(w, tensor, run, read, err)) return false;
        at = end;
    }
    return true;
}

static bool read_values(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                        void *out, gguf_error *err) {
    const watcher *w = (const watcher *)store;
    const hf_tensor *stored = &w->below->tensors[tensor->offset];
    if (!w->below->ops->read(w->below, stored, first, count, out, err)) return false;
    if (stored->rank < 2 || !stored->element || stored->element->bits % 8 || w->found->is_reported)
        return true;
    return check(w, stored,
                 (byte_range){ hf_tensor_bytes(stored, first), hf_tensor_bytes(stored, first + count) }, out,
                 err);
}

static void read_ahead(const hf_store *store, const hf_tensor *tensor) {
    const hf_store *below = ((const watcher *)store)->below;
    hf_store_read_ahead(below, &below->tensors[tensor->offset]);
}

static void release(hf_store *store) {
    watcher *w = (watcher *)store;
    if (w->found) pthread_mutex_destroy(&w->found->lock);
    free(w->found);
    hf_store_close(w->below);
}

hf_store *hf_watch_for_holes(hf_store *stored, const gguf_arch *arch, const gguf_keys *keys,
                             const gguf_env *env, gguf_error *err) {
    static const hf_store_ops ops = { read_values, release, read_ahead };
    watcher *w = gguf_alloc(1, sizeof *w, err);
    if (!w) {
        hf_store_close(stored);
        return NULL;
    }
    *w = (watcher){ { &ops }, stored, arch, keys, env };
    bool ok = (w->found = gguf_alloc(1, sizeof(findings) + stored->count * sizeof(byte_range), err)) != NULL;
    if (ok) *w->found = (findings){ .lock = PTHREAD_MUTEX_INITIALIZER };
    for (size_t i = 0; ok && i < stored->count; i++) {
        hf_tensor tensor = stored->tensors[i];
        tensor.offset = i;
        ok = hf_store_add(&w->store, tensor, err);
    }
    if (ok) return &w->store;
    hf_store_close(&w->store);
    return NULL;
}
