/* MXFP4. X_blocks is (..., outputs, inputs / 32, 16) and X_scales (..., outputs, inputs / 32). Byte j of a
 * block holds values 2j (in its low half) and 2j + 1. GGUF's block is the scale, and then 16 bytes with
 * values j and j + 16. */
#include "convert/quantized/method.h"

enum { BLOCK_VALUES = 32, CODE_BYTES = BLOCK_VALUES / 2 };

typedef struct {
    hf_formula formula;
    const hf_store *store;
    const hf_tensor *codes, *scales;
} repacker;

static void repack_block(uint8_t scale, const uint8_t *codes, uint8_t *out) {
    *out++ = scale;
    for (size_t j = 0; j < CODE_BYTES / 2; j++) {
        uint8_t low = codes[j], high = codes[j + CODE_BYTES / 2];
        out[2 * j] = (uint8_t)((low & 15) | high << 4);
        out[2 * j + 1] = (uint8_t)(low >> 4 | (high & 0xF0));
    }
}

void hf_mxfp4_codes_of(const uint8_t *block, uint8_t *codes) {
    for (size_t j = 0; j < CODE_BYTES / 2; j++) {
        uint8_t even = block[1 + 2 * j], odd = block[2 + 2 * j];
        codes[j] = (uint8_t)((even & 15) | odd << 4);
        codes[j + CODE_BYTES / 2] = (uint8_t)(even >> 4 | (odd & 0xF0));
    }
}

static bool repack(const hf_formula *formula, uint64_t first_row, size_t rows, void *out, gguf_error *err) {
    const repacker *self = (const repacker *)formula;
    const hf_store *store = self->store;
    uint64_t first = first_row * hf_tensor_columns(self->scales);
    size_t count = rows * (size_t)hf_tensor_columns(self->scales);
    uint8_t *scales = gguf_alloc_aligned(count, 1 + CODE_BYTES, err);
    bool ok =
        scales && store->ops->read(store, self->scales, first, count, scales, err) &&
        store->ops->read(store, self->codes, first * CODE_BYTES, count * CODE_BYTES, scales + count, err);
    for (size_t i = 0; ok && i < count; i++)
        repack_block(scales[i], scales + count + i * CODE_BYTES, (uint8_t *)out + i * GGUF_MXFP4_BYTES);
    free(scales);
    return ok;
}

bool quantized_add_mxfp4(dequantizer *d, hf_tensor weight, const hf_tensor *codes, const hf_tensor *scales,
                         gguf_error *err) {
    hf_tensor wanted = weight;
    wanted.shape[wanted.rank - 1] /= BLOCK_VALUES;
    if (codes->element->number != HF_U8 ||
        (scales->element->number != HF_U8 && scales->element->number != HF_F8_E8M0) ||
        !hf_tensor_same_shape(scales, &wanted) ||
        hf_tensor_values(codes) != hf_tensor_values(scales) * CODE_BYTES) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "it is %s %s with scales of %s %s, but MXFP4 has a scale byte for every 16 bytes of "
                       "codes; " HF_USE_THE_ORIGINAL,
                       codes->type_name, hf_tensor_shape(codes).text, scales->type_name,
                       hf_tensor_shape(scales).text);
        return hf_fail_in_tensor(err, codes);
    }
    repacker *self = gguf_arena_alloc(&d->overlay.store.arena, 1, sizeof *self, err);
    if (!self) return false;
    *self = (repacker){ .formula = { repack },
                        .store = d->overlay.below,
                        .codes = hf_overlay_take(&d->overlay, codes),
                        .scales = hf_overlay_take(&d->overlay, scales) };
    return hf_overlay_add(&d->overlay, weight, GGUF_MXFP4, &self->formula, err);
}

static bool visit(dequantizer *d, const hf_tensor *codes, gguf_error *err) {
    if (!gguf_ends_with(codes->name, "_blocks")) return true;
    const hf_tensor *scales = quantized_require(d, codes, "_blocks", "_scales", err);
    hf_tensor weight;
    if (!scales || !quantized_start_weight(d, codes, "_blocks", "", true, &weight, err)) return false;
    weight.rank--;
    weight.shape[weight.rank - 1] *= BLOCK_VALUES;
    return quantized_add_mxfp4(d, weight, codes, scales, err);
}

const quantized_method quantized_mxfp4 = { .name = "mxfp4", .visit = visit };
