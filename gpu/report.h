/* A GPU, as the programs show it. */
#ifndef GPU_REPORT_H
#define GPU_REPORT_H

#include "gpu/gpu.h"
#include "libgguf/support/json_writer.h"

typedef struct {
    char text[24];
} gpu_name;

gpu_name gpu_name_of(const gpu_info *info); /* As in --device: "cuda:0". */

/* The member "device" of a result, with the counts so far. Nothing for NULL, which is the CPU. */
void gpu_json(const gguf_gpu *gpu, json_writer *json);

#endif
