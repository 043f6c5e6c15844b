/* A model on one screen. It shows whatever is there, so partial and faulty files have a summary too. */
#ifndef INSPECT_SHOW_SUMMARY_H
#define INSPECT_SHOW_SUMMARY_H

#include "libgguf/source.h"
#include "libgguf/support/json_writer.h"

bool inspect_print_summary(FILE *stream, const gguf_source *source, gguf_error *err);
/* The members "parameters", "bytes" and "bpw". */
void inspect_json_totals(json_writer *json, const gguf_source *source);

#endif
