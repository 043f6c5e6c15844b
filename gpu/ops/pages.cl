/* Between rows of floats and pages. A thread takes a value. */

#define PAGE 64 /* QUANT_PAGE */
#define Q8_0_BLOCK 32
#define Q8_0_BYTES 34

enum { PAGE_F32 = 0, PAGE_F16 = 1 }; /* As in gguf_dtype. The third type is Q8_0. */

static inline float load_value(GLOBAL const uint8_t *page, uint64_t dtype, uint64_t index) {
    if (dtype == PAGE_F32) return ((GLOBAL const float *)page)[index];
    if (dtype == PAGE_F16) return from_f16(((GLOBAL const uint16_t *)page)[index]);
    GLOBAL const uint8_t *block = page + index / Q8_0_BLOCK * Q8_0_BYTES;
    return from_f16(*(GLOBAL const uint16_t *)block) * (float)(int8_t)block[2 + index % Q8_0_BLOCK];
}

/* Value `i` of a block. The step is NaN if any of them is not finite. */
static inline void store_q8_0(GLOBAL uint8_t *block, GLOBAL const float *values, uint64_t i) {
    float peak = 0, poison = 0;
    for (uint32_t j = 0; j < Q8_0_BLOCK; j++) {
        peak = fmaxf(peak, fabsf(values[j]));
        poison += values[j] * 0;
    }
    float scale = peak / 127 + poison;
    block[2 + i] = (uint8_t)(int32_t)rintf(fminf(fmaxf(values[i] * (1 / scale), -127.0f), 127.0f));
    if (i == 0) *(GLOBAL uint16_t *)block = to_f16(scale);
}

static inline void store_value(GLOBAL uint8_t *page, uint64_t dtype, uint64_t index,
                               GLOBAL const float *value) {
    if (dtype == PAGE_F32)
        ((GLOBAL float *)page)[index] = *value;
    else if (dtype == PAGE_F16)
        ((GLOBAL uint16_t *)page)[index] = to_f16(*value);
    else
        store_q8_0(page + index / Q8_0_BLOCK * Q8_0_BYTES, value - index % Q8_0_BLOCK, index % Q8_0_BLOCK);
}

#define FOUR_PAGES(x) BYTES(x##0), BYTES(x##1), BYTES(x##2), BYTES(x##3)
#define ONE_OF(x, n) ((n) == 0 ? START(x##0) : (n) == 1 ? START(x##1) : (n) == 2 ? START(x##2) : START(x##3))

/* The first row of `x` is position `skipped` of the first page. */
KERNEL move_page_rows(ROWS(x), uint64_t skipped, uint64_t head_size, uint64_t dtype, uint64_t stores,
                      FOUR_PAGES(a), FOUR_PAGES(b), FOUR_PAGES(c), FOUR_PAGES(d)) {
    EACH_VALUE(x.rows, x.columns);
    const uint64_t n = (skipped + t) / PAGE;
    const uint64_t index = (i / head_size * PAGE + (skipped + t) % PAGE) * head_size + i % head_size;
    GLOBAL uint8_t *page = n < 4    ? ONE_OF(a, n)
                           : n < 8  ? ONE_OF(b, n - 4)
                           : n < 12 ? ONE_OF(c, n - 8)
                                    : ONE_OF(d, n - 12);
    if (stores)
        store_value(page, dtype, index, ROW(x, t) + i);
    else
        ROW(x, t)[i] = load_value(page, dtype, index);
}
