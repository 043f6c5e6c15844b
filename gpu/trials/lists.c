#include "gpu/trials/lists.h"

const gpu_trial *const gpu_trial_lists[] = {
    gpu_row_trials,   gpu_attention_trials, gpu_recurrence_trials, gpu_weight_trials,   gpu_symmetric_trials,
    gpu_score_trials, gpu_routing_trials,   gpu_statistics_trials, gpu_rounding_trials, NULL,
};

bool gpu_check(gguf_gpu *gpu, gguf_error *err) {
    for (const gpu_trial *const *list = gpu_trial_lists; *list; list++)
        for (const gpu_trial *which = *list; which->name && *list != gpu_rounding_trials; which++)
            if (!gpu_trial_run(gpu, which, 0, 1, err)) return false;
    gpu_reset_counts(gpu);
    return true;
}
