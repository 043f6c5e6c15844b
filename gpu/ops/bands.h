/* A matrix that needs a temporary copy is taken a band of rows at a time. */
#ifndef GPU_OPS_BANDS_H
#define GPU_OPS_BANDS_H

#include "libgguf/support/memory.h"

enum {
    GPU_BAND_FLOATS = 1 << 24, /* 64 MiB */
    GPU_TILE = 128,            /* Products are fastest on multiples of this. */
};

/* The rows of each band but the last, which is not much shorter. */
static inline size_t gpu_band_rows(size_t rows, size_t columns) {
    size_t most = GGUF_MAX(GPU_BAND_FLOATS / columns / GPU_TILE, 1) * GPU_TILE;
    return rows <= most ? rows : gguf_round_up(gguf_div_up(rows, gguf_div_up(rows, most)), GPU_TILE);
}

#endif
