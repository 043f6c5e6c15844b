#include "convert/lora/gguf_factors.h"

#include <math.h>

#include "convert/lora/adapter.h"
#include "convert/transcode.h"
#include "quant/kernels/gemm.h"

#define ALPHA_KEY "adapter.lora.alpha"

typedef struct {
    const gguf_tensor *a, *b;
} factors;

static factors factors_of(const gguf_source *adapter, const char *name) {
    return (factors){ gguf_source_tensor(adapter, hf_renamed(name, "", ".lora_a").text),
                      gguf_source_tensor(adapter, hf_renamed(name, "", ".lora_b").text) };
}

static bool is_embedding(const gguf_tensor *tensor) {
    return gguf_slot_of(tensor->name).role == GGUF_ROLE_TOKEN_EMBD;
}

static bool fits(factors f, const gguf_tensor *target) {
    const uint64_t *size = target->shape, rank = f.b->shape[0];
    bool is_table = is_embedding(target);
    const uint64_t a[GGUF_MAX_RANK] = { is_table ? rank : size[0], is_table ? size[1] : rank, size[2],
                                        size[3] };
    const uint64_t b[GGUF_MAX_RANK] = { rank, size[!is_table], size[2], size[3] };
    return rank && memcmp(f.a->shape, a, sizeof a) == 0 && memcmp(f.b->shape, b, sizeof b) == 0;
}

/* NULL if there is none. */
static const char *fault_of(const gguf_source *adapter, const gguf_source *base, const gguf_tensor *tensor) {
    if (!gguf_ends_with(tensor->name, ".lora_a") && !gguf_ends_with(tensor->name, ".lora_b"))
        return "it is no factor, which alone can be merged; use the adapter's PEFT folder";
    hf_new_name name = hf_renamed(tensor->name, ".lora_a", "");
    const gguf_tensor *target = gguf_source_tensor(base, name.text);
    factors f = factors_of(adapter, name.text);
    if (!target) return "the model has no such tensor; " LORA_MISMATCH;
    if (!f.a || !f.b) return "the other factor is missing; convert the adapter again";
    if (is_embedding(target) && !gguf_slot_tensor(base, (gguf_slot){ .role = GGUF_ROLE_OUTPUT }))
        return "it would change the tied head too; merge the adapter's PEFT folder";
    return fits(f, target) ? NULL : "its shape does not suit the model's tensor; " LORA_MISMATCH;
}

static bool has_text(const gguf_source *source, const char *key, const char *text) {
    return strcmp(gguf_keys_text(&source->keys, key, ""), text) == 0;
}

static bool check(const gguf_source *adapter, const gguf_source *base, gguf_error *err) {
    const char *architecture = gguf_keys_text(&base->keys, "general.architecture", "");
    if (!has_text(adapter, "general.type", "adapter") || !has_text(adapter, "adapter.type", "lora") ||
        !adapter->tensor_count)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it is no LoRA adapter; give --lora one, and name the base as MODEL");
    if (!has_text(adapter, "general.architecture", architecture))
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "it is not for the architecture %s; " LORA_MISMATCH,
                         architecture);
    if (gguf_keys_find(&adapter->keys, "adapter.alora.invocation_tokens"))
        return gguf_fail(
            err, GGUF_ERR_UNSUPPORTED,
            "it applies only after certain tokens, so it cannot be merged; run it with llama.cpp");
    if (gguf_keys_find(&adapter->keys, ALPHA_KEY) &&
        !isfinite(gguf_keys_real(&adapter->keys, ALPHA_KEY, NAN))) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "it must be a finite number; convert the adapter again");
        return gguf_fail_in_key(err, ALPHA_KEY);
    }
    for (size_t i = 0; i < adapter->tensor_count; i++) {
        const char *fault = fault_of(adapter, base, &adapter->tensors[i]);
        if (!fault) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT, "%s", fault);
        return gguf_fail_in_tensor(err, adapter->tensors[i].name);
    }
    return true;
}

bool lora_factors_check(const gguf_source *adapter, const gguf_source *base, gguf_error *err) {
    return check(adapter, base, err) || gguf_fail_in_file(err, adapter->path);
}

bool lora_factors_change(const gguf_source *adapter, const gguf_tensor *tensor) {
    return factors_of(adapter, tensor->name).a != NULL;
}

/* The rows lie within one expert. */
static bool add_product(const gguf_source *adapter, const gguf_tensor *tensor, uint64_t first_row,
                        size_t rows, float *out, gguf_error *err) {
    factors f = factors_of(adapter, tensor->name);
    size_t rank = (size_t)f.b->shape[0], columns = (size_t)tensor->shape[0];
    double alpha = gguf_keys_real(&adapter->keys, ALPHA_KEY, 0);
    float scale = alpha != 0 ? (float)(alpha / (double)rank) : 1;
    bool is_table = is_embedding(tensor);
    float *left = gguf_alloc_aligned(rows + columns, rank * sizeof *left, err);
    if (!left) return false;
    float *right = left + rows * rank;
    bool ok = transcode_read_floats(adapter, is_table ? f.a : f.b, first_row, rows, left, err) &&
              (is_table ? transcode_read_floats(adapter, f.b, 0, columns, right, err)
                        : transcode_read_floats(adapter, f.a, first_row / tensor->shape[1] * rank, rank,
                                                right, err));
    for (size_t i = 0; ok && i < rows * rank; i++) left[i] *= scale;
    if (ok)
        quant_gemm(rows, columns, rank, quant_rows(left, rank),
                   is_table ? quant_transposed(right, rank) : quant_rows(right, columns), out, columns, true);
    free(left);
    return ok;
}

bool lora_factors_merge(const gguf_source *adapter, const gguf_source *base, const gguf_tensor *tensor,
                        uint64_t first_row, size_t rows, float *out, gguf_error *err) {
    bool ok = transcode_read_floats(base, tensor, first_row, rows, out, err);
    for (uint64_t row = first_row, count; ok && row < first_row + rows; row += count) {
        count = GGUF_MIN(first_row + rows - row, tensor->shape[1] - row % tensor->shape[1]);
        ok =
            add_product(adapter, tensor, row, (size_t)count, out + (row - first_row) * tensor->shape[0], err);
    }
    return ok;
}
