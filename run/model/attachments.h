/* The host's weights that a device has at present, by their address. */
#ifndef RUN_MODEL_ATTACHMENTS_H
#define RUN_MODEL_ATTACHMENTS_H

#include "quant/compute/ops.h"
#include "run/model/model.h"

/* How long weights stay. */
typedef enum {
    RUN_FOR_STEP,    /* Until run_detach_weights(). */
    RUN_FOR_EXPERTS, /* While all batches pass a group of experts, */
    RUN_FOR_BLOCK,   /* a block, */
    RUN_FOR_LAYER,   /* or a layer. */
    RUN_FOR_NEXT_LAYER,
    RUN_FOR_WORK,
} run_stay;

typedef struct {
    uintptr_t host;
    size_t bytes;
    quant_memory *memory;
    run_stay stay;
} run_attachment;

/* In the order of their addresses. */
typedef struct {
    run_attachment *items;
    size_t count;
} run_attachments;

enum { RUN_MOST_TENSORS = 2 * GGUF_ROLE_COUNT }; /* In one run_weights. */

/* Finds the bytes among those that are attached, or else attaches them. Sets `*offset` to where they start.
 */
quant_memory *run_attachments_add(run_attachments *list, quant_device *d, const void *host, size_t bytes,
                                  run_stay stay, size_t *offset);
void run_attachments_add_all(run_attachments *list, quant_device *d, const run_weights *weights,
                             run_stay stay);
void run_attachments_drop(run_attachments *list, quant_device *d, run_stay stay);
void run_attachments_change(run_attachments *list, run_stay from, run_stay to);

#endif
