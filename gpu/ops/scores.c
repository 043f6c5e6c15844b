/* What is left of rows of logits or states once they are scored or compared, and their gradients. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_scores_source, "gpu/ops/scores.cl");
static const gpu_module module = { "scores", { gpu_scores_source } };

static void softmax(quant_device *d, const quant_predictions *x, quant_buffer targets, quant_buffer scratch) {
    (void)scratch;
    GPU_LAUNCH(d, &module, "softmax_rows", gpu_groups(x->softmaxes.rows), gpu_rows(x->softmaxes),
               gpu_rows(x->logits), gpu_rows(targets));
}

static void divergence(quant_device *d, quant_buffer out, const quant_predictions *x,
                       const quant_predictions *reference, quant_buffer scratch) {
    (void)scratch;
    GPU_LAUNCH(d, &module, "divergence_rows", gpu_groups(out.rows), gpu_rows(out), gpu_rows(x->logits),
               gpu_rows(x->softmaxes), gpu_rows(reference->logits), gpu_rows(reference->softmaxes));
}

static void compare(quant_device *d, quant_buffer out, quant_buffer a, quant_buffer b) {
    GPU_LAUNCH(d, &module, "compare_rows", gpu_groups(out.rows), gpu_rows(out), gpu_rows(a), gpu_rows(b));
}

static void seed_logits(quant_device *d, quant_buffer variances, quant_buffer logits,
                        const quant_seeding *how) {
    GPU_LAUNCH(d, &module, "seed_rows", gpu_groups(logits.rows), gpu_rows(variances), gpu_rows(logits),
               gpu_size(how->seed), gpu_float(how->scale), gpu_float(how->cap));
}

void gpu_add_scores(quant_device *table) {
    table->seed_logits = seed_logits;
    table->softmax = softmax;
    table->divergence = divergence;
    table->compare = compare;
}
