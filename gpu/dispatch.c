/* Launches and products: their operands are checked, and put in the driver's terms. */
#include <limits.h>

#include "gpu/state.h"

typedef struct {
    gpu_parameter items[GPU_MOST_PARAMETERS];
    uint64_t views[GPU_MOST_PARAMETERS][4]; /* dialect.cl's `view`, or only an offset. */
    size_t count;
} parameter_list;

static void add(parameter_list *list, const void *value, size_t size) {
    list->items[list->count++] = (gpu_parameter){ value, size };
}

static bool add_memory(gguf_gpu *gpu, parameter_list *list, const gpu_argument *argument,
                       const char *kernel) {
    static const gpu_address none;
    quant_buffer x = argument->rows;
    gpu_block *block = gpu_block_of(x.memory);
    bool is_rows = argument->kind == GPU_ROWS;
    uint64_t *view = list->views[list->count];
    view[0] = x.offset, view[1] = x.rows, view[2] = x.columns, view[3] = x.stride;
    add(list, block ? &block->address : &none, 0);
    add(list, view, is_rows ? sizeof *list->views : sizeof *view);
    return !block || gpu_use(gpu, block, is_rows ? gpu_end_of(x) * sizeof(float) : x.offset, kernel);
}

static bool fail_for_size(gguf_gpu *gpu, const char *operation) {
    return gguf_fail(&gpu->error, GGUF_ERR_UNSUPPORTED,
                     "a GPU cannot run '%s' at these sizes; use --device cpu", operation);
}

void gpu_launch(quant_device *d, const gpu_module *module, const char *kernel, gpu_grid grid,
                const gpu_argument *arguments, size_t count) {
    gguf_gpu *gpu = gpu_of(d);
    if (gpu_has_failed(gpu) || !grid.groups || !grid.threads) return;
    if (grid.groups > INT_MAX || count > GPU_MOST_PARAMETERS / 2) {
        fail_for_size(gpu, kernel);
        return;
    }
    parameter_list list;
    list.count = 0;
    for (const gpu_argument *a = arguments; a < arguments + count; a++) {
        if (a->kind == GPU_SIZE)
            add(&list, &a->size, sizeof a->size);
        else if (a->kind == GPU_FLOAT)
            add(&list, &a->number, sizeof a->number);
        else if (a->kind == GPU_STRUCT)
            add(&list, a->fields, (size_t)a->size);
        else if (!add_memory(gpu, &list, a, kernel))
            return;
    }
    gpu_kernel *found = gpu_find_kernel(gpu, module, kernel);
    if (!found) return;
    gpu->counts.launches++;
    gpu_profile_begin(gpu);
    if (!gpu_ok(gpu,
                gpu->driver->launch(gpu->driver, found, grid.groups, grid.threads, list.items, list.count)))
        gpu_name_kernel(gpu, kernel);
    gpu_profile_end(gpu, "%s", kernel);
}

/* The operand must have that many rows and columns, once it is transposed. */
static bool take_matrix(gguf_gpu *gpu, const gpu_operand *operand, size_t rows, size_t columns, size_t batch,
                        gpu_matrix *matrix) {
    quant_buffer x = operand->x;
    gpu_block *block = gpu_block_of(x.memory);
    size_t stride = x.rows == 1 ? GGUF_MAX(x.stride, x.columns) : x.stride;
    bool has_shape = operand->is_transposed ? x.rows == columns && x.columns == rows
                                            : x.rows == rows && x.columns == columns;
    if (!has_shape || stride < x.columns || stride > INT_MAX || x.rows > INT_MAX || batch > INT_MAX)
        return fail_for_size(gpu, "multiply");
    if (!gpu_use(gpu, block, (gpu_end_of(x) + (batch - 1) * operand->step) * sizeof(float), "multiply"))
        return false;
    *matrix = (gpu_matrix){ block->address, x.offset, stride, operand->step, operand->is_transposed };
    return true;
}

void gpu_multiply(quant_device *d, const gpu_product *p) {
    gguf_gpu *gpu = gpu_of(d);
    gpu_gemm g = { .m = p->out.x.rows,
                   .n = p->out.x.columns,
                   .k = p->a.is_transposed ? p->a.x.rows : p->a.x.columns,
                   .batch = GGUF_MAX(p->batch, 1),
                   .alpha = p->factor,
                   .beta = p->adds ? 1 : 0,
                   .is_rough = p->is_rough };
    if (gpu_has_failed(gpu) || !g.m || !g.n) return;
    if (!g.k) {
        quant_buffer out = p->out.x;
        for (size_t i = 0; i < g.batch && !p->adds; i++, out.offset += p->out.step) d->clear(d, out);
        return;
    }
    if (!take_matrix(gpu, &p->out, g.m, g.n, g.batch, &g.out) ||
        !take_matrix(gpu, &p->a, g.m, g.k, g.batch, &g.a) ||
        !take_matrix(gpu, &p->b, g.k, g.n, g.batch, &g.b))
        return;
    gpu->counts.launches++;
    gpu->counts.product_flops += (uint64_t)2 * g.m * g.n * g.k * g.batch;
    gpu_profile_begin(gpu);
    gpu_ok(gpu, gpu->driver->multiply(gpu->driver, &g));
    gpu_profile_end(gpu, "(%s %c%c, %zu of %zu x %zu x %zu)", g.is_rough ? "rough product" : "product",
                    "NT"[g.a.is_transposed], "NT"[g.b.is_transposed], g.batch, g.m, g.n, g.k);
}
