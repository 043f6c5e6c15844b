/* Kernels over the rows of a cache, which is F32, F16 or Q8_0. Needs arrays_tmpl.h. */

enum {
    Q8_VALUES = 32,
    Q8_BYTES = 2 + Q8_VALUES,
    ROWS_AHEAD = 16, /* A page's rows are too few for the CPU to start fetching ahead by itself. */
};

ALWAYS_INLINE vfloat row_part(gguf_dtype dtype, const uint8_t *row, size_t index) {
    if (dtype != GGUF_Q8_0) return v_load_as(dtype, row, index);
    const uint8_t *block = row + index / Q8_VALUES * Q8_BYTES;
    vfloat halves = v_load_f16(block); /* The first is the scale. */
    float scale;
    memcpy(&scale, &halves, sizeof scale);
    return v_load_i8(block + 2 + index % Q8_VALUES) * v_set(scale);
}

ALWAYS_INLINE size_t row_offset(gguf_dtype dtype, size_t index) {
    return dtype == GGUF_Q8_0 ? index / Q8_VALUES * Q8_BYTES : index * (dtype == GGUF_F32 ? 4 : 2);
}

ALWAYS_INLINE void fetch_ahead(gguf_dtype dtype, const uint8_t *row, size_t stride, size_t size) {
    for (size_t i = 0; i < row_offset(dtype, size); i += 64) quant_prefetch(row, ROWS_AHEAD * stride + i);
}

ALWAYS_INLINE void dot_each_row(gguf_dtype dtype, quant_rowset rows, const float *x, float *out) {
    const uint8_t *row = rows.data;
    for (size_t r = 0; r < rows.count; r++, row += rows.stride) {
        vfloat sums[2] = { v_set(0), v_set(0) };
        size_t i = 0;
        for (; i + Q8_VALUES <= rows.size; i += Q8_VALUES) {
            const uint8_t *block = row + row_offset(dtype, i);
            fetch_ahead(dtype, block, rows.stride, Q8_VALUES);
#pragma GCC unroll 32
            for (size_t k = 0; k < Q8_VALUES / LANES; k++)
                sums[k % 2] =
                    v_muladd(row_part(dtype, block, k * LANES), v_load(x + i + k * LANES), sums[k % 2]);
        }
        out[r] = v_sum(sums[0] + sums[1]);
        if (dtype != GGUF_Q8_0 && i < rows.size)
            out[r] += dot(dtype, row + row_offset(dtype, i), x + i, rows.size - i);
    }
}

/* The sums of so many vectors of columns stay in registers, from the first row to the last. */
ALWAYS_INLINE size_t add_columns(gguf_dtype dtype, size_t vectors, quant_rowset rows, size_t column,
                                 const float *x, float *out) {
    for (; column + vectors * LANES <= rows.size; column += vectors * LANES) {
        vfloat sums[8];
        size_t inside = dtype == GGUF_Q8_0 && vectors * LANES < Q8_VALUES ? column % Q8_VALUES : 0;
        const uint8_t *row = (const uint8_t *)rows.data + row_offset(dtype, column);
#pragma GCC unroll 8
        for (size_t k = 0; k < vectors; k++) sums[k] = v_load(out + column + k * LANES);
        for (size_t r = 0; r < rows.count; r++, row += rows.stride) {
            fetch_ahead(dtype, row, rows.stride, vectors * LANES);
#pragma GCC unroll 8
            for (size_t k = 0; k < vectors; k++)
                sums[k] = v_muladd(row_part(dtype, row, inside + k * LANES), v_set(x[r]), sums[k]);
        }
#pragma GCC unroll 8
        for (size_t k = 0; k < vectors; k++) v_store(out + column + k * LANES, sums[k]);
    }
    return column;
}

ALWAYS_INLINE void add_each_row(gguf_dtype dtype, quant_rowset rows, const float *x, float *out) {
    size_t column = add_columns(dtype, 8, rows, 0, x, out);
    column = add_columns(dtype, 4, rows, column, x, out);
    column = add_columns(dtype, 1, rows, column, x, out);
    if (dtype == GGUF_Q8_0 || column == rows.size) return;
    size_t left = rows.size - column;
    vfloat sum = v_load_some(out + column, left, 0);
    for (size_t r = 0; r < rows.count; r++)
        sum +=
            v_load_some_as(dtype, (const uint8_t *)rows.data + r * rows.stride, column, left) * v_set(x[r]);
    v_store_some(out + column, left, sum);
}

ALWAYS_INLINE void widen_each_row(gguf_dtype dtype, quant_rowset rows, float *out) {
    const uint8_t *row = rows.data;
    for (size_t r = 0; r < rows.count; r++, row += rows.stride, out += rows.size) {
        if (dtype != GGUF_Q8_0)
            widen(dtype, row, out, rows.size);
        else
            for (size_t i = 0; i < rows.size; i += LANES) v_store(out + i, row_part(dtype, row, i));
    }
}

#define WITH_ROW_TYPE(kernel, rows, ...)                                                                     \
    ((rows)->dtype == GGUF_F32   ? kernel(GGUF_F32, *(rows), __VA_ARGS__)                                    \
     : (rows)->dtype == GGUF_F16 ? kernel(GGUF_F16, *(rows), __VA_ARGS__)                                    \
                                 : kernel(GGUF_Q8_0, *(rows), __VA_ARGS__))

static void dot_rows(const quant_rowset *rows, const float *x, float *out) {
    WITH_ROW_TYPE(dot_each_row, rows, x, out);
}

static void add_rows(const quant_rowset *rows, const float *x, float *out) {
    WITH_ROW_TYPE(add_each_row, rows, x, out);
}

static void widen_rows(const quant_rowset *rows, float *out) { WITH_ROW_TYPE(widen_each_row, rows, out); }
