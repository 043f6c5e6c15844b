/* The trials of each file. */
#ifndef GPU_TRIALS_LISTS_H
#define GPU_TRIALS_LISTS_H

#include "gpu/trials/trial.h"

extern const gpu_trial *const gpu_trial_lists[]; /* All of them, and then NULL. */

extern const gpu_trial gpu_row_trials[];
extern const gpu_trial gpu_attention_trials[];
extern const gpu_trial gpu_recurrence_trials[];
extern const gpu_trial gpu_weight_trials[];
extern const gpu_trial gpu_symmetric_trials[];
extern const gpu_trial gpu_score_trials[];
extern const gpu_trial gpu_statistics_trials[];
extern const gpu_trial gpu_routing_trials[];

/* One for each block type. Each compiles a kernel, so gpu_check() leaves them to a type's first use. */
extern const gpu_trial gpu_rounding_trials[];

#endif
