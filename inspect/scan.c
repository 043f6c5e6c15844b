#include "inspect/scan.h"

#include "libgguf/reader.h"

enum { PIECE_BYTES = 1 << 18 }; /* Small enough to be still in the core's cache when it is visited. */

typedef struct {
    const gguf_source *source;
    const gguf_shard *shards; /* NULL unless it is a GGUF. */
    inspect_visitor *visit;
    void *context;
    const gguf_env *env;
    void *buffer;
} scan;

/* A GGUF is read by blocks, since one row may be as long as the file. Other sources give only whole rows. */
static uint64_t values_per_piece(const scan *s, const gguf_tensor *tensor) {
    uint64_t unit =
        s->shards ? gguf_dtype_info_of(tensor->dtype)->block_values : GGUF_MAX(tensor->shape[0], 1);
    /* A converted tensor may be gathered from all over its source, so take more at once. */
    uint64_t bytes = s->shards ? PIECE_BYTES : 32 * PIECE_BYTES;
    return GGUF_MIN(unit * gguf_div_up(bytes, gguf_dtype_bytes(tensor->dtype, unit)),
                    gguf_tensor_values(tensor));
}

static bool read_piece(const scan *s, const gguf_tensor *tensor, const inspect_piece *piece,
                       gguf_error *err) {
    if (!s->shards)
        return gguf_source_read(s->source, tensor, piece->first_value / tensor->shape[0],
                                piece->values / tensor->shape[0], s->buffer, err);
    const gguf_shard *shard = &s->shards[tensor->shard];
    uint64_t start = shard->data_offset + shard->offsets[piece->tensor - shard->first_tensor];
    return gguf_infile_read(&shard->file, start + gguf_dtype_bytes(tensor->dtype, piece->first_value),
                            s->buffer, piece->size, err);
}

static bool scan_tensor(const scan *s, size_t index, gguf_error *err) {
    const gguf_tensor *tensor = &s->source->tensors[index];
    uint64_t total = gguf_tensor_values(tensor), step = total ? values_per_piece(s, tensor) : 0;
    for (inspect_piece piece = { index, .bytes = s->buffer }; !piece.is_last; piece.first_value += step) {
        piece.values = (size_t)GGUF_MIN(step, total - piece.first_value);
        piece.size = (size_t)gguf_dtype_bytes(tensor->dtype, piece.values);
        piece.is_last = piece.first_value + piece.values == total;
        if (total && !read_piece(s, tensor, &piece, err)) return gguf_fail_in_tensor(err, tensor->name);
        s->visit(s->context, &piece);
        gguf_progress_advance(s->env, piece.size, tensor->name);
    }
    return true;
}

bool inspect_scan(const gguf_source *source, inspect_visitor *visit, void *context, const char *label,
                  const gguf_env *env, gguf_error *err) {
    size_t shard_count;
    scan s = { source, gguf_source_shards(source, &shard_count), visit, context, env };
    uint64_t total = 0, largest = 0;
    for (size_t i = 0; i < source->tensor_count; i++) {
        const gguf_tensor *tensor = &source->tensors[i];
        if (!gguf_tensor_values(tensor)) continue;
        uint64_t bytes = gguf_dtype_bytes(tensor->dtype, values_per_piece(&s, tensor));
        largest = GGUF_MAX(largest, bytes);
        total += gguf_tensor_bytes(tensor);
    }
    if (!(s.buffer = gguf_alloc_aligned((size_t)largest, 1, err))) return false;
    bool ok = true;
    gguf_progress_begin(env, label, total, "B");
    for (size_t i = 0; ok && i < source->tensor_count; i++) ok = scan_tensor(&s, i, err);
    gguf_progress_end(env);
    free(s.buffer);
    return ok;
}
