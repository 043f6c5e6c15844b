/* A plan is a GGUF that is yet to be written: its keys, its tensors with their types, and how it is split. */
#ifndef LIBGGUF_PLAN_H
#define LIBGGUF_PLAN_H

#include "libgguf/source.h"
#include "libgguf/split.h"

typedef struct {
    gguf_keys keys;       /* The writer replaces the split.* ones. */
    gguf_tensor *tensors; /* In file order, with the types to write. */
    size_t tensor_count;
    uint64_t split_max_size; /* If not 0, the most that a file may have, header included. */
    bool keep_parts;         /* Split where the tensors' part numbers change instead. */
    /* If not 0, the plan is an edit of a file of this GGUF version. The output has that version and the
     * split.* keys as given, and may hold what llama.cpp refuses. */
    uint32_t edited_version;
    /* If part.shard.count is not 0, only that shard's part is written. With keep_parts it belongs to a split
     * model, and holds only the tensors whose part number is the shard's. */
    gguf_job_part part;
} gguf_plan;

static inline bool gguf_plan_writes(const gguf_plan *plan, size_t tensor) {
    return !plan->part.shard.count || !plan->keep_parts ||
           plan->tensors[tensor].part == plan->part.shard.number;
}

/* The keys and tensors of `source` as they are, at the usual alignment. The source must outlive the plan. */
bool gguf_plan_init(gguf_plan *plan, const gguf_source *source, gguf_error *err);
void gguf_plan_free(gguf_plan *plan);

#endif
