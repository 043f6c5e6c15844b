/* Rounds one tensor, or some rows of it, and writes that to the outputs that share it. */
#ifndef QUANT_PIPELINE_CALIBRATE_TENSOR_WRITER_H
#define QUANT_PIPELINE_CALIBRATE_TENSOR_WRITER_H

#include "convert/zeros.h"
#include "quant/pipeline/calibrate/row_feedback.h"
#include "quant/pipeline/calibrate/workload.h"

typedef struct {
    const calibrated_output **outputs;
    size_t count;
    size_t index;     /* The tensor's, in the plans. */
    size_t first_row; /* Where the values go. */
    char *copy;       /* Optional: gets the rounded rows too, from that one on. */
} tensor_place;

typedef struct {
    const calibration *c;
    quant_device *device;
    zero_watch *watches; /* For each output, those of its tensors. */
    rounders rounders;
    size_t workers;
    row_feedback rows;
    /* With a GPU: threads that write one band while it rounds the next. */
    gguf_pool *band_pool;
    struct band *bands;
    size_t bands_begun;
    gguf_arena memory;
} tensor_writer;

/* Beside that, each worker takes rounder_bytes(). */
uint64_t tensor_writer_bytes(const run_model *model);
/* Release with tensor_writer_free(), also after a failure. */
bool tensor_writer_init(tensor_writer *w, const calibration *c, quant_device *device, size_t workers,
                        gguf_error *err);
void tensor_writer_free(tensor_writer *w);

bool tensor_writer_write_vector(tensor_writer *w, const tensor_place *to, const folded *tensor,
                                gguf_error *err);
/* The arguments are free when it returns, but the last rows may not be in the files until the flush. */
bool tensor_writer_write_matrix(tensor_writer *w, const tensor_place *to, const folded *tensor,
                                gguf_error *err);
bool tensor_writer_flush(tensor_writer *w, gguf_error *err);
/* Notes matrices that became zero. */
void tensor_writer_note(const tensor_writer *w);

#endif
