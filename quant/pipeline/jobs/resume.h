/* The work file of --resume. It holds the finished tensors and the states after the last finished layer:
 *
 *   header   "GGKRESU3", u64 fingerprint of the job, u64 layers done, u64 checksum of their work
 *   states   two slots, used in turn, so that the last complete set survives a crash
 *   tensors  in the plan's order, without padding
 *   types    a u32 for each tensor of the plan
 *
 * Version 0.1.0 wrote "GGKRESU2", and no checksum. Such a file keeps that layout until its job ends. */
#ifndef QUANT_PIPELINE_JOBS_RESUME_H
#define QUANT_PIPELINE_JOBS_RESUME_H

#include "libgguf/support/infile.h"
#include "libgguf/writer.h"

typedef struct {
    char magic[8];
    uint64_t fingerprint, layers_done, checksum;
} resume_header;

/* Start from { 0 }. While it is not open, the calls that take one do nothing and succeed. */
typedef struct {
    gguf_infile file;
    resume_header header;
    uint64_t state_bytes;
    uint64_t *offsets; /* For each tensor, and then for the types. */
    const gguf_plan *plan;
    bool has_new_types; /* Set before opening: the plan's unfinished tensors may differ from the file's. */
    _Atomic uint64_t rows_sum; /* gguf_fingerprint_rows() over all the rows that it holds. */
} resume_file;

/* The most that the file takes, if all the plan's tensors come to `tensor_bytes`. */
uint64_t resume_bytes(const gguf_plan *plan, uint64_t tensor_bytes, uint64_t state_bytes);
/* Whether version 0.1.0 left finished layers of that job at `path`. */
bool resume_is_of_0_1(const char *path, uint64_t fingerprint);
/* Reads the types of the job's plan. Returns how many of the job's layers are finished at `path`. */
size_t resume_read_types(const char *path, uint64_t fingerprint, uint32_t *types, size_t count);

/* Creates the file, or reopens the one that the same job left. One that is damaged, or another job's, is
 * refused without --force. */
bool resume_open(resume_file *r, const char *path, uint64_t fingerprint, const gguf_plan *plan,
                 uint64_t state_bytes, const gguf_env *env, gguf_error *err);
/* Copies the finished layers' tensors to the writer. */
bool resume_replay(const resume_file *r, gguf_writer *writer, gguf_error *err);
/* Those after the last finished layer. There must be one. */
bool resume_read_states(const resume_file *r, float *states, gguf_error *err);
/* As gguf_writer_put(). */
bool resume_put(resume_file *r, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                gguf_error *err);
/* Whether the file could take the states after so many layers. Their slot must not be the one in use, so it
 * advances by an odd number. */
bool resume_can_save(const resume_file *r, size_t layers_done);
/* Marks those layers as finished, if it can. It must have all of their rows, and none of a later one. */
bool resume_save(resume_file *r, size_t layers_done, const float *states, gguf_error *err);
/* The file stays only if it holds work that is still needed. */
void resume_close(resume_file *r, bool is_done);

#endif
