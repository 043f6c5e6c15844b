/* An importance matrix: for each weight matrix, the sum over tokens of the square of each of its inputs. */
#ifndef IMATRIX_IMATRIX_H
#define IMATRIX_IMATRIX_H

#include "libgguf/writer.h"
#include "run/model/chunks.h"

typedef struct {
    const char *name; /* The weight matrix's. */
    size_t columns;
    size_t experts; /* 1 for a dense matrix, and for anything from a .dat file, which does not say. */
    double *sums;   /* `columns` for each expert. */
    double *counts; /* The tokens that each expert saw. */
} imatrix_entry;

/* Start from { 0 }. */
typedef struct {
    imatrix_entry *entries;
    size_t count, capacity;
    gguf_strmap index;
    gguf_str *datasets;
    size_t dataset_count, dataset_capacity;
    uint64_t chunk_count;
    uint32_t chunk_size;
    gguf_job_part part; /* Set if a shard is to write it as a part: see parts.h. */
    gguf_arena memory;
} imatrix;

void imatrix_free(imatrix *m);
/* NULL if there is none. Entries move when one is added; their sums and counts do not. */
imatrix_entry *imatrix_find(const imatrix *m, const char *name);
/* Finds the entry, or adds it with zeros. Fails if it has another size. */
imatrix_entry *imatrix_require(imatrix *m, const char *name, size_t columns, size_t experts, gguf_error *err);
/* Adds sums and counts from a file, times `weight`. They must be finite and not negative. */
bool imatrix_accumulate(imatrix *m, const char *name, size_t columns, size_t experts, const double *sums,
                        const double *counts, double weight, gguf_error *err);
bool imatrix_add_dataset(imatrix *m, gguf_str name, gguf_error *err);
/* One of the columns * experts mean squares. An expert that saw no token gets ones. */
float imatrix_mean(const imatrix_entry *entry, size_t index);

/* Adds a file in either of llama.cpp's formats, told apart by content. A .dat file does not record its chunk
 * size: it counts as m->chunk_size, or as 512 if that is 0. A part stands for its whole set. */
bool imatrix_read(imatrix *m, const char *path, gguf_env *env, gguf_error *err);
/* The GGUF files are added first, so that their chunk size serves the others. A set counts once, however
 * many of its parts are named. */
bool imatrix_read_all(imatrix *m, const char *const *paths, size_t count, gguf_env *env, gguf_error *err);

/* A file of either format as a source, with the keys and tensors of its GGUF form. */
gguf_source *imatrix_open(const char *path, gguf_env *env, gguf_error *err);

typedef enum { IMATRIX_GGUF, IMATRIX_DAT } imatrix_format;

bool imatrix_write(const imatrix *m, imatrix_format format, const char *path, const gguf_env *env,
                   gguf_error *err);

/* Names the files of a text, without their folders, which may be private. With none it is the built-in text.
 */
bool imatrix_name_datasets(imatrix *m, gguf_strings files, gguf_error *err);

/* Runs the model over the chunks, and adds the inputs of each matrix in its layers; with `head`, of
 * output.weight too. */
bool imatrix_collect(imatrix *m, const run_model *model, const run_chunks *chunks, bool head,
                     gguf_error *err);

#endif
