#include "run/model/array.h"

#include <string.h>

static quant_buffer kept_rows(run_array x, size_t rows, size_t columns) {
    return (quant_buffer){ x.kept, x.offset, rows, columns, columns };
}

quant_buffer run_array_attach(quant_device *d, run_array x, size_t rows, size_t columns) {
    return x.kept ? kept_rows(x, rows, columns) : quant_attach_rows(d, x.host, rows, columns);
}

void run_array_detach(quant_device *d, run_array x, quant_buffer rows) {
    if (!x.kept) d->detach(d, rows.memory);
}

void run_array_store(quant_device *d, run_array x, quant_buffer rows) {
    if (!x.kept) quant_read_back(d, x.host, rows);
}

void run_array_get(quant_device *d, quant_buffer out, run_array x) {
    if (x.kept)
        d->copy(d, out, kept_rows(x, out.rows, out.columns));
    else
        d->write(d, out, x.host);
}

void run_array_set(quant_device *d, run_array x, quant_buffer rows) {
    if (x.kept)
        d->copy(d, kept_rows(x, rows.rows, rows.columns), rows);
    else
        d->read(d, x.host, rows);
}

bool run_array_fetch(quant_device *d, run_array x, size_t floats, gguf_error *err) {
    if (x.kept) d->read(d, x.host, kept_rows(x, 1, floats));
    return d->finish(d, err);
}

void run_array_send(quant_device *d, run_array x, size_t floats) {
    if (x.kept) d->write(d, kept_rows(x, 1, floats), x.host);
}

void run_array_clear(quant_device *d, run_array x, size_t floats) {
    if (x.kept)
        d->clear(d, kept_rows(x, 1, floats));
    else
        memset(x.host, 0, floats * sizeof *x.host);
}

void run_array_copy(quant_device *d, run_array out, run_array x, size_t floats) {
    if (out.kept)
        run_array_get(d, kept_rows(out, 1, floats), x);
    else if (x.kept)
        run_array_set(d, out, kept_rows(x, 1, floats));
    else
        memmove(out.host, x.host, floats * sizeof *x.host);
}
