#include "inspect/diff/depth.h"

#include "libgguf/support/memory.h"

/* Each token counts alike. Otherwise the first, whose state is up to a hundred times larger than the others
 * in many models, would hide them all. */
static void add_token(diff_depth *depth, const quant_comparison *pieces, size_t count) {
    diff_sums own = { 0 };
    for (const quant_comparison *p = pieces; p < pieces + count; p++) {
        double a = p->units[0], b = p->units[1], d = GGUF_MAX(a, b);
        diff_sums_merge(&own, &(diff_sums){ p->aa * a * a, p->bb * b * b, p->ab * a * b, p->dd * d * d });
        for (int side = 0; side < 2; side++) {
            depth->peaks[side] = GGUF_MAX(depth->peaks[side], p->peaks[side]);
            depth->is_broken[side] |= p->is_broken[side] != 0;
        }
    }
    double unit = own.aa > 0 ? own.aa : own.bb;
    if (unit > 0)
        diff_sums_merge(&depth->sums, &(diff_sums){ 1, own.bb / unit, own.ab / unit, own.dd / unit });
}

static void compare(quant_device *d, quant_buffer out, const run_array states[2], size_t width) {
    quant_buffer a = run_array_attach(d, states[0], out.rows, width),
                 b = run_array_attach(d, states[1], out.rows, width);
    for (size_t first = 0, at = 0; first < width;
         first += QUANT_MOST_COMPARED, at += QUANT_COMPARISON_COLUMNS) {
        size_t count = GGUF_MIN(width - first, QUANT_MOST_COMPARED);
        d->compare(d, quant_buffer_columns(out, at, QUANT_COMPARISON_COLUMNS),
                   quant_buffer_columns(a, first, count), quant_buffer_columns(b, first, count));
    }
    run_array_detach(d, states[0], a);
    run_array_detach(d, states[1], b);
}

bool diff_depth_add(diff_depth *depth, quant_device *d, const run_array states[2], size_t tokens,
                    size_t width, gguf_error *err) {
    size_t pieces = gguf_div_up(width, QUANT_MOST_COMPARED);
    quant_comparison *found = gguf_alloc(tokens * pieces, sizeof *found, err);
    quant_buffer out = quant_buffer_of(found ? d->allocate(d, tokens * pieces * sizeof *found, err) : NULL,
                                       tokens, pieces * QUANT_COMPARISON_COLUMNS);
    if (out.memory) {
        compare(d, out, states, width);
        d->read(d, found, out);
    }
    bool ok = out.memory && d->finish(d, err);
    for (size_t t = 0; ok && t < tokens; t++) add_token(depth, found + t * pieces, pieces);
    d->release(d, out.memory);
    free(found);
    return ok;
}
