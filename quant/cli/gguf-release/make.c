#include "quant/cli/gguf-release/make.h"

#include <unistd.h>

#include "imatrix/imatrix.h"
#include "quant/cli/gguf-release/measure.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/quantize.h"

static uint64_t imatrix_bytes(const gguf_source *source) {
    uint64_t columns = 0;
    for (const gguf_tensor *t = source->tensors; t < source->tensors + source->tensor_count; t++)
        if (t->rank > 1) columns += t->shape[0] * t->shape[2];
    return columns * sizeof(float);
}

/* Files are mended one at a time. */
release_estimate make_estimate(release_job *j) {
    quantize_job *pass = &j->pass;
    quantize_time_kernels(pass);
    uint64_t sums = j->lacks_imatrix ? imatrix_bytes(pass->source) : 0, mended = 0;
    release_estimate e = { .kept_bytes =
                               sums + (j->lacks_projector ? pass->projector_output.size.bytes : 0) };
    double hashing = 0, cost = measure_cost(j), tokens = (double)(pass->chunks.count * pass->chunks.length);
    j->request.dry_run = false; /* What counts is the real job. */
    for (size_t i = 0; i < pass->output_count; i++) e.kept_bytes += pass->outputs[i].size.bytes;
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++) {
        if (!r->needs_mending) continue;
        mended = GGUF_MAX(mended, r->output.size.bytes);
        hashing += cost_of_hashing(r->output.size.values);
    }
    int slower = j->request.effort->precision == QUANT_ROUGH ? 2 : 1; /* An imatrix takes 16 bits, not 8. */
    if (j->lacks_imatrix) cost += slower * tokens * cost_of_layers(pass->model);
    e.seconds = cost_in_seconds(hashing, cost, pass->env) + (pass->output_count ? quantize_seconds(pass) : 0);
    e.peak_bytes = GGUF_MAX(sums + quantize_disk_bytes(pass), e.kept_bytes + mended);
    return e;
}

static bool take_outputs(release_job *j, gguf_error *err) {
    quantize_output *o = j->pass.outputs;
    for (rung *r = j->rungs; r < job_rungs_end(j); r++) {
        if (!rung_is_missing(r)) continue;
        r->output = *o;
        *o++ = (quantize_output){ 0 };
        r->is_staged = true;
        if (!job_open_file(r, r->output.path, err)) return false;
    }
    return true;
}

/* In a pass of its own, since calibration's products are too rough to give what gguf-imatrix does. */
static bool make_imatrix(release_job *j, const char *path, gguf_error *err) {
    quantize_job *pass = &j->pass;
    imatrix m = { .chunk_size = (uint32_t)pass->chunks.length };
    bool ok = quantize_encode_images(pass, err) &&
              imatrix_collect(&m, pass->model, quantize_pass_chunks(pass), false, err) &&
              imatrix_name_datasets(&m, j->options->files, err) &&
              imatrix_write(&m, IMATRIX_GGUF, path, pass->env, err);
    imatrix_free(&m);
    return ok;
}

bool make_missing(release_job *j, gguf_error *err) {
    const char *path = job_staged_imatrix(j, err);
    return path && (!j->pass.output_count || (quantize_run(&j->pass, err) && take_outputs(j, err))) &&
           (!j->lacks_imatrix || access(path, F_OK) == 0 || make_imatrix(j, path, err));
}
