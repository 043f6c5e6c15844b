/* What running one model takes: a device, scratch memory there, and room for the weights that stream through
 * it. forward.h makes one. */
#ifndef RUN_MODEL_WORK_H
#define RUN_MODEL_WORK_H

#include "run/model/array.h"
#include "run/model/attachments.h"
#include "run/model/observer.h"
#include "run/model/patches.h"
#include "run/model/profile.h"
#include "run/model/rope.h"

enum { RUN_BATCH = 512 }; /* Longer sequences pass through a decoder's layer this many tokens at a time, */
enum { RUN_GPU_BATCH = 4096 }; /* or on a GPU, up to this many. */

/* The host's place for a layer. */
typedef struct {
    void *memory; /* NULL if the model holds its weights. */
    int layer;    /* Or GGUF_NO_LAYER. */
    run_weights weights;
    bool is_kept; /* The device has all of it. */
} run_layer_slot;

typedef struct {
    const run_model *model;
    quant_device *device;
    run_observer observer; /* Optional. */
    run_profile *profile;  /* Optional. */
    size_t positions;      /* The most in a whole sequence, */
    size_t batch;          /* and in a batch. */
    uint64_t reserved;     /* What the caller will yet take of the device's memory. */

    quant_memory *scratch; /* Each layer lays its blocks' buffers out in it anew. */
    run_attachments attached;
    bool keeps_layers; /* The model holds its weights, and the device has all the layers at hand. */
    run_layer_slot current, next; /* Only a GPU's work has memory for the next. */
    gguf_pool *reader; /* Without that, a thread that has the system read `layer_ahead`. Or NULL. */
    int layer_ahead;

    run_rope rope;
    run_patches patches; /* In a tower. */
    float *table_row;    /* One row of an embedding, decoded and then as stored; or a patch. */
} run_work;

/* The rows of keys that a batch may see without a cache. */
static inline size_t run_key_rows(const run_work *work) { return GGUF_MAX(work->positions, work->batch); }

/* The bytes that the device may be asked to keep for speed alone. The host has no need to. */
uint64_t run_spare_room(const run_work *work);
/* An array over the host's floats, which the device keeps if it has room. Its contents are undefined. It may
 * outlive the work, and serve any other on the same GPU. End it with release() of `kept`. */
run_array run_array_keep(const run_work *work, float *host, size_t floats);
/* The same with memory of its own on the host. `host` is NULL after a failure. */
run_array run_array_create(const run_work *work, size_t floats, gguf_error *err);
void run_array_destroy(const run_work *work, run_array x); /* Accepts { 0 }, and then any `work`. */

/* Valid until the next call, or until run_layer_memory(). A GPU with room keeps them for as long. */
const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err);
/* Gets a layer ready while other work goes on: on a GPU, or else in the page cache. A failure is left to
 * run_layer_weights(). */
void run_prefetch_layer(run_work *work, int layer);
/* Ends the layer at hand, and lends its memory: room for model->layer_bytes, or a row of the head. It waits,
 * since the device may still be reading there. NULL if the model holds its weights. */
void *run_layer_memory(run_work *work);

/* Decodes a row of an embedding into work->table_row. */
bool run_read_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, gguf_error *err);
/* Adds `scale` times that row to `to`, if there is a table. */
bool run_add_table_row(const run_work *work, const gguf_tensor *table, uint64_t row, float scale, float *to,
                       gguf_error *err);
/* Waits for the device, and fails if it did, or if a mapped file has changed. */
bool run_finish(const run_work *work, gguf_error *err);

/* A tensor or some of its rows, which may be absent. What the device does not keep goes there now, and stays
 * until run_detach_weights(). That ends each block and each expert. */
quant_buffer run_attach_floats(run_work *work, const void *host, size_t rows, size_t columns);
quant_weights run_attach_matrix(run_work *work, const quant_matrix *matrix);
void run_detach_weights(run_work *work);

/* If there is a profile, waits for the device and charges the time since the last call. */
void run_account(const run_work *work, run_operation operation, int layer, uint64_t flops, uint64_t bytes);

#endif
