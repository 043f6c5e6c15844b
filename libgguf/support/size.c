#include "libgguf/support/size.h"

#include <math.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

bool gguf_parse_size(const char *text, bool may_be_zero, uint64_t *bytes) {
    static const struct {
        const char *suffixes[3];
        double factor;
    } units[] = {
        { { "", "b" }, 1 },     { { "k", "kb" }, 1e3 },  { { "m", "mb" }, 1e6 },
        { { "g", "gb" }, 1e9 }, { { "t", "tb" }, 1e12 }, { { "kib" }, 0x1p10 },
        { { "mib" }, 0x1p20 },  { { "gib" }, 0x1p30 },   { { "tib" }, 0x1p40 },
    };
    char *end;
    double number = strtod(text, &end), factor = 0;
    for (size_t i = 0; i < GGUF_COUNT_OF(units); i++)
        if (gguf_is_word_among(end, units[i].suffixes)) factor = units[i].factor;
    double least = may_be_zero && number == 0 && factor > 0 ? 0 : 1;
    number = round(number * factor);
    if (end == text || !(number >= least && number < 0x1p62)) return false;
    *bytes = (uint64_t)number;
    return true;
}
