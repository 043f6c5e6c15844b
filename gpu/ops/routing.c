/* The choice of experts. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_router_header, "quant/compute/router.h");
GGUF_EMBED_TEXT(gpu_routing_template, "quant/compute/routing_tmpl.h");
GGUF_EMBED_TEXT(gpu_routing_source, "gpu/ops/routing.cl");
static const gpu_module module = { "routing",
                                   { gpu_router_header, gpu_routing_template, gpu_routing_source } };

enum { TOKENS_A_GROUP = 32 };

static gpu_grid each_token(quant_buffer x) {
    return (gpu_grid){ gguf_div_up(x.rows, TOKENS_A_GROUP), TOKENS_A_GROUP };
}

#define ROUTER(r)                                                                                            \
    gpu_size((r).gating), gpu_size((r).groups), gpu_size((r).groups_used), gpu_size((r).ranks_by_best),      \
        gpu_size((r).normalizes), gpu_float((r).scale)

static void route(quant_device *d, const quant_routing *r, uint32_t *counts) {
    size_t experts = r->scores.columns;
    quant_buffer scratch = gpu_temporary(d, r->choices.rows, QUANT_ROUTING_SCRATCH(experts)),
                 found = gpu_temporary(d, 1, experts);
    GPU_LAUNCH(d, &module, "choose", each_token(r->choices), gpu_rows(r->choices), gpu_rows(r->scores),
               gpu_rows(r->bias), gpu_rows(r->scales), gpu_rows(scratch), ROUTER(r->router));
    GPU_LAUNCH(d, &module, "sort_picks", gpu_groups(experts), gpu_rows(r->picks), gpu_rows(found),
               gpu_rows(r->choices));
    d->read(d, counts, found);
    d->release(d, found.memory);
    d->release(d, scratch.memory);
}

static void route_backward(quant_device *d, quant_buffer d_scores, const quant_routing *r) {
    quant_buffer scratch = gpu_temporary(d, d_scores.rows, d_scores.columns);
    GPU_LAUNCH(d, &module, "choose_backward", each_token(d_scores), gpu_rows(r->choices), gpu_rows(r->scores),
               gpu_rows(d_scores), gpu_rows(scratch), ROUTER(r->router));
    d->release(d, scratch.memory);
}

void gpu_add_routing(quant_device *table) {
    table->route = route;
    table->route_backward = route_backward;
}
