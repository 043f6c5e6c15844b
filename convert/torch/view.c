#include "convert/torch/view.h"

bool torch_view_check(const torch_view *view, const hf_tensor *tensor, gguf_error *err) {
    uint64_t room = view->storage->size / hf_tensor_bytes(tensor, 1), last = view->offset;
    if (!hf_tensor_values(tensor)) return true;
    bool fits = last < room;
    for (uint32_t i = 0; fits && i < tensor->rank; i++) {
        fits = !view->strides[i] || tensor->shape[i] - 1 <= (room - 1 - last) / view->strides[i];
        last += (tensor->shape[i] - 1) * view->strides[i];
    }
    return fits || gguf_fail(err, GGUF_ERR_FORMAT, "it reaches past the end of its storage" ARCHIVE_DAMAGED);
}

/* Where value number `index` lies in the storage. */
static uint64_t place_of(const torch_view *view, const hf_tensor *tensor, uint64_t index) {
    uint64_t place = view->offset;
    for (uint32_t i = tensor->rank; i-- > 0; index /= tensor->shape[i])
        place += index % tensor->shape[i] * view->strides[i];
    return place;
}

/* The length of the view's contiguous runs: the product of its last dimensions that are stored in order. */
static uint64_t run_length(const torch_view *view, const hf_tensor *tensor) {
    uint64_t run = 1;
    for (uint32_t i = tensor->rank; i-- > 0 && (view->strides[i] == run || tensor->shape[i] == 1);)
        run *= tensor->shape[i];
    return run;
}

/* Copies `count` values that are `stride` apart in the storage to places `out_stride` apart. */
static bool gather(const torch_view *view, size_t size, uint64_t place, uint64_t stride, size_t count,
                   char *out, size_t out_stride, gguf_error *err) {
    char buffer[1 << 13];
    size_t step = stride ? (size_t)((sizeof buffer / size - 1) / stride) + 1 : count;
    for (size_t done = 0; done < count; done += step) {
        size_t values = GGUF_MIN(step, count - done);
        if (!archive_read(view->archive, view->storage, (place + done * stride) * size, buffer,
                          (size_t)((values - 1) * stride + 1) * size, err))
            return false;
        for (size_t i = 0; i < values; i++)
            memcpy(out + (done + i) * out_stride * size, buffer + i * stride * size, size);
    }
    return true;
}

bool torch_view_read(const torch_view *view, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                     gguf_error *err) {
    size_t size = (size_t)hf_tensor_bytes(tensor, 1);
    uint32_t rank = tensor->rank;
    uint64_t run = run_length(view, tensor), columns = hf_tensor_columns(tensor);
    uint64_t height = rank > 1 ? tensor->shape[rank - 2] : 1;
    uint64_t across = rank ? view->strides[rank - 1] : 1, down = rank > 1 ? view->strides[rank - 2] : 0;
    bool ok = true;
    for (uint64_t at = first, end = first + count, done; ok && at < end; at += done) {
        uint64_t place = place_of(view, tensor, at);
        uint64_t rows = at % columns ? 0 : GGUF_MIN((end - at) / columns, height - at / columns % height);
        char *target = (char *)out + (at - first) * size;
        if (run >= columns) {
            done = GGUF_MIN(run - at % run, end - at);
            ok = archive_read(view->archive, view->storage, place * size, target, (size_t)done * size, err);
        } else if (rows > 1 && down < across) { /* Stored by column, so read by column. */
            done = rows * columns;
            for (size_t i = 0; ok && i < columns; i++)
                ok = gather(view, size, place + i * across, down, (size_t)rows, target + i * size,
                            (size_t)columns, err);
        } else {
            done = GGUF_MIN(columns - at % columns, end - at);
            ok = gather(view, size, place, across, (size_t)done, target, 1, err);
        }
    }
    return ok;
}
