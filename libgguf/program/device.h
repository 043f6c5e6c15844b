/* Where a program runs its models: --device, --list-devices, and llama.cpp's -ngl and -mg. */
#ifndef LIBGGUF_PROGRAM_DEVICE_H
#define LIBGGUF_PROGRAM_DEVICE_H

#include "libgguf/support/env.h"

/* As they were typed, or NULL. */
typedef struct {
    const char *name, *gpu_layers, *main_gpu;
    bool lists;
} cli_device_options;

/* Sets env->gpu, unless the job stays on the CPU. Close it with gpu_close(), also after a failure. */
bool cli_open_device(const cli_device_options *o, bool runs_model, bool quiet, gguf_env *env,
                     gguf_error *err);

void cli_list_devices(bool as_json);

#endif
