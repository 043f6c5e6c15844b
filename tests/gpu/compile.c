/* Runs every trial on cuda_stand_in.c, which has NVRTC compile each module as it would for a card. The values
 * are wrong there, so a failed check does not count.
 *
 *   gpu_compile [START_OF_NAME] */
#include "gpu/trials/lists.h"
#include "tests/unit/check.h"

int main(int argc, char **argv) {
    gguf_env env = { 0 };
    gguf_error err = { 0 };
    unsigned failed = 0;
    uint64_t launches = 0;
    for (const gpu_trial *const *list = gpu_trial_lists; *list; list++)
        for (const gpu_trial *which = *list; which->name; which++) {
            if (argc > 1 && strncmp(which->name, argv[1], strlen(argv[1])) != 0) continue;
            gguf_gpu *gpu = gpu_open(GPU_CUDA, 0, &env, &err);
            quant_device *d = gpu ? gpu_device_create(gpu, QUANT_EXACT, &err) : NULL;
            check_require(d, err.what);
            for (unsigned variant = 0; variant <= which->variants; variant++)
                gpu_trial_run(gpu, which, variant, 1, &err);
            if (!d->finish(d, &err) && !strstr(err.what, "failed the check"))
                printf("FAILED: %s: %s\n", which->name, err.what), failed++;
            launches += gpu_counts_of(gpu).launches;
            d->destroy(d);
            gpu_close(gpu);
        }
    printf("%" PRIu64 " launches, %u trials failed\n", launches, failed);
    return failed || !launches ? EXIT_FAILURE : EXIT_SUCCESS;
}
