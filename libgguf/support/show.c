#include "libgguf/support/show.h"

#include <unistd.h>

#include "libgguf/support/memory.h"

bool show_is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x061C || code == 0x200E ||
           code == 0x200F || (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

gguf_str show_next(gguf_str *text, char escape[4]) {
    static const char digits[] = "0123456789abcdef";
    gguf_str shown = { text->data, 0 };
    uint32_t code;
    for (size_t length;
         text->size && (length = gguf_utf8_decode(text->data, text->size, &code)) && !show_is_control(code);
         shown.size += length)
        *text = (gguf_str){ text->data + length, text->size - length };
    if (shown.size || !text->size) return shown;
    unsigned char byte = (unsigned char)*text->data;
    *text = (gguf_str){ text->data + 1, text->size - 1 };
    const char *letter = byte == '\n' ? "n" : byte == '\t' ? "t" : byte == '\r' ? "r" : "x";
    memcpy(escape, (char[]){ '\\', *letter, digits[byte >> 4], digits[byte & 15] }, 4);
    return (gguf_str){ escape, *letter == 'x' ? 4 : 2 };
}

void show_escaped(FILE *stream, gguf_str text) {
    for (char escape[4]; text.size;) {
        gguf_str shown = show_next(&text, escape);
        fwrite(shown.data, 1, shown.size, stream);
    }
}

void show_name(FILE *stream, const char *name) { show_escaped(stream, gguf_str_of(name)); }

void show_data(FILE *stream, gguf_str text) {
    if (!text.size) return;
    if (!isatty(fileno(stream))) {
        fwrite(text.data, 1, text.size, stream);
        return;
    }
    size_t start = 0;
    for (size_t at = 0; at < text.size; at++) {
        bool begins_crlf = text.data[at] == '\r' && at + 1 < text.size && text.data[at + 1] == '\n';
        if (text.data[at] != '\n' && text.data[at] != '\t' && !begins_crlf) continue;
        show_escaped(stream, (gguf_str){ text.data + start, at - start });
        fputc(text.data[at], stream);
        start = at + 1;
    }
    show_escaped(stream, (gguf_str){ text.data + start, text.size - start });
}

static void put_backticks(FILE *stream, size_t count) {
    while (count--) fputc('`', stream);
}

/* A code span ends only at a run of backticks as long as its first, and loses one space at each end. */
void show_markdown(FILE *stream, gguf_str name, bool in_table) {
    size_t longest = 0, start = 0;
    for (size_t at = 0, run = 0; at < name.size; at++) {
        run = name.data[at] == '`' ? run + 1 : 0;
        longest = GGUF_MAX(longest, run);
    }
    const char *padding = longest || !name.size || name.data[0] == ' ' ? " " : "";
    put_backticks(stream, longest + 1);
    fputs(padding, stream);
    for (size_t at = 0; in_table && at < name.size; at++) {
        if (name.data[at] != '|') continue;
        show_escaped(stream, (gguf_str){ name.data + start, at - start });
        /* Renderers disagree on whether \\| ends the cell. */
        fputs(at && name.data[at - 1] == '\\' ? "\\x7c" : "\\|", stream);
        start = at + 1;
    }
    show_escaped(stream, (gguf_str){ name.data + start, name.size - start });
    fputs(padding, stream);
    put_backticks(stream, longest + 1);
}

const char *show_in_command(const char *name, const char *placeholder) {
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-/";
    return *name && *name != '-' && !name[strspn(name, plain)] ? name : placeholder;
}

static show_amount scaled(double value, const char *const units[5]) {
    show_amount amount;
    int step = 0;
    for (; step < 4 && value >= 999.95; step++) value /= 1000;
    snprintf(amount.text, sizeof amount.text, "%.*f%s",
             !step           ? 0
             : value < 9.995 ? 2
                             : 1,
             value, units[step]);
    return amount;
}

show_amount show_bytes(uint64_t bytes) {
    return scaled((double)bytes, (const char *const[]){ " B", " kB", " MB", " GB", " TB" });
}

show_amount show_count(uint64_t count) {
    return scaled((double)count, (const char *const[]){ "", " k", " M", " G", " T" });
}

show_amount show_duration(double seconds) {
    show_amount amount;
    unsigned whole = (unsigned)GGUF_MIN(seconds + 0.5, 1e8);
    if (seconds < 59.5)
        snprintf(amount.text, sizeof amount.text, "%.*f s", seconds < 9.95, seconds);
    else if (whole < 3600)
        snprintf(amount.text, sizeof amount.text, "%u min %02u s", whole / 60, whole % 60);
    else
        snprintf(amount.text, sizeof amount.text, "%u h %02u min", whole / 3600, whole / 60 % 60);
    return amount;
}
