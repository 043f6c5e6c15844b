/* What can be converted, from the tables that the converter itself goes by. */
#ifndef CONVERT_SUPPORTED_H
#define CONVERT_SUPPORTED_H

#include <stdio.h>

void supported_print(FILE *stream);
void supported_print_json(FILE *stream);

#endif
