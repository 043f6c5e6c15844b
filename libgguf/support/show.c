#include "libgguf/support/show.h"

#include "libgguf/support/memory.h"

void show_escaped(FILE *stream, gguf_str text) {
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t code = 0;
        length = gguf_utf8_decode(text.data + at, text.size - at, &code);
        bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
        if (code >= 0x20 && (code < 0x7F || code >= 0xA0) && !reorders) {
            fwrite(text.data + at, 1, length, stream);
            continue;
        }
        length = 1;
        if (code == '\n' || code == '\t' || code == '\r')
            fputs(code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r", stream);
        else
            fprintf(stream, "\\x%02x", (unsigned char)text.data[at]);
    }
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
