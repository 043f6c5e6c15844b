/* Writes a GGUF from a plan. Since the plan fixes every offset, rows may arrive in any order. */
#ifndef LIBGGUF_WRITER_H
#define LIBGGUF_WRITER_H

#include "libgguf/plan.h"
#include "libgguf/source.h"

typedef struct {
    uint64_t bytes; /* The exact size of all the files that are written. */
    uint64_t tensor_bytes, values;
    size_t files;
} gguf_plan_size;

/* Fails where gguf_writer_open() would refuse the plan. */
bool gguf_plan_measure(const gguf_plan *plan, gguf_plan_size *size, gguf_error *err);

typedef struct gguf_writer gguf_writer;

/* Reserves the disk space. The plan's tensors and `env` must outlive the writer. If the plan needs a split,
 * X.gguf stands for X-00001-of-0000N.gguf and so on. A shard's part takes `path` as it is. */
gguf_writer *gguf_writer_open(const gguf_plan *plan, const char *path, const gguf_env *env, gguf_error *err);
/* The first file's name. */
const char *gguf_writer_path(const gguf_writer *writer);
/* Stores rows of the plan's tensor number `tensor`, in its planned type. Each row once. Thread-safe. */
bool gguf_writer_put(gguf_writer *writer, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                     gguf_error *err);
/* Opens the bytes written so far through the ordinary reader, to check them before they get a name. */
gguf_source *gguf_writer_read_back(const gguf_writer *writer, gguf_error *err);
/* Gives the files their names, if every row has arrived. */
bool gguf_writer_commit(gguf_writer *writer, gguf_error *err);
/* Without a commit, nothing is left. Accepts NULL. */
void gguf_writer_close(gguf_writer *writer);

#endif
