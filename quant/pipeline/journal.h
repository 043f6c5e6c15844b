/* The work file of --resume. It holds the finished tensors and the states after the last finished layer:
 *
 *   header   "GGKRESU2", u64 fingerprint of the job, u64 layers done
 *   states   two places, used in turn, so that the last complete set survives a crash
 *   tensors  in the plan's order, without padding
 *   types    a u32 for each tensor of the plan
 *
 * The first release wrote "GGKRESUM", another fingerprint and no types. Its files are migrated in place. */
#ifndef QUANT_PIPELINE_JOURNAL_H
#define QUANT_PIPELINE_JOURNAL_H

#include "libgguf/support/infile.h"
#include "libgguf/writer.h"

enum { JOURNAL_MOST_FINGERPRINTS = 6 };

/* Of one job: first as it is stored today, and then as the first release stored it. */
typedef struct {
    uint64_t items[JOURNAL_MOST_FINGERPRINTS];
    size_t count;
} journal_fingerprints;

/* Start from { 0 }. While it is not open, the calls below do nothing and succeed. */
typedef struct {
    gguf_infile file;
    uint64_t fingerprint, layers_done, state_bytes;
    uint64_t *offsets; /* For each tensor. */
    const gguf_plan *plan;
    bool is_recognized; /* Set before opening: the first release's file is this job's, whatever its
                           fingerprint. */
} journal;

typedef struct {
    gguf_infile file;
    bool is_of_first_release;
    uint64_t fingerprint, layers_done, states_offset, tensors_offset;
} journal_contents;

/* For reading. False unless `path` is a work file with some finished layers. */
bool journal_peek(journal_contents *found, const char *path, uint64_t state_bytes);
/* False if the file has no such list. */
bool journal_peek_types(const journal_contents *found, uint32_t *types, size_t count);

/* Creates the file, or takes up the one that the same job left. Another job's is refused without --force. */
bool journal_open(journal *j, const char *path, const journal_fingerprints *job, const gguf_plan *plan,
                  uint64_t state_bytes, const gguf_env *env, gguf_error *err);
/* Gives the finished layers' tensors to the writer, and reads the states. */
bool journal_replay(const journal *j, gguf_writer *writer, float *states, gguf_error *err);
/* As gguf_writer_put(). */
bool journal_put(const journal *j, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                 gguf_error *err);
bool journal_finish_layer(journal *j, const float *states, gguf_error *err);
/* The file stays only if it holds work that is still needed. */
void journal_close(journal *j, bool is_done);

#endif
