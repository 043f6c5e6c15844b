/* What gguf-convert calls its output, and says about it. */
#ifndef CONVERT_CLI_GGUF_CONVERT_OUTPUT_H
#define CONVERT_CLI_GGUF_CONVERT_OUTPUT_H

#include "convert/export/export.h"
#include "libgguf/program/cli.h"
#include "libgguf/writer.h"

/* `given` is -o, or NULL. For a file it may be a folder, or hold the type's name as {ftype}. Release with
 * free(). */
char *output_file(const cli *app, const char *given, const gguf_plan *plan, bool is_adapter, gguf_error *err);
char *output_folder(const cli *app, const char *given, gguf_error *err);

void output_print_file(const cli *app, const gguf_plan *plan, const gguf_plan_size *size, const char *path);
void output_print_folder(const cli *app, const export_result *result, const char *path);

#endif
