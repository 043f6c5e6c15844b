/* Rounds a layer, or the head, by its statistics, and writes it to every output.
 *
 * The outputs are grouped twice. Those that put an input's columns in the same order share one factorization,
 * and those among them that give a matrix the same type and scales share its rounded rows. */
#ifndef QUANT_PIPELINE_CALIBRATE_LAYER_WRITER_H
#define QUANT_PIPELINE_CALIBRATE_LAYER_WRITER_H

#include "imatrix/coverage.h"
#include "quant/pipeline/calibrate/tensor_writer.h"

typedef struct {
    const calibration *c;
    hessians *hessians;
    const head_statistics *heads;
    struct recipient *recipients,
        **grouped;                     /* One for each output, and pointers that are sorted into groups. */
    const calibrated_output **sharing; /* The outputs of one group. */
    quant_memory *spare;               /* For a factor, while another group still needs the statistics. */
    tensor_writer tensors;
    size_t dead_columns, singular_inputs;
    expert_coverage coverage;
    gguf_arena memory, rounded; /* The second has the gate and up of the MLP at hand, for refits. */
} layer_writer;

/* The host's. Beside that, each worker takes rounder_bytes(). The outputs may be NULL, if none is planned
 * yet. */
uint64_t layer_writer_bytes(const calibration *c);
/* Release with layer_writer_free(), also after a failure. */
bool layer_writer_init(layer_writer *w, const calibration *c, hessians *h, const head_statistics *heads,
                       size_t workers, gguf_error *err);
void layer_writer_free(layer_writer *w);

/* These use up the statistics. Outputs that --resume has taken past the layer are left out. */
bool layer_writer_write(layer_writer *w, int layer, const run_weights *weights, gguf_error *err);
bool layer_writer_write_head(layer_writer *w, size_t index, gguf_error *err);
/* Notes weak statistics, and matrices that became zero. */
void layer_writer_note(const layer_writer *w);

#endif
