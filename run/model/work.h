/* What running one model takes: a device, scratch memory there, and room for the weights that stream through
 * it. forward.h makes one. */
#ifndef RUN_MODEL_WORK_H
#define RUN_MODEL_WORK_H

#include "run/model/observer.h"
#include "run/model/patches.h"
#include "run/model/profile.h"
#include "run/model/rope.h"

enum { RUN_BATCH = 512 }; /* Longer sequences pass through a decoder's layer this many tokens at a time. */

typedef struct {
    const run_model *model;
    quant_device *device;
    run_observer observer; /* Optional. */
    run_profile *profile;  /* Optional. */
    size_t positions;      /* The most in a whole sequence, */
    size_t batch;          /* and in a batch. */

    quant_memory *scratch; /* Each layer lays its blocks' buffers out in it anew. */
    struct {
        const void *host;
        quant_memory *memory;
    } attached[2 * GGUF_ROLE_COUNT + GGUF_ROPE_KINDS];
    size_t attached_count;

    run_rope rope;
    run_patches patches; /* In a tower. */
    float *table_row;    /* One row of an embedding, decoded and then as stored; or a patch. */
    void *layer_memory;  /* For a layer or a part of the head; NULL if the model holds its weights. */
    run_weights layer;
} run_work;

/* Valid until the next call, or until run_head(). */
const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err);
/* Decodes a row of an embedding into work->table_row. */
bool run_read_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, gguf_error *err);
/* Adds `scale` times that row to `to`, if there is a table. */
bool run_add_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, float scale, float *to,
                       gguf_error *err);
/* Waits for the device, and fails if it did, or if a mapped file has changed. */
bool run_finish(const run_work *work, gguf_error *err);

/* Weights go to the device when they are first used, and stay until run_detach_weights(). That ends each
 * block and each expert, so the device holds no more at a time. */
quant_memory *run_attach(run_work *work, const void *host, size_t bytes);
quant_weights run_attach_matrix(run_work *work, const quant_matrix *matrix);
void run_detach_weights(run_work *work);

/* If there is a profile, waits for the device and charges the time since the last call. */
void run_account(const run_work *work, run_operation operation, int layer, uint64_t flops, uint64_t bytes);

#endif
