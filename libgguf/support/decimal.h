/* The shortest decimal spelling that reads back as the same floating-point number. */
#ifndef LIBGGUF_SUPPORT_DECIMAL_H
#define LIBGGUF_SUPPORT_DECIMAL_H

#include <stdbool.h>

/* The fewest significant digits, from `least` on, that give `value` back as a float or as a double. */
int gguf_shortest_digits(double value, bool is_float, int least);

typedef struct {
    char text[32];
} gguf_decimal;

/* A whole number ends in ".0", so that Python does not read it as an integer. */
gguf_decimal gguf_spell_float(float value);
gguf_decimal gguf_spell_double(double value);

#endif
