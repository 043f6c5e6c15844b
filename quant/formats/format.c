#include "quant/formats/format.h"

const quant_format *quant_format_of(gguf_dtype dtype) {
    static const quant_format *const formats[GGUF_DTYPE_COUNT] = {
        [GGUF_Q4_0] = &quant_q4_0,     [GGUF_Q4_1] = &quant_q4_1,     [GGUF_Q5_0] = &quant_q5_0,
        [GGUF_Q5_1] = &quant_q5_1,     [GGUF_Q8_0] = &quant_q8_0,     [GGUF_Q2_K] = &quant_q2_k,
        [GGUF_Q3_K] = &quant_q3_k,     [GGUF_Q4_K] = &quant_q4_k,     [GGUF_Q5_K] = &quant_q5_k,
        [GGUF_Q6_K] = &quant_q6_k,     [GGUF_IQ4_NL] = &quant_iq4_nl, [GGUF_IQ4_XS] = &quant_iq4_xs,
        [GGUF_IQ1_S] = &quant_iq1_s,   [GGUF_IQ1_M] = &quant_iq1_m,   [GGUF_IQ2_XXS] = &quant_iq2_xxs,
        [GGUF_IQ2_XS] = &quant_iq2_xs, [GGUF_IQ2_S] = &quant_iq2_s,   [GGUF_IQ3_XXS] = &quant_iq3_xxs,
        [GGUF_IQ3_S] = &quant_iq3_s,   [GGUF_TQ1_0] = &quant_tq1_0,   [GGUF_TQ2_0] = &quant_tq2_0,
        [GGUF_Q1_0] = &quant_q1_0,     [GGUF_Q2_0] = &quant_q2_0,     [GGUF_MXFP4] = &quant_mxfp4,
        [GGUF_NVFP4] = &quant_nvfp4,   [GGUF_Q8_1] = &quant_q8_1,     [GGUF_Q8_K] = &quant_q8_k,
    };
    if (formats[dtype] && formats[dtype]->codebook) quant_codebooks_prepare();
    return formats[dtype];
}

void quant_expand(const quant_format *format, const void *blocks, size_t count, uint8_t *levels, float *steps,
                  float *offsets) {
    const uint8_t *block = blocks;
    size_t groups = format->block / format->group;
    quant_scales scales = { 0 };
    for (size_t at = 0; at < count; at += format->block, block += format->bytes) {
        format->unpack(block, &scales, levels + at);
        for (size_t g = 0; g < groups; g++) {
            float step = *steps++ = quant_step(format, &scales, g);
            *offsets++ = scales.dmin * scales.min[g] + step * (float)format->zero;
        }
    }
    for (size_t i = 0; format->table && i < count; i++) levels[i] = quant_iq4_table[levels[i]];
}
