/* Every operation of a GPU gives what the CPU's does, in all the variants of its trial.
 *
 *   gpu [--device opencl|cuda] [--seed N] [START_OF_NAME...] */
#include "gpu/trials/lists.h"
#include "tests/unit/check.h"

static gguf_gpu *gpu;
static char **names;

static bool is_wanted(const char *name) {
    for (char **start = names; *start; start++)
        if (strncmp(name, *start, strlen(*start)) == 0) return true;
    return !*names;
}

static void check_trials(check *t) {
    for (const gpu_trial *const *list = gpu_trial_lists; *list; list++)
        for (const gpu_trial *which = *list; which->name; which++)
            for (unsigned variant = 0; is_wanted(which->name) && variant <= which->variants; variant++) {
                gguf_error err = { 0 };
                check_subject(t, "variant %u", variant);
                check_that(t, gpu_trial_run(gpu, which, variant, t->seed, &err), "%s", err.what);
            }
    check_require(t->passed + t->failed, "no trial has such a name");
}

int main(int argc, char **argv) {
    gpu_api api = GPU_OPENCL;
    if (argc > 2 && strcmp(argv[1], "--device") == 0) {
        for (api = 0; api < GPU_API_COUNT && strcmp(argv[2], gpu_api_name(api)) != 0;) api++;
        check_require(api < GPU_API_COUNT, "the device is opencl or cuda");
        argc -= 2, argv += 2;
    }
    int seed_words = argc > 2 && strcmp(argv[1], "--seed") == 0 ? 2 : 0;
    names = argv + 1 + seed_words;
    gguf_env env = { 0 };
    gguf_error err = { 0 };
    check_require((gpu = gpu_open(api, 0, &env, &err)), err.what);
    puts(gpu_info_of(gpu)->name);
    int status = check_main(1 + seed_words, argv, (check_suite *[]){ check_trials }, 1);
    gpu_close(gpu);
    return status;
}
