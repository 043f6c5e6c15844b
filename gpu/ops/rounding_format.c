#include "gpu/ops/rounding_format.h"

/* The fields of quant_format that the search reads, but for those with fields of their own. */
#define INTEGERS(X)                                                                                          \
    X(dtype)                                                                                                 \
    X(block) X(group) X(level_low) X(level_high) X(zero) X(spacing) X(has_min) X(scale_low) X(scale_high)
#define FLOATS(X) X(unit) X(searched_shift)

#define DECLARE_INTEGER(name) "int " #name "; "
#define DECLARE_FLOAT(name) "float " #name "; "
#define DEFINE(name) define(out, #name, name)

/* clang-format off */
static const char TYPES[] =
    "typedef int quant_spacing;\n"
    "typedef IN_CONSTANT struct {\n"
    "    int head_count, tail_count;\n"
    "    uint8_t heads[QUANT_MAX_HALVES], tails[QUANT_MAX_HALVES];\n"
    "    uint16_t head_ends[QUANT_MAX_HALVES];\n"
    "    uint8_t tail_of[ENTRIES], above_lowest[16];\n"
    "} quant_codebook_tables;\n"
    "typedef IN_CONSTANT struct {\n"
    "    int width, digits, freedom;\n"
    "    int8_t levels[QUANT_MAX_DIGITS];\n"
    "} quant_codebook;\n"
    "struct format {\n"
    "    " INTEGERS(DECLARE_INTEGER) FLOATS(DECLARE_FLOAT) "\n"
    "    struct { float from, step; int count; } search;\n"
    "    struct { float from, to; } reach;\n"
    "    IN_CONSTANT const uint8_t *table;\n"
    "    const quant_codebook *codebook;\n"
    "};\n"
    "typedef IN_CONSTANT struct format quant_format;\n"
    "typedef IN_CONSTANT struct { struct format rounded, searched; } quant_feedback_formats;\n";
/* clang-format on */

static void define(gguf_buffer *out, const char *name, size_t value) {
    gguf_buffer_printf(out, "#define %s %zu\n", name, value);
}

static void put(gguf_buffer *out, const char *text) { gguf_buffer_printf(out, "%s", text); }
static void put_integer(gguf_buffer *out, int value) { gguf_buffer_printf(out, "%d, ", value); }
static void put_float(gguf_buffer *out, float value) { gguf_buffer_printf(out, "%af, ", (double)value); }

#define PUT_ARRAY(out, array, count)                                                                         \
    do {                                                                                                     \
        put(out, "{ ");                                                                                      \
        for (size_t i = 0; i < (count); i++) put_integer(out, (array)[i]);                                   \
        put(out, "}");                                                                                       \
    } while (0)

static void put_bytes(gguf_buffer *out, const uint8_t *bytes, size_t count, const char *after) {
    PUT_ARRAY(out, bytes, count);
    put(out, after);
}

static void put_constants(gguf_buffer *out, const quant_format *f) {
    DEFINE(GGUF_Q2_0), DEFINE(QUANT_MAX_BLOCK), DEFINE(QUANT_MAX_GROUP), DEFINE(QUANT_MAX_GROUPS);
    DEFINE(QUANT_EVEN), DEFINE(QUANT_IQ4), DEFINE(QUANT_FP4), DEFINE(QUANT_TERNARY), DEFINE(QUANT_SIGNS);
    DEFINE(QUANT_CODEBOOK), DEFINE(QUANT_OCTET), DEFINE(QUANT_MAX_DIGITS), DEFINE(QUANT_MAX_HALVES);
    DEFINE(QUANT_SIGNS_EVEN), DEFINE(QUANT_SHIFT_PER_OCTET);
    gguf_buffer_printf(out, "#define QUANT_F16_MAX %af\n#define QUANT_F16_TINIEST %af\n",
                       (double)QUANT_F16_MAX, (double)QUANT_F16_TINIEST);
    define(out, "ENTRIES", f->codebook ? f->codebook->count : 1);
    /* The problems of a codebook with shifts come in pairs. */
    define(out, "BATCH", f->codebook && f->codebook->levels[0] < 0 ? 2 : 1);
    define(out, "GROUP_ROWS", GPU_ROUNDED_ROWS);
    define(out, "SHARES", gpu_rounding_shares(f));
    define(out, "SEARCHED_GROUP", quant_as_searched(f).group);
    define(out, "BLOCK_WORDS", gpu_block_words(f));
}

static void put_codebook(gguf_buffer *out, const quant_codebook *book) {
    const quant_codebook_tables *t = book->tables;
    gguf_buffer_printf(out, "CONSTANT quant_codebook_tables book_tables = { %zu, %zu, ", t->head_count,
                       t->tail_count);
    put_bytes(out, t->heads, t->head_count, ", ");
    put_bytes(out, t->tails, t->tail_count, ", ");
    PUT_ARRAY(out, t->head_ends, t->head_count);
    put(out, ", ");
    put_bytes(out, t->tail_of, book->count, ", ");
    put_bytes(out, t->above_lowest, book->digits, " };\n");
    gguf_buffer_printf(out, "CONSTANT quant_codebook the_book = { %zu, %zu, %d, ", book->width, book->digits,
                       (int)book->freedom);
    PUT_ARRAY(out, book->levels, book->digits);
    put(out, " };\n");
}

#define PUT_INTEGER(name) put_integer(out, (int)f->name);
#define PUT_FLOAT(name) put_float(out, f->name);

static void put_format(gguf_buffer *out, const quant_format *f) {
    put(out, "{ ");
    INTEGERS(PUT_INTEGER)
    FLOATS(PUT_FLOAT)
    gguf_buffer_printf(out, "{ %af, %af, %d }, { %af, %af }, %s, %s },\n", (double)f->search.from,
                       (double)f->search.step, f->search.count, (double)f->reach.from, (double)f->reach.to,
                       f->table ? "level_table" : "0", f->codebook ? "&the_book" : "0");
}

void gpu_put_format_source(gguf_buffer *out, const quant_format *format) {
    quant_feedback_formats formats = quant_feedback_formats_of(format);
    put_constants(out, format);
    put(out, TYPES);
    if (format->codebook)
        put_codebook(out, format->codebook);
    else
        put(out, "CONSTANT quant_codebook_tables book_tables = { 0 };\n");
    if (format->table) {
        put(out, "CONSTANT uint8_t level_table[] = ");
        put_bytes(out, format->table, sizeof quant_iq4_table, ";\n");
    }
    put(out, "CONSTANT quant_feedback_formats formats = {\n");
    put_format(out, &formats.rounded);
    put_format(out, &formats.searched);
    put(out, "};\n");
}
