/* Row-wise operations, but for the activations. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_rows_source, "gpu/ops/rows.cl");
static const gpu_module module = { "rows", { gpu_rows_source } };

static void clear(quant_device *d, quant_buffer out) {
    GPU_LAUNCH(d, &module, "clear_rows", gpu_each_value(out), gpu_rows(out));
}

static void copy(quant_device *d, quant_buffer out, quant_buffer x) {
    if (out.memory != x.memory || out.offset != x.offset)
        GPU_LAUNCH(d, &module, "copy_rows", gpu_each_value(out), gpu_rows(out), gpu_rows(x));
}

static void scale(quant_device *d, quant_buffer x, float factor) {
    if (factor != 1) GPU_LAUNCH(d, &module, "scale_rows", gpu_each_value(x), gpu_rows(x), gpu_float(factor));
}

static void add(quant_device *d, quant_buffer out, quant_buffer x, float factor) {
    GPU_LAUNCH(d, &module, "add_rows", gpu_each_value(out), gpu_rows(out), gpu_rows(x), gpu_float(factor));
}

static void add_dot(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y) {
    GPU_LAUNCH(d, &module, "add_dots", gpu_groups(out.rows), gpu_rows(out), gpu_rows(x), gpu_rows(y));
}

static void clamp(quant_device *d, quant_buffer out, quant_buffer x, float least, float most) {
    GPU_LAUNCH(d, &module, "clamp_rows", gpu_each_value(out), gpu_rows(out), gpu_rows(x), gpu_float(least),
               gpu_float(most));
}

static void center(quant_device *d, quant_buffer out, quant_buffer x) {
    GPU_LAUNCH(d, &module, "center_rows", gpu_groups(out.rows), gpu_rows(out), gpu_rows(x));
}

static void launch_norm(quant_device *d, const char *kernel, quant_buffer out, quant_buffer x,
                        const quant_norm *how) {
    GPU_LAUNCH(d, &module, kernel, gpu_groups(out.rows * (out.columns / how->size)), gpu_rows(out),
               gpu_rows(x), gpu_rows(how->weight), gpu_size(how->size), gpu_float(how->epsilon));
}

static void norm(quant_device *d, quant_buffer out, quant_buffer x, const quant_norm *how) {
    launch_norm(d, "norm_rows", out, x, how);
}

static void norm_backward(quant_device *d, quant_buffer d_x, quant_buffer x, const quant_norm *how) {
    launch_norm(d, "norm_rows_backward", d_x, x, how);
}

static void rope(quant_device *d, quant_buffer x, const quant_rope *how) {
    GPU_LAUNCH(d, &module, "rope_rows",
               gpu_each(x.rows * gguf_div_up(x.columns, how->head_size) * (how->table.columns / 2)),
               gpu_rows(x), gpu_rows(how->table), gpu_size(how->head_size), gpu_size(how->is_interleaved),
               gpu_float(how->is_inverse ? -1 : 1));
}

static void soft_cap(quant_device *d, quant_buffer x, float cap) {
    GPU_LAUNCH(d, &module, "soft_cap_rows", gpu_groups(x.rows), gpu_rows(x), gpu_float(cap));
}

static void unzip(quant_device *d, quant_buffer even, quant_buffer odd, quant_buffer both, size_t size) {
    GPU_LAUNCH(d, &module, "zip_rows", gpu_each_value(even), gpu_rows(both), gpu_rows(even), gpu_rows(odd),
               gpu_size(size), gpu_size(true));
}

static void zip(quant_device *d, quant_buffer both, quant_buffer even, quant_buffer odd, size_t size) {
    GPU_LAUNCH(d, &module, "zip_rows", gpu_each_value(even), gpu_rows(both), gpu_rows(even), gpu_rows(odd),
               gpu_size(size), gpu_size(false));
}

static void interleave(quant_device *d, quant_buffer out, quant_buffer x, size_t size) {
    GPU_LAUNCH(d, &module, "interleave_rows", gpu_each(out.rows * x.columns), gpu_rows(out), gpu_rows(x),
               gpu_size(size));
}

static void move_picks(quant_device *d, const char *kernel, quant_buffer out, quant_buffer x,
                       quant_buffer picks, bool is_weighted) {
    GPU_LAUNCH(d, &module, kernel, gpu_each(picks.rows * out.columns), gpu_rows(out), gpu_rows(x),
               gpu_rows(picks), gpu_size(is_weighted));
}

static void gather(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted) {
    move_picks(d, "gather_rows", out, x, picks, is_weighted);
}

static void scatter(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer picks, bool is_weighted) {
    move_picks(d, "scatter_rows", out, x, picks, is_weighted);
}

void gpu_add_rows(quant_device *table) {
    table->clear = clear;
    table->copy = copy;
    table->scale = scale;
    table->add = add;
    table->add_dot = add_dot;
    table->clamp = clamp;
    table->center = center;
    table->norm = norm;
    table->norm_backward = norm_backward;
    table->rope = rope;
    table->soft_cap = soft_cap;
    table->unzip = unzip;
    table->zip = zip;
    table->interleave = interleave;
    table->gather = gather;
    table->scatter = scatter;
}
