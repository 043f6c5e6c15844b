/* Stored weights as floats, with the bits that quant_decode() gives. quant/formats/ describes the layouts. */

#define EACH_BYTE ((uint64_t)0x0101010101010101)

typedef GLOBAL const uint8_t *stored;

/* As in weights.c. */
typedef struct {
    uint32_t dtype, block_shift, block_bytes;
    int32_t zero, lowest;
    float unit;
} weight_format;

/* For F32, F16 and BF16, which have no blocks. */
static inline float plain_weight(uint32_t dtype, stored row, uint64_t i) {
    if (dtype == GGUF_F32) return ((GLOBAL const float *)row)[i];
    const uint16_t bits = ((GLOBAL const uint16_t *)row)[i];
    return dtype == GGUF_F16 ? from_f16(bits) : float_of((uint32_t)bits << 16);
}

/* Blocks have no alignment. */
static inline uint32_t load_u16(stored at) { return at[0] | (uint32_t)at[1] << 8; }
static inline uint32_t load_u32(stored at) { return load_u16(at) | load_u16(at + 2) << 16; }
static inline uint64_t load_u64(stored at) {
    return (size_t)at % 8 ? load_u32(at) | (uint64_t)load_u32(at + 4) << 32 : *(GLOBAL const uint64_t *)at;
}
static inline float load_f16(stored at) { return from_f16((uint16_t)load_u16(at)); }

static inline uint32_t low_bits(uint32_t count) { return (1u << count) - 1; }
static inline uint32_t byte_of(uint64_t eight, uint32_t k) { return (uint32_t)(eight >> 8 * k) & 255; }

/* Gives each of the lowest eight fields of `bits` bits a byte. */
static inline uint64_t spread(uint64_t x, uint32_t bits) {
    x &= low_bits(8 * bits);
    x = (x | x << (32 - 4 * bits)) & low_bits(4 * bits) * (uint64_t)0x0000000100000001;
    x = (x | x << (16 - 2 * bits)) & low_bits(2 * bits) * (uint64_t)0x0001000100010001;
    return (x | x << (8 - bits)) & low_bits(bits) * EACH_BYTE;
}

/* Field i of a plane, as in quant/formats/planes.h, */
static inline uint32_t field(stored plane, uint32_t stride, uint32_t bits, uint32_t i) {
    const uint32_t part = i / stride, parts = 8 / bits;
    return plane[part / parts * stride + i % stride] >> part % parts * bits & low_bits(bits);
}

/* and eight from there on, in a byte each. */
static inline uint64_t fields(stored plane, uint32_t stride, uint32_t bits, uint32_t i) {
    const uint32_t part = i / stride, parts = 8 / bits;
    stored at = plane + part / parts * stride + i % stride;
    if (stride == 1) return spread(bits == 1 ? *at : load_u16(at), bits);
    return load_u64(at) >> part % parts * bits & low_bits(bits) * EACH_BYTE;
}

static inline uint64_t signed_bytes(stored at) { return load_u64(at) ^ 128 * EACH_BYTE; }

static inline uint64_t look_up(stored table, uint64_t codes) {
    uint64_t found = 0;
    for (uint32_t k = 0; k < 8; k++) found |= (uint64_t)table[byte_of(codes, k)] << 8 * k;
    return found;
}

static inline uint64_t trits(stored block, uint32_t first) {
    const uint32_t start = first < 160 ? 0 : first < 240 ? 160 : 240;
    const uint32_t stride_shift = first < 160 ? 5 : first < 240 ? 4 : 2;
    const uint64_t powers_of_three = 0x511B090301;
    uint64_t codes = 0;
    for (uint32_t k = 0, i = first - start; k < 8; k++, i++) {
        const uint32_t byte = block[start / 5 + (i & low_bits(stride_shift))];
        codes |= (uint64_t)((byte * byte_of(powers_of_three, i >> stride_shift) & 255) * 3 >> 8) << 8 * k;
    }
    return codes;
}

/* Eight values in a row: value = step (code - zero) - min, with a byte for each code. */
typedef struct {
    float step, min;
    uint64_t codes;
} octet;

static inline octet with_min(float step, float min, uint64_t codes) {
    const octet o = { step, min, codes };
    return o;
}

static inline octet scaled(float step, uint64_t codes) { return with_min(step, 0, codes); }

static inline octet with_k_header(stored header, uint32_t group, uint64_t codes) {
    stored at = header + 4 + group % 4;
    const uint32_t scale = group < 4 ? at[0] & 63 : (at[8] & 15) | at[0] >> 6 << 4;
    const uint32_t least = group < 4 ? at[4] & 63 : at[8] >> 4 | at[4] >> 6 << 4;
    return with_min(load_f16(header) * (float)scale, load_f16(header + 2) * (float)least, codes);
}

static inline float six_bit_scale(uint32_t low, uint32_t high) { return (float)(low | high << 4) - 32; }

static inline float mxfp4_step(uint32_t e) { return float_of(e < 2 ? 1u << (21 + e) : (e - 1) << 23); }

static inline float nvfp4_step(uint32_t byte) {
    const uint32_t scale = byte == 0x7F ? 0 : byte & 0x7F;
    return 0x1p-10f * (float)(scale < 8 ? scale : (8 + scale % 8) << (scale / 8 - 1));
}

static inline uint32_t even_signs(uint32_t bits) {
    bits &= 127;
    return bits | (0x6996u >> ((bits ^ bits >> 4) & 15) & 1) << 7;
}

/* What a codebook type stores for an octet. `second` is for entries of four values. */
typedef struct {
    uint32_t d, scale, index, second, signs;
} entry_choice;

static inline entry_choice read_choice(uint32_t dtype, stored b, uint32_t k) {
    entry_choice c = { load_u16(b), 0, b[2 + k], 0, 0 };
    uint32_t word;
    switch (dtype) {
    case GGUF_IQ1_S:
        word = load_u16(b + 34 + k / 4 * 2);
        c.scale = word >> 12 & 7, c.index |= (word >> k % 4 * 3 & 7) << 8, c.signs = word >> 15;
        break;
    case GGUF_IQ1_M:
        word = field(b + 32, 1, 4, k);
        c.d = b[49] >> 4 | (b[51] & 0xF0) | b[53] >> 4 << 8 | b[55] >> 4 << 12;
        c.scale = load_u16(b + 48 + k / 8 * 2) >> k / 2 % 4 * 3 & 7;
        c.index = b[k] | (word & 7) << 8, c.signs = word >> 3;
        break;
    case GGUF_IQ2_XXS:
        word = load_u32(b + 6 + k / 4 * 8);
        c.scale = word >> 28, c.index = b[2 + k / 4 * 8 + k % 4], c.signs = even_signs(word >> k % 4 * 7);
        break;
    case GGUF_IQ2_XS:
        word = load_u16(b + 2 + 2 * k);
        c.scale = field(b + 66, 1, 4, k / 2), c.index = word & 511, c.signs = even_signs(word >> 9);
        break;
    case GGUF_IQ2_S:
        c.scale = field(b + 74, 1, 4, k / 2), c.index |= field(b + 66, 1, 2, k) << 8, c.signs = b[34 + k];
        break;
    case GGUF_IQ3_XXS:
        word = load_u32(b + 66 + k / 4 * 4);
        c.scale = word >> 28, c.signs = even_signs(word >> k % 4 * 7);
        c.index = b[2 + 2 * k], c.second = b[3 + 2 * k];
        break;
    case GGUF_IQ3_S:
        word = field(b + 66, 1, 2, k);
        c.scale = field(b + 106, 1, 4, k / 4), c.signs = b[74 + k];
        c.index = b[2 + 2 * k] | (word & 1) << 8, c.second = b[3 + 2 * k] | (word & 2) << 7;
        break;
    }
    return c;
}

/* IQ1 has signed entries, and one sign, which is that of its shift. */
static inline octet codebook_octet(weight_format f, GLOBAL const uint64_t *entries, entry_choice c) {
    const float step = from_f16((uint16_t)c.d) * f.unit * (float)(2 * c.scale + 1);
    uint64_t sizes = entries[c.index];
    if (f.lowest < 0) return scaled(step, sizes + (c.signs ? 0 : 2 * EACH_BYTE));
    if (f.dtype == GGUF_IQ3_XXS || f.dtype == GGUF_IQ3_S) sizes |= entries[c.second] << 32;
    sizes += f.lowest * EACH_BYTE;
    return scaled(step, f.zero * EACH_BYTE + sizes - 2 * (sizes & 255 * spread(c.signs, 1)));
}

/* `column` is a multiple of 8. `table` has the format's uneven levels, or the entries of its codebook. */
static inline octet read_octet(weight_format f, stored table, stored row, uint32_t column) {
    stored b = row + (column >> f.block_shift) * f.block_bytes;
    const uint32_t i = column & low_bits(f.block_shift);
    switch (f.dtype) {
    case GGUF_Q1_0: return scaled(load_f16(b), fields(b + 2, 1, 1, i) << 1);
    case GGUF_Q2_0: return scaled(load_f16(b), fields(b + 2, 1, 2, i));
    case GGUF_Q4_0: return scaled(load_f16(b), fields(b + 2, 16, 4, i));
    case GGUF_Q4_1: return with_min(load_f16(b), -load_f16(b + 2), fields(b + 4, 16, 4, i));
    case GGUF_Q5_0: return scaled(load_f16(b), fields(b + 6, 16, 4, i) | fields(b + 2, 1, 1, i) << 4);
    case GGUF_Q5_1:
        return with_min(load_f16(b), -load_f16(b + 2), fields(b + 8, 16, 4, i) | fields(b + 4, 1, 1, i) << 4);
    case GGUF_Q8_0: return scaled(load_f16(b), signed_bytes(b + 2 + i));
    case GGUF_Q8_1: return scaled(load_f16(b), signed_bytes(b + 4 + i));
    case GGUF_Q2_K:
        return with_min(load_f16(b + 80) * (float)(b[i / 16] & 15),
                        load_f16(b + 82) * (float)(b[i / 16] >> 4), fields(b + 16, 32, 2, i));
    case GGUF_Q3_K:
        return scaled(load_f16(b + 108) *
                          six_bit_scale(field(b + 96, 8, 4, i / 16), field(b + 104, 4, 2, i / 16)),
                      fields(b + 32, 32, 2, i) | fields(b, 32, 1, i) << 2);
    case GGUF_Q4_K: return with_k_header(b, i / 32, fields(b + 16, 32, 4, i));
    case GGUF_Q5_K: return with_k_header(b, i / 32, fields(b + 48, 32, 4, i) | fields(b + 16, 32, 1, i) << 4);
    case GGUF_Q6_K:
        return scaled(load_f16(b + 208) * (float)(int8_t)b[192 + i / 16],
                      fields(b, 64, 4, i) | fields(b + 128, 32, 2, i) << 4);
    case GGUF_Q8_K: return scaled(float_of(load_u32(b)), signed_bytes(b + 4 + i));
    case GGUF_TQ1_0: return scaled(load_f16(b + 52), trits(b, i));
    case GGUF_TQ2_0: return scaled(load_f16(b + 64), fields(b, 32, 2, i));
    case GGUF_IQ4_NL: return scaled(load_f16(b), look_up(table, fields(b + 2, 16, 4, i)));
    case GGUF_IQ4_XS:
        return scaled(load_f16(b) * six_bit_scale(field(b + 4, 1, 4, i / 32), field(b + 2, 1, 2, i / 32)),
                      look_up(table, fields(b + 8, 16, 4, i)));
    case GGUF_MXFP4: return scaled(mxfp4_step(b[0]), look_up(table, fields(b + 1, 16, 4, i)));
    case GGUF_NVFP4: return scaled(nvfp4_step(b[i / 16]), look_up(table, fields(b + 4, 8, 4, i)));
    default: return codebook_octet(f, (GLOBAL const uint64_t *)table, read_choice(f.dtype, b, i / 8));
    }
}

static inline float octet_weight(weight_format f, octet o, uint32_t k) {
    return o.step * (float)((int32_t)byte_of(o.codes, k) - f.zero) - o.min;
}
