#include "convert/lora/adapter.h"

#include <math.h>

void lora_close(lora_adapter *adapter) {
    if (!adapter) return;
    hf_bare_index_free(&adapter->targets);
    free(adapter->changes);
    hf_store_close(adapter->store);
    cJSON_Delete(adapter->config);
    free(adapter->config_path);
    free(adapter->folder);
    free(adapter);
}

const lora_change *lora_find(const lora_adapter *adapter, const char *bare) {
    uint32_t number = gguf_strmap_find(&adapter->targets.numbers, gguf_str_of(bare));
    return number == GGUF_STRMAP_NONE ? NULL : &adapter->changes[number];
}

const hf_tensor *lora_any_part(const lora_change *change) {
    lora_part part = LORA_PARTS - 1;
    while (part && !change->parts[part]) part--;
    return change->parts[part];
}

bool lora_fit(lora_change *change, const hf_tensor *target, gguf_error *err) {
    const uint64_t *sizes = target->shape + change->is_stacked;
    if (change->is_stacked && sizes[0] != sizes[1])
        change->is_transposed = change->parts[LORA_A]->shape[1] == sizes[0];
    uint64_t rank =
        (uint64_t)fmin(change->rank * (change->is_stacked ? (double)target->shape[0] : 1), 0x1p60);
    uint64_t outputs = sizes[change->is_transposed], inputs = sizes[!change->is_transposed];
    const hf_tensor wanted[LORA_PARTS] = {
        [LORA_TOKEN_ROWS] = { .rank = 2,
                              .shape = { (uint64_t)cJSON_GetArraySize(change->tokens), target->shape[1] } },
        [LORA_A] = { .rank = 2, .shape = { rank, inputs } },
        [LORA_B] = { .rank = 2, .shape = { outputs, rank } },
        [LORA_BIAS] = *target,
        [LORA_MAGNITUDE] = { .rank = 1, .shape = { outputs } },
    };
    for (lora_part i = LORA_TOKEN_ROWS; i < LORA_PARTS; i++) {
        const hf_tensor *part = change->parts[i];
        if (!part) continue;
        if (i != LORA_BIAS && (target->rank != 2u + change->is_stacked || !hf_tensor_values(target)))
            gguf_error_set(
                err, GGUF_ERR_UNSUPPORTED,
                "it adapts a tensor of shape %s, which does not suit its factors; " LORA_MERGE_ELSEWHERE,
                hf_tensor_shape(target).text);
        else if (!hf_tensor_same_shape(part, &wanted[i]))
            gguf_error_set(
                err, GGUF_ERR_FORMAT,
                "its shape is %s, but the model and the adapter's settings call for %s; " LORA_MISMATCH,
                hf_tensor_shape(part).text, hf_tensor_shape(&wanted[i]).text);
        else
            continue;
        return hf_fail_in_tensor(err, part);
    }
    return true;
}

bool lora_read_a(const hf_store *store, const lora_change *change, uint64_t expert, uint64_t row,
                 uint64_t first_input, size_t count, float *out, gguf_error *err) {
    const hf_tensor *a = change->parts[LORA_A];
    if (change->is_stacked) row += expert * (uint64_t)change->rank;
    return hf_store_read_floats(store, a, row * a->shape[1] + first_input, count, out, err);
}

bool lora_read_b(const hf_store *store, const lora_change *change, uint64_t expert, uint64_t first_output,
                 size_t outputs, float *out, gguf_error *err) {
    enum { STEP_VALUES = 1 << 15 };
    const hf_tensor *b = change->parts[LORA_B];
    size_t rank = (size_t)change->rank, width = (size_t)b->shape[1], experts = width / rank;
    if (experts == 1) return hf_store_read_floats(store, b, first_output * rank, outputs * rank, out, err);
    size_t step = GGUF_MIN((size_t)gguf_div_up(STEP_VALUES, width), outputs);
    float *all = gguf_alloc_aligned(step, width * sizeof *all, err);
    bool ok = all != NULL;
    for (size_t done = 0; ok && done < outputs; done += step) {
        size_t rows = GGUF_MIN(step, outputs - done);
        ok = hf_store_read_floats(store, b, (first_output + done) * width, rows * width, all, err);
        for (size_t i = 0; ok && i < rows * rank; i++) *out++ = all[i * experts + expert];
    }
    free(all);
    return ok;
}
