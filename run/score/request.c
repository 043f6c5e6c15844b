#include "run/score/request.h"

bool run_score_sweep(const run_score_request *r, run_work *const works[2], float *const states[2],
                     size_t first, size_t count, gguf_error *err) {
    if (r->sweep) return r->sweep(r->context, works, states, first, count, err);
    return run_chunks_sweep(works[0], r->chunks, first, count, run_on_host(states[0]), err) &&
           (!r->reference ||
            run_chunks_sweep(works[1], r->chunks, first, count, run_on_host(states[1]), err));
}
