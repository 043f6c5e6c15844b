#include "run/model/attachments.h"

/* How many start at or before the address. */
static size_t count_up_to(const run_attachments *list, uintptr_t host) {
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (list->items[middle].host <= host)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

quant_memory *run_attachments_add(run_attachments *list, quant_device *d, const void *host, size_t bytes,
                                  run_stay stay, size_t *offset) {
    uintptr_t start = (uintptr_t)host;
    run_attachment *at = list->items + count_up_to(list, start);
    if (at > list->items && start + bytes <= at[-1].host + at[-1].bytes) {
        *offset = start - at[-1].host;
        return at[-1].memory;
    }
    memmove(at + 1, at, (size_t)(list->items + list->count++ - at) * sizeof *at);
    *at = (run_attachment){ start, bytes, d->attach(d, host, bytes), stay };
    *offset = 0;
    return at->memory;
}

void run_attachments_add_all(run_attachments *list, quant_device *d, const run_weights *weights,
                             run_stay stay) {
    size_t offset;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        const quant_matrix *w = &weights->weight[role];
        if (w->data) run_attachments_add(list, d, w->data, run_matrix_bytes(w), stay, &offset);
        if (weights->bias[role])
            run_attachments_add(list, d, weights->bias[role], weights->bias_floats[role] * sizeof(float),
                                stay, &offset);
    }
}

void run_attachments_drop(run_attachments *list, quant_device *d, run_stay stay) {
    size_t left = 0;
    for (const run_attachment *at = list->items; at < list->items + list->count; at++) {
        if (at->stay == stay)
            d->detach(d, at->memory);
        else
            list->items[left++] = *at;
    }
    list->count = left;
}

void run_attachments_change(run_attachments *list, run_stay from, run_stay to) {
    for (run_attachment *at = list->items; at < list->items + list->count; at++)
        if (at->stay == from) at->stay = to;
}
