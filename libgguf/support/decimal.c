#include "libgguf/support/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Leaves the "%g" spelling in `out`, and returns its precision. */
static int search(double value, bool is_float, int least, gguf_decimal *out) {
    for (int digits = least;; digits++) {
        snprintf(out->text, sizeof out->text, "%.*g", digits, value);
        double back = is_float ? strtof(out->text, NULL) : strtod(out->text, NULL);
        if (back == value || isnan(value) || digits >= DBL_DECIMAL_DIG) return digits;
    }
}

int gguf_shortest_digits(double value, bool is_float, int least) {
    return search(value, is_float, least, &(gguf_decimal){ 0 });
}

/* "%g" drops trailing zeros, so the search starts at the precision that the type always keeps. */
static gguf_decimal spell(double value, bool is_float) {
    gguf_decimal decimal;
    search(value, is_float, is_float ? FLT_DIG : DBL_DIG, &decimal);
    if (isfinite(value) && !strpbrk(decimal.text, ".e"))
        memcpy(decimal.text + strlen(decimal.text), ".0", sizeof ".0");
    return decimal;
}

gguf_decimal gguf_spell_float(float value) { return spell(value, true); }
gguf_decimal gguf_spell_double(double value) { return spell(value, false); }
