/* Writes a GGUF from a plan. Since the plan fixes every offset, rows may arrive in any order. */
#ifndef LIBGGUF_WRITER_H
#define LIBGGUF_WRITER_H

#include "libgguf/part.h"
#include "libgguf/source.h"

typedef struct {
    gguf_keys keys;       /* The writer replaces the split.* ones. */
    gguf_tensor *tensors; /* In file order, with the types to write. */
    size_t tensor_count;
    uint64_t split_max_size; /* If not 0, the most that a file may have, header included. */
    bool keep_parts;         /* Split where the tensors' part numbers change instead. */
    /* If not 0, the plan is an edit of a file of this GGUF version. The output has that version and the
     * split.* keys as given, and may hold what llama.cpp refuses. */
    uint32_t edited_version;
    /* If its shard has a count, the output is that part of a job. With keep_parts it is one file of a split,
     * and holds only the tensors whose part number is the shard's. */
    gguf_job_part part;
} gguf_plan;

static inline bool gguf_plan_writes(const gguf_plan *plan, size_t tensor) {
    return !plan->part.shard.count || !plan->keep_parts ||
           plan->tensors[tensor].part == plan->part.shard.number;
}

/* The keys and tensors of `source` as they are, at the usual alignment. The source must outlive the plan. */
bool gguf_plan_init(gguf_plan *plan, const gguf_source *source, gguf_error *err);
void gguf_plan_free(gguf_plan *plan);

typedef struct {
    uint64_t bytes; /* Of all the files that are written, exactly. */
    uint64_t tensor_bytes, values;
    size_t files;
} gguf_plan_size;

/* Fails where gguf_writer_open() would refuse the plan. */
bool gguf_plan_measure(const gguf_plan *plan, gguf_plan_size *size, gguf_error *err);

typedef struct gguf_writer gguf_writer;

/* Claims the disk space. The plan's tensors must outlive the writer. If the plan needs a split, X.gguf stands
 * for X-00001-of-0000N.gguf and so on. A part takes `path` as it is. */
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
