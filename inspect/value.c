#include "inspect/value.h"

#include <inttypes.h>
#include <unistd.h>

#include "libgguf/support/decimal.h"
#include "libgguf/support/show.h"

enum { BRIEF_TEXT_BYTES = 60, BRIEF_ITEM_BYTES = 16, BRIEF_ITEMS = 4, WIDEST_COLUMN = 48 };

void inspect_write_brief(FILE *stream, gguf_str text, size_t limit) {
    size_t size = GGUF_MIN(text.size, limit);
    while (size && size < text.size && (text.data[size] & 0xC0) == 0x80) size--; /* Not inside a character. */
    show_escaped(stream, (gguf_str){ text.data, size });
    if (size < text.size) fputs("...", stream);
}

void inspect_write_padded(FILE *stream, gguf_str text, size_t width) {
    show_escaped(stream, text);
    fprintf(stream, "%*s", (int)(width - GGUF_MIN(text.size, width)), "");
}

size_t inspect_widen_column(size_t width, size_t name) {
    return name <= WIDEST_COLUMN ? GGUF_MAX(width, name) : width;
}

size_t inspect_name_column(const gguf_source *source) {
    size_t width = strlen("tensor");
    for (size_t i = 0; i < source->tensor_count; i++)
        width = inspect_widen_column(width, strlen(source->tensors[i].name));
    return width;
}

inspect_type_text inspect_type_of(const gguf_value *value) {
    inspect_type_text type;
    snprintf(type.text, sizeof type.text, value->is_array ? "%s[%zu]" : "%s", gguf_kind_name(value->kind),
             value->count);
    return type;
}

/* With the fewest digits that give it back in its own type, and whole numbers in full. */
static void print_real(FILE *stream, double real, gguf_kind kind) {
    int least = real > -1e9 && real < 1e9 && real == (int)real ? 10 : 1;
    fprintf(stream, "%.*g", gguf_shortest_digits(real, kind == GGUF_KIND_F32, least), real);
}

static void print_number(FILE *stream, const gguf_value *value, size_t index) {
    int64_t integer;
    double real;
    if (value->kind == GGUF_KIND_BOOL)
        fputs(((const uint8_t *)value->items)[index] ? "true" : "false", stream);
    else if (value->kind == GGUF_KIND_U64)
        fprintf(stream, "%" PRIu64, ((const uint64_t *)value->items)[index]);
    else if (gguf_value_int(value, index, &integer))
        fprintf(stream, "%" PRId64, integer);
    else if (gguf_value_real(value, index, &real))
        print_real(stream, real, value->kind);
}

void inspect_print_value(FILE *stream, const gguf_value *value) {
    if (value->is_array) {
        inspect_json_value(&(json_writer){ .stream = stream }, value);
    } else if (value->kind == GGUF_KIND_STRING) {
        show_data(stream, *(const gguf_str *)value->items);
        if (isatty(fileno(stream))) fputc('\n', stream);
    } else {
        print_number(stream, value, 0);
        fputc('\n', stream);
    }
}

void inspect_print_value_briefly(FILE *stream, const gguf_value *value) {
    if (value->is_array) fputc('[', stream);
    for (size_t i = 0; i < value->count && i < BRIEF_ITEMS; i++) {
        if (i) fputs(", ", stream);
        if (value->kind == GGUF_KIND_ARRAY)
            fputs(inspect_type_of((const gguf_value *)value->items + i).text, stream);
        else if (value->kind == GGUF_KIND_STRING)
            inspect_write_brief(stream, ((const gguf_str *)value->items)[i],
                                value->count > 1 ? BRIEF_ITEM_BYTES : BRIEF_TEXT_BYTES);
        else
            print_number(stream, value, i);
    }
    if (value->is_array) fputs(value->count > BRIEF_ITEMS ? ", ...]" : "]", stream);
}

void inspect_json_value(json_writer *json, const gguf_value *value) {
    if (value->is_array) json_begin_array(json, NULL);
    for (size_t i = 0; i < value->count; i++) {
        int64_t integer;
        double real;
        if (value->kind == GGUF_KIND_ARRAY)
            inspect_json_value(json, (const gguf_value *)value->items + i);
        else if (value->kind == GGUF_KIND_STRING)
            json_put_str(json, NULL, ((const gguf_str *)value->items)[i]);
        else if (value->kind == GGUF_KIND_BOOL)
            json_put_bool(json, NULL, ((const uint8_t *)value->items)[i] != 0);
        else if (value->kind == GGUF_KIND_U64)
            json_put_uint(json, NULL, ((const uint64_t *)value->items)[i]);
        else if (gguf_value_int(value, i, &integer))
            json_put_int(json, NULL, integer);
        else if (gguf_value_real(value, i, &real))
            json_put_real(json, NULL, real);
    }
    if (value->is_array) json_end_array(json);
}
