/* The calibrated pass: all chunks go through one layer of the source, that layer is rounded by their
 * statistics and written, and then the next one. Memory is one layer, its statistics, and the states. */
#ifndef QUANT_PIPELINE_CALIBRATE_H
#define QUANT_PIPELINE_CALIBRATE_H

#include "quant/pipeline/journal.h"
#include "quant/pipeline/recipe.h"
#include "quant/pipeline/rounding.h"
#include "quant/pipeline/states.h"

typedef struct {
    const run_model *model;
    const run_chunks *chunks;
    rounding_settings settings;
    const quant_plan *plan;
    gguf_writer *writer;
    journal *journal;
    const states_job *saved; /* NULL unless a share may start from saved states. */
} calibration;

/* These need only c->model and c->chunks. */
uint64_t calibration_state_bytes(const calibration *c);
uint64_t calibration_least_bytes(const calibration *c);
/* Opens c->journal at `path`, and ties it to all that decides the result. */
bool calibration_open_journal(const calibration *c, const char *path, gguf_error *err);
/* Writes every tensor of the plan, or of its share. */
bool calibrate(const calibration *c, gguf_error *err);

#endif
