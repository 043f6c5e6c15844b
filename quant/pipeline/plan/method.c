#include "quant/pipeline/plan/method.h"

#include "libgguf/version.h"
#include "quant/pipeline/plan/mix.h"

void method_record(gguf_keys *keys, uint32_t label) {
    gguf_keys_remove_prefixed(keys, "quantize.imatrix.");
    gguf_keys_remove_prefixed(keys, "ggufkit.calibration.");
    gguf_keys_set_u32(keys, "general.quantization_version", 2);
    gguf_keys_set_u32(keys, "general.file_type", label);
}

void method_record_calibration(gguf_keys *keys, const text_identity *text, const run_chunks *chunks,
                               const char *effort) {
    gguf_keys_set_text(keys, "ggufkit.version", GGUFKIT_VERSION);
    gguf_keys_set_bool(keys, METHOD_FOLDED_KEY, gguf_keys_bool(keys, METHOD_FOLDED_KEY, false));
    gguf_keys_set_text(keys, "ggufkit.calibration.text_sha256", text->sha256.text);
    if (text->bytes <= UINT32_MAX)
        gguf_keys_set_u32(keys, "ggufkit.calibration.text_bytes", (uint32_t)text->bytes);
    else
        gguf_keys_set(keys, "ggufkit.calibration.text_bytes", gguf_scalar(GGUF_KIND_U64, &text->bytes));
    gguf_keys_set_u32(keys, "ggufkit.calibration.chunk_count", (uint32_t)chunks->count);
    gguf_keys_set_u32(keys, "ggufkit.calibration.chunk_size", (uint32_t)chunks->length);
    if (effort) gguf_keys_set_text(keys, "ggufkit.calibration.effort", effort);
}

void method_record_images(gguf_keys *keys, const picture_set *pictures, size_t count) {
    gguf_keys_set_text(keys, "ggufkit.calibration.image_sha256", gguf_sha_digest(pictures->sha).text);
    gguf_keys_set_u32(keys, "ggufkit.calibration.image_count", (uint32_t)count);
}

void method_remove_images(gguf_keys *keys) { gguf_keys_remove_prefixed(keys, "ggufkit.calibration.image_"); }

void method_label_by_types(gguf_plan *file) {
    uint64_t values[GGUF_DTYPE_COUNT] = { 0 };
    gguf_dtype commonest = GGUF_F32;
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_dtype type = file->tensors[i].dtype;
        values[type] += gguf_tensor_values(&file->tensors[i]);
        if (values[type] > values[commonest]) commonest = type;
    }
    gguf_keys_set_u32(&file->keys, "general.file_type", mix_label_for(commonest));
}
