/* Decoding of weights, and products with them. A large batch meets bands of decoded rows, and tokens that are
 * being generated meet the stored blocks. */
#include "gpu/ops/bands.h"
#include "gpu/ops/table.h"
#include "quant/kernels/kernels.h"

GGUF_EMBED_TEXT(gpu_blocks_source, "gpu/ops/blocks.cl");
GGUF_EMBED_TEXT(gpu_weights_source, "gpu/ops/weights.cl");
#define DTYPE_ID(name, id, values, bytes) "#define GGUF_" #name " " #id "\n"
static const gpu_module module = { "weights",
                                   { GGUF_DTYPES(DTYPE_ID), gpu_blocks_source, gpu_weights_source } };

enum { DECODED_COLUMNS = 8 * GPU_THREADS, DOTTED_ROWS = 4, DOTTED_TOKENS = 8 };

typedef struct {
    uint32_t dtype, block_shift, block_bytes; /* A block has 2^block_shift values. */
    int32_t zero, lowest;                     /* The lowest level in a codebook. */
    float unit;
} weight_format;

static weight_format format_of(gguf_dtype dtype) {
    const gguf_dtype_info *info = gguf_dtype_info_of(dtype);
    const quant_format *f = quant_format_of(dtype);
    return (weight_format){ dtype,           (uint32_t)__builtin_ctz(info->block_values),   info->block_bytes,
                            f ? f->zero : 0, f && f->codebook ? f->codebook->levels[0] : 0, f ? f->unit : 0 };
}

static quant_memory *table_of(quant_device *d, gguf_dtype dtype) {
    static const uint8_t fp4_codes[16] = { 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0 };
    const quant_format *f = quant_format_of(dtype);
    switch (f ? f->spacing : QUANT_EVEN) {
    case QUANT_IQ4: return gpu_constant(d, quant_iq4_table, sizeof quant_iq4_table);
    case QUANT_FP4: return gpu_constant(d, fp4_codes, sizeof fp4_codes);
    case QUANT_CODEBOOK: return gpu_constant(d, f->codebook->entries, f->codebook->count * sizeof(uint64_t));
    default: return NULL;
    }
}

static void decode(quant_device *d, quant_buffer out, const quant_weights *w) {
    weight_format format = format_of(w->dtype);
    GPU_LAUNCH(d, &module, "decode_weights", gpu_groups(w->rows * gguf_div_up(w->columns, DECODED_COLUMNS)),
               gpu_rows(out), gpu_bytes(w->memory, w->offset), gpu_bytes(table_of(d, w->dtype), 0),
               gpu_struct(&format, sizeof format));
}

static void dot(quant_device *d, quant_buffer out, quant_buffer x, const quant_weights *w) {
    weight_format format = format_of(w->dtype);
    GPU_LAUNCH(d, &module, "dot_weights",
               gpu_groups(gguf_div_up(w->rows, DOTTED_ROWS) * gguf_div_up(x.rows, DOTTED_TOKENS)),
               gpu_rows(quant_buffer_columns(out, 0, w->rows)), gpu_rows(x), gpu_bytes(w->memory, w->offset),
               gpu_bytes(table_of(d, w->dtype), 0), gpu_struct(&format, sizeof format));
}

/* Room for a band of decoded rows. F32 weights are one band, where they lie. */
static quant_buffer open_band(quant_device *d, const quant_weights *w) {
    if (w->dtype != GGUF_F32) return gpu_temporary(d, gpu_band_rows(w->rows, w->columns), w->columns);
    return (quant_buffer){ w->memory, w->offset / sizeof(float), w->rows, w->columns, w->columns };
}

static quant_buffer fill_band(quant_device *d, quant_buffer band, const quant_weights *w, size_t first) {
    quant_weights rows = quant_weights_rows(*w, first, GGUF_MIN(band.rows, w->rows - first));
    band.rows = rows.rows;
    if (w->dtype != GGUF_F32) decode(d, band, &rows);
    return band;
}

static void close_band(quant_device *d, quant_buffer band, const quant_weights *w) {
    if (w->dtype != GGUF_F32) d->release(d, band.memory);
}

static void multiply_bands(quant_device *d, quant_buffer out, quant_buffer x, const quant_weights *w) {
    quant_buffer band = open_band(d, w);
    for (size_t first = 0; band.memory && first < w->rows; first += band.rows) {
        quant_buffer rows = fill_band(d, band, w, first);
        gpu_multiply(d, &(gpu_product){ .out = { quant_buffer_columns(out, first, rows.rows) },
                                        .a = { x },
                                        .b = { rows, .is_transposed = true },
                                        .factor = 1,
                                        .is_rough = gpu_precision(d) >= QUANT_CLOSE });
    }
    close_band(d, band, w);
}

static void multiply_backward(quant_device *d, quant_buffer d_x, quant_buffer d_out, const quant_weights *w,
                              bool add) {
    quant_buffer band = open_band(d, w);
    for (size_t first = 0; band.memory && first < w->rows; first += band.rows) {
        quant_buffer rows = fill_band(d, band, w, first);
        gpu_multiply(d, &(gpu_product){ .out = { d_x },
                                        .a = { quant_buffer_columns(d_out, first, rows.rows) },
                                        .b = { rows },
                                        .factor = 1,
                                        .adds = add || first,
                                        .is_rough = gpu_precision(d) >= QUANT_CLOSE });
    }
    close_band(d, band, w);
}

/* How many inputs share a scale when they are rounded to 8 bits, or 0 if they are not. */
static size_t input_block(const quant_device *d, const quant_projection *p) {
    const quant_format *format = quant_format_of(p->weights.dtype);
    return format && gpu_precision(d) != QUANT_EXACT ? quant_input_block(format) : 0;
}

/* For projections that take their inputs in one form. */
static void project(quant_device *d, const quant_projection *projections, size_t count, quant_buffer x,
                    size_t first_token, bool is_decode) {
    for (const quant_projection *p = projections; p < projections + count; p++)
        (is_decode ? dot : multiply_bands)(d, quant_buffer_rows(p->out, first_token, x.rows), x, &p->weights);
}

static void project_rounded(quant_device *d, const quant_projection *projections, size_t count,
                            quant_buffer x, bool is_decode) {
    quant_buffer rounded = gpu_temporary(d, gpu_band_rows(x.rows, x.columns), x.columns);
    for (size_t first = 0; rounded.memory && first < x.rows; first += rounded.rows) {
        rounded.rows = GGUF_MIN(rounded.rows, x.rows - first);
        GPU_LAUNCH(d, &module, "round_inputs", gpu_each_value(rounded), gpu_rows(rounded),
                   gpu_rows(quant_buffer_rows(x, first, rounded.rows)),
                   gpu_size(input_block(d, projections)));
        project(d, projections, count, rounded, first, is_decode);
    }
    d->release(d, rounded.memory);
}

static void multiply(quant_device *d, const quant_projection *projections, size_t count, quant_buffer x,
                     bool is_decode) {
    for (size_t first = 0, end; x.rows && first < count; first = end) {
        size_t block = input_block(d, &projections[first]);
        for (end = first + 1; end < count && input_block(d, &projections[end]) == block;) end++;
        if (block)
            project_rounded(d, projections + first, end - first, x, is_decode);
        else
            project(d, projections + first, end - first, x, 0, is_decode);
    }
}

void gpu_add_weights(quant_device *table) {
    table->decode = decode;
    table->multiply = multiply;
    table->multiply_backward = multiply_backward;
}
