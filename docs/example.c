/* Prints the name, the type and the first weight of each tensor.
 * cc example.c $(pkg-config --cflags --libs libgguf) -o example && ./example model.gguf */
#include <ggufkit.h>
#include <stdio.h>
#include <stdlib.h>

static bool print_tensor(const ggufkit_file *file, const ggufkit_tensor *tensor, ggufkit_error **error) {
    size_t bytes = ggufkit_tensor_row_bytes(tensor), count = ggufkit_tensor_shape(tensor, 0);
    ggufkit_type type = ggufkit_tensor_type(tensor);
    void *row = malloc(bytes);
    float *values = (float *)calloc(count + 1, sizeof *values);
    bool ok = row && values && ggufkit_read_rows(file, tensor, 0, 1, row, bytes, error) &&
              ggufkit_decode(type, row, bytes, values, count, error);
    if (ok) printf("%s %s %.9g\n", ggufkit_tensor_name(tensor), ggufkit_type_name(type), values[0]);
    free(row);
    free(values);
    return ok;
}

int main(int argc, char **argv) {
    ggufkit_error *error = NULL;
    ggufkit_file *file = ggufkit_open(argc > 1 ? argv[1] : "model.gguf", &error);
    bool ok = file != NULL;
    for (size_t i = 0; ok && i < ggufkit_tensor_count(file); i++)
        ok = print_tensor(file, ggufkit_tensor_at(file, i), &error);
    if (!ok) fprintf(stderr, "%s\n", error ? ggufkit_error_message(error) : "out of memory");
    ggufkit_error_free(error);
    ggufkit_close(file);
    return !ok;
}
