/* Copies a GGUF file through the installed header, as C or as C++: copy IN OUT.
 * With BESIDE_GGML, ggml's reader then opens the copy, and its count of tensors is printed. */
#include <ggufkit.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef BESIDE_GGML
#include <gguf.h>
#endif

static void add_tensor(ggufkit_writer *writer, const ggufkit_tensor *tensor, ggufkit_error **error) {
    uint64_t shape[4];
    for (size_t axis = 0; axis < 4; axis++) shape[axis] = ggufkit_tensor_shape(tensor, axis);
    ggufkit_writer_add_tensor(writer, ggufkit_tensor_name(tensor), ggufkit_tensor_type(tensor), shape,
                              ggufkit_tensor_rank(tensor), error);
}

static void copy(const ggufkit_file *file, ggufkit_writer *writer, ggufkit_error **error) {
    for (size_t i = 0; i < ggufkit_key_count(file); i++)
        ggufkit_writer_set_value(writer, ggufkit_key_name(file, i), ggufkit_key_value(file, i), error);
    for (size_t i = 0; i < ggufkit_tensor_count(file); i++)
        add_tensor(writer, ggufkit_tensor_at(file, i), error);
    for (size_t i = ggufkit_tensor_count(file); i-- > 0;) {
        const ggufkit_tensor *tensor = ggufkit_tensor_at(file, i);
        char row[4096];
        for (uint64_t r = 0; r < ggufkit_tensor_rows(tensor); r++)
            if (ggufkit_read_rows(file, tensor, r, 1, row, sizeof row, error))
                ggufkit_writer_append(writer, ggufkit_tensor_name(tensor), row,
                                      ggufkit_tensor_row_bytes(tensor), error);
    }
    ggufkit_writer_commit(writer, error);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    ggufkit_error *error = NULL;
    ggufkit_file *file = ggufkit_open(argv[1], &error);
    ggufkit_writer *writer = file ? ggufkit_writer_open(argv[2], 0, &error) : NULL;
    if (writer) copy(file, writer, &error);
    ggufkit_writer_close(writer);
    ggufkit_close(file);
    if (error) {
        fprintf(stderr, "%s\n", ggufkit_error_message(error));
        return 2;
    }
#ifdef BESIDE_GGML
    struct gguf_init_params only_header = { true, NULL };
    struct gguf_context *theirs = gguf_init_from_file(argv[2], only_header);
    if (!theirs) return 1;
    printf("%d\n", (int)gguf_get_n_tensors(theirs));
    gguf_free(theirs);
#endif
    return 0;
}
