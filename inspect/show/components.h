/* The list of a checkpoint's components. */
#ifndef INSPECT_SHOW_COMPONENTS_H
#define INSPECT_SHOW_COMPONENTS_H

#include "convert/model.h"
#include "libgguf/support/json_writer.h"

/* Prints nothing for a text model alone. */
void inspect_print_components(FILE *stream, const model_components *components);
/* Adds nothing for a GGUF file. */
void inspect_json_components(json_writer *json, const model_components *components);

#endif
