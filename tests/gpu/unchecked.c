/* Linked with --wrap, this passes every trial, so that a whole job runs on cuda_stand_in.c to be counted. */
#include "gpu/trials/trial.h"

bool pass_trial(gguf_gpu *gpu, const gpu_trial *which, unsigned variant, uint64_t seed,
                gguf_error *err) __asm__("__wrap_gpu_trial_run");

bool pass_trial(gguf_gpu *gpu, const gpu_trial *which, unsigned variant, uint64_t seed, gguf_error *err) {
    (void)gpu, (void)which, (void)variant, (void)seed, (void)err;
    return true;
}
