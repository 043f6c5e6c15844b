#include "inspect/show/components.h"

#include "libgguf/support/show.h"

void inspect_print_components(FILE *stream, const model_components *components) {
    if (components->count < 2) return;
    fprintf(stream, "\n%-14s%s\n", "--component", "parameters");
    for (size_t i = 0; i < components->count; i++)
        fprintf(stream, "%-14s%10s\n", components->items[i].name,
                show_count(components->items[i].parameters).text);
}

void inspect_json_components(json_writer *json, const model_components *components) {
    if (!components->count) return;
    json_begin_array(json, "components");
    for (size_t i = 0; i < components->count; i++) {
        json_begin_object(json, NULL);
        json_put_text(json, "name", components->items[i].name);
        json_put_uint(json, "parameters", components->items[i].parameters);
        json_end_object(json);
    }
    json_end_array(json);
}
