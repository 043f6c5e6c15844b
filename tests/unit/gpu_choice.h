/* The option --device of the C tests that need a GPU. */
#ifndef TESTS_UNIT_GPU_CHOICE_H
#define TESTS_UNIT_GPU_CHOICE_H

#include "gpu/gpu.h"
#include "tests/unit/check.h"

/* Takes it off the start of the arguments. Without it, the choice is OpenCL. */
static inline gpu_api take_gpu_choice(int *argc, char ***argv) {
    if (*argc < 3 || strcmp((*argv)[1], "--device") != 0) return GPU_OPENCL;
    *argc -= 2, *argv += 2;
    for (gpu_api api = 0; api < GPU_API_COUNT; api++)
        if (strcmp(**argv, gpu_api_name(api)) == 0) return api;
    check_give_up("the device is opencl or cuda");
}

#endif
