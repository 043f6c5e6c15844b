/* libgguf: reads and writes GGUF files, and decodes their tensors. For C99 and C++.
 * Build with `pkg-config --cflags --libs libgguf`. Later versions only add to this header.
 *
 * Errors     A call that takes `error` returns false or NULL if it fails. It then stores a new error in
 *            *error, unless `error` is NULL or *error holds an earlier one: start from NULL. The library
 *            never prints, exits or handles signals.
 * Ownership  You release errors, files and writers. Any const pointer that you get is borrowed, and lasts
 *            as long as the error or the file that it came from. What you pass in is copied.
 * Threads    Threads may share a file. A writer belongs to one thread at a time. */
#ifndef GGUFKIT_H
#define GGUFKIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is running: "MAJOR.MINOR.PATCH". */
const char *ggufkit_version(void);

/* Errors */

typedef struct ggufkit_error ggufkit_error;

/* Later versions may add to these. */
typedef uint32_t ggufkit_status;
enum {
    GGUFKIT_OK = 0,
    GGUFKIT_ERROR_IO = 1,          /* The system refused. */
    GGUFKIT_ERROR_FORMAT = 2,      /* A file is damaged, or is not GGUF. */
    GGUFKIT_ERROR_UNSUPPORTED = 3, /* It is valid, but this version or llama.cpp cannot use it. */
    GGUFKIT_ERROR_ARGUMENT = 4,    /* The call makes no sense. */
    GGUFKIT_ERROR_MEMORY = 5
};

/* All three accept NULL, which is no error. The message is for people, and its words may change. It quotes
 * names from the file as they are, so escape it before it reaches a terminal. */
ggufkit_status ggufkit_error_status(const ggufkit_error *error);
const char *ggufkit_error_message(const ggufkit_error *error);
void ggufkit_error_free(ggufkit_error *error);

/* Tensor types */

/* The id that a file holds, which is also ggml's. ggufkit_type_named() gives the others. */
typedef uint32_t ggufkit_type;
enum { GGUFKIT_TYPE_F32 = 0, GGUFKIT_TYPE_F16 = 1, GGUFKIT_TYPE_BF16 = 30 };

/* Such as "Q4_K". NULL for a type that this version does not know. */
const char *ggufkit_type_name(ggufkit_type type);
/* Matches in any case. */
bool ggufkit_type_named(const char *name, ggufkit_type *type);
/* Values are stored in blocks, and a row is a whole number of them. 0 for a type that is not known. */
size_t ggufkit_type_block_values(ggufkit_type type);
size_t ggufkit_type_block_bytes(ggufkit_type type);

/* Turns `size` bytes of whole blocks, at any alignment, into exactly `count` floats. Takes every type. */
bool ggufkit_decode(ggufkit_type type, const void *blocks, size_t size, float *out, size_t count,
                    ggufkit_error **error);

/* Reading */

typedef struct ggufkit_file ggufkit_file;

/* Reads and validates the header. For a split model, `path` is the first file, and all are opened. */
ggufkit_file *ggufkit_open(const char *path, ggufkit_error **error);
void ggufkit_close(ggufkit_file *file); /* Accepts NULL. */

/* The value of a key: one item, or an array of items of one kind. */
typedef struct ggufkit_value ggufkit_value;

/* In the file's order. NULL past the last, or if no key has that name. */
size_t ggufkit_key_count(const ggufkit_file *file);
const char *ggufkit_key_name(const ggufkit_file *file, size_t index);
const ggufkit_value *ggufkit_key_value(const ggufkit_file *file, size_t index);
const ggufkit_value *ggufkit_key_named(const ggufkit_file *file, const char *name);

/* The id that a file holds. In memory a number is its C type, and a bool is one byte. */
typedef uint32_t ggufkit_kind;
enum {
    GGUFKIT_KIND_U8 = 0,
    GGUFKIT_KIND_I8 = 1,
    GGUFKIT_KIND_U16 = 2,
    GGUFKIT_KIND_I16 = 3,
    GGUFKIT_KIND_U32 = 4,
    GGUFKIT_KIND_I32 = 5,
    GGUFKIT_KIND_F32 = 6,
    GGUFKIT_KIND_BOOL = 7,
    GGUFKIT_KIND_STRING = 8,
    GGUFKIT_KIND_ARRAY = 9, /* Only for the items of an array of arrays. */
    GGUFKIT_KIND_U64 = 10,
    GGUFKIT_KIND_I64 = 11,
    GGUFKIT_KIND_F64 = 12
};

ggufkit_kind ggufkit_value_kind(const ggufkit_value *value); /* The kind of its items. */
bool ggufkit_value_is_array(const ggufkit_value *value);
size_t ggufkit_value_count(const ggufkit_value *value); /* 1 unless it is an array; 0 for NULL. */

/* Item `index`, which is 0 unless the value is an array. These return false or NULL, and store nothing, if
 * `value` is NULL, or the item is absent, of another kind or out of range. Any integer reads as an int or as
 * a real. A string ends with a NUL, and may hold more of them: `size`, if not NULL, gets its length. */
bool ggufkit_value_bool(const ggufkit_value *value, size_t index, bool *out);
bool ggufkit_value_int(const ggufkit_value *value, size_t index, int64_t *out);
bool ggufkit_value_real(const ggufkit_value *value, size_t index, double *out);
const char *ggufkit_value_string(const ggufkit_value *value, size_t index, size_t *size);
const ggufkit_value *ggufkit_value_nested(const ggufkit_value *value, size_t index);
/* All the items, as a C array. NULL unless they are numbers or bools of just that kind. */
const void *ggufkit_value_items(const ggufkit_value *value, ggufkit_kind kind);

typedef struct ggufkit_tensor ggufkit_tensor;

/* In the file's order. NULL past the last, or if no tensor has that name. */
size_t ggufkit_tensor_count(const ggufkit_file *file);
const ggufkit_tensor *ggufkit_tensor_at(const ggufkit_file *file, size_t index);
const ggufkit_tensor *ggufkit_tensor_named(const ggufkit_file *file, const char *name);

const char *ggufkit_tensor_name(const ggufkit_tensor *tensor);
ggufkit_type ggufkit_tensor_type(const ggufkit_tensor *tensor);
size_t ggufkit_tensor_rank(const ggufkit_tensor *tensor);
/* Axis 0 is the length of a row, so the order is the reverse of NumPy's. 1 from the rank on. */
uint64_t ggufkit_tensor_shape(const ggufkit_tensor *tensor, size_t axis);
uint64_t ggufkit_tensor_rows(const ggufkit_tensor *tensor); /* The product of the other axes. */
uint64_t ggufkit_tensor_row_bytes(const ggufkit_tensor *tensor);

/* Copies rows of one of the file's tensors, as they are stored, to `out`, which has room for `size` bytes. */
bool ggufkit_read_rows(const ggufkit_file *file, const ggufkit_tensor *tensor, uint64_t first_row,
                       uint64_t rows, void *out, size_t size, ggufkit_error **error);

/* Writing
 *
 * Set the keys and add the tensors; then append the rows; then commit. Once a call has failed, all later ones
 * fail in the same way, so it is enough to check the commit. What llama.cpp could not read is refused. */

typedef struct ggufkit_writer ggufkit_writer;

enum { GGUFKIT_WRITE_REPLACE = 1 }; /* The commit may replace a file, even one that is open for reading. */

/* `flags` is 0, or a sum of GGUFKIT_WRITE_ values. Nothing has the name `path` until the commit. */
ggufkit_writer *ggufkit_writer_open(const char *path, uint32_t flags, ggufkit_error **error);
/* Without a commit, nothing is left. Accepts NULL. */
void ggufkit_writer_close(ggufkit_writer *writer);

/* A key that is set again keeps its place. The output is one file, so split.* keys are left out.
 * The first two take numbers and bools. `sizes` may be NULL if the strings end at their first NUL. */
bool ggufkit_writer_set_item(ggufkit_writer *writer, const char *key, ggufkit_kind kind, const void *item,
                             ggufkit_error **error);
bool ggufkit_writer_set_items(ggufkit_writer *writer, const char *key, ggufkit_kind kind, const void *items,
                              size_t count, ggufkit_error **error);
bool ggufkit_writer_set_string(ggufkit_writer *writer, const char *key, const char *string,
                               ggufkit_error **error);
bool ggufkit_writer_set_strings(ggufkit_writer *writer, const char *key, const char *const *strings,
                                const size_t *sizes, size_t count, ggufkit_error **error);
bool ggufkit_writer_set_value(ggufkit_writer *writer, const char *key, const ggufkit_value *value,
                              ggufkit_error **error);

/* `shape` has `rank` sizes, the length of a row first. */
bool ggufkit_writer_add_tensor(ggufkit_writer *writer, const char *name, ggufkit_type type,
                               const uint64_t *shape, size_t rank, ggufkit_error **error);
/* Appends `size` bytes of whole rows to a tensor. Tensors may take turns, in any order. */
bool ggufkit_writer_append(ggufkit_writer *writer, const char *tensor, const void *rows, size_t size,
                           ggufkit_error **error);
/* Flushes the file to disk and gives it its name, if every tensor is complete. Close the writer next. */
bool ggufkit_writer_commit(ggufkit_writer *writer, ggufkit_error **error);

#ifdef __cplusplus
}
#endif

#endif
