#include "quant/compute/cpu/device.h"

#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/compute/cpu/matmul.h"
#include "quant/compute/cpu/queue.h"
#include "quant/compute/cpu/symmetric.h"

static quant_memory *allocate(quant_device *d, uint64_t bytes, gguf_error *err) {
    (void)d;
    return gguf_alloc_aligned(1, (size_t)bytes, err);
}

static void release(quant_device *d, quant_memory *memory) {
    cpu_flush(d);
    free(memory);
}

/* gguf_env_fit() guards the host's memory. */
static uint64_t room(quant_device *d) {
    (void)d;
    return UINT64_MAX;
}

static quant_memory *attach(quant_device *d, const void *host, size_t bytes) {
    (void)d, (void)bytes;
    return (quant_memory *)host;
}

static void detach(quant_device *d, quant_memory *memory) { (void)d, (void)memory; }

static void read_rows(quant_device *d, void *host, quant_buffer x) {
    cpu_flush(d);
    for (size_t t = 0; host != cpu_row(&x, 0) && t < x.rows; t++)
        memcpy((float *)host + t * x.columns, cpu_row(&x, t), x.columns * sizeof(float));
}

static void write_rows(quant_device *d, quant_buffer x, const void *host) {
    cpu_flush(d);
    for (size_t t = 0; host != cpu_row(&x, 0) && t < x.rows; t++)
        memcpy(cpu_row(&x, t), (const float *)host + t * x.columns, x.columns * sizeof(float));
}

static bool finish(quant_device *d, gguf_error *err) {
    (void)err;
    cpu_flush(d);
    return true;
}

static void destroy(quant_device *d) { free(d); }

static uint64_t header_bytes(void) { return gguf_round_up(sizeof(cpu_device), 64); }

/* The rows that multiply_backward() and spread() decode fit the scratch of a symmetric matrix. */
uint64_t quant_cpu_device_bytes(size_t tokens, size_t columns) {
    return header_bytes() +
           GGUF_MAX(quant_matmul_scratch(tokens, columns), quant_symmetric_scratch(columns) * sizeof(float));
}

quant_device *quant_cpu_device_create(gguf_pool *pool, quant_precision precision, size_t tokens,
                                      size_t columns, gguf_error *err) {
    cpu_device *cpu = gguf_alloc_aligned(1, (size_t)quant_cpu_device_bytes(tokens, columns), err);
    if (!cpu) return NULL;
    *cpu = (cpu_device){ .pool = pool, .precision = precision, .scratch = (char *)cpu + header_bytes() };
    cpu->table = (quant_device){ .is_host = true,
                                 .allocate = allocate,
                                 .room = room,
                                 .release = release,
                                 .attach = attach,
                                 .detach = detach,
                                 .read = read_rows,
                                 .write = write_rows,
                                 .finish = finish,
                                 .destroy = destroy };
    cpu_add_rows(&cpu->table);
    cpu_add_activations(&cpu->table);
    cpu_add_products(&cpu->table);
    cpu_add_least_squares(&cpu->table);
    cpu_add_attention(&cpu->table);
    cpu_add_attention_backward(&cpu->table);
    cpu_add_convolution(&cpu->table);
    cpu_add_delta_rule(&cpu->table);
    cpu_add_scan(&cpu->table);
    cpu_add_routing(&cpu->table);
    cpu_add_scores(&cpu->table);
    cpu_add_rounding(&cpu->table);
    cpu_add_statistics(&cpu->table);
    return &cpu->table;
}
