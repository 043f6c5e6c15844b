#include "convert/transcode.h"

#include <inttypes.h>

#include "convert/zeros.h"
#include "quant/encode/encode.h"

/* A piece this large stays in a core's cache from the read to the write. */
enum { PIECE_VALUES = 1 << 17, MAX_TILE_VALUES = 1 << 21 };

/* One tensor, cut into pieces of whole rows. A piece stays within one expert. */
typedef struct {
    transcode_item item;
    uint64_t piece_rows, pieces_per_expert;
    size_t end_piece; /* Counted over all tensors, so that no thread waits at the end of one. */
} stream;

typedef struct {
    const gguf_source *source;
    const gguf_plan *plan;
    gguf_writer *writer;
    gguf_env progress; /* With no listener, if there is no label. */
    stream *streams;
    zero_watch *watches;
    uint64_t values;
    uint64_t stored_bytes, float_bytes, encoded_bytes; /* The most that a piece needs. */
    char *buffers;                                     /* Those three, for each worker. */
} job;

static uint64_t buffer_bytes(const job *j) { return j->stored_bytes + j->float_bytes + j->encoded_bytes; }

bool transcode_read(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                    void *out, gguf_error *err) {
    if (!gguf_source_read(source, tensor, first_row, rows, out, err)) return false;
    if (!quant_can_decode(tensor->dtype) ||
        quant_is_finite(tensor->dtype, out, (size_t)(rows * tensor->shape[0])))
        return true;
    for (const char *row = out; quant_is_finite(tensor->dtype, row, (size_t)tensor->shape[0]); first_row++)
        row += gguf_tensor_row_bytes(tensor);
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "row %" PRIu64
                   " holds NaN or infinity; the weights are damaged, so download or export them again",
                   first_row);
    gguf_error_set_tensor(err, tensor->name);
    return gguf_fail_in_file(err, source->path);
}

bool transcode_read_floats(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row,
                           size_t rows, float *out, gguf_error *err) {
    if (tensor->dtype == GGUF_F32) return transcode_read(source, tensor, first_row, rows, out, err);
    if (!quant_can_decode(tensor->dtype)) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "%s is no type for weights; convert it again",
                       gguf_dtype_name(tensor->dtype));
        gguf_error_set_tensor(err, tensor->name);
        return gguf_fail_in_file(err, source->path);
    }
    void *stored = gguf_alloc_aligned(rows, (size_t)gguf_tensor_row_bytes(tensor), err);
    bool ok = stored && transcode_read(source, tensor, first_row, rows, stored, err);
    if (ok) quant_decode(tensor->dtype, stored, out, rows * (size_t)tensor->shape[0]);
    free(stored);
    return ok;
}

void transcode_error_too_large(gguf_error *err, const gguf_source *source, const gguf_tensor *planned) {
    gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                   "it holds a value too large for %s; give it a wider type, such as %s",
                   gguf_dtype_name(planned->dtype), planned->dtype == GGUF_BF16 ? "f32" : "bf16");
    gguf_error_set_tensor(err, planned->name);
    gguf_error_set_file(err, source->path);
}

static size_t tensor_of_piece(const job *j, size_t piece) {
    size_t low = 0;
    for (size_t high = j->plan->tensor_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (j->streams[middle].end_piece <= piece)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool transcode_piece(void *context, size_t piece, unsigned worker, gguf_error *err) {
    const job *j = context;
    size_t index = tensor_of_piece(j, piece);
    const stream *s = &j->streams[index];
    const gguf_tensor *from = s->item.from, *to = &j->plan->tensors[index];
    piece -= index ? s[-1].end_piece : 0;
    uint64_t expert = piece / s->pieces_per_expert, row = piece % s->pieces_per_expert * s->piece_rows;
    size_t rows = (size_t)GGUF_MIN(s->piece_rows, to->shape[1] - row), columns = (size_t)to->shape[0];
    row += expert * to->shape[1];

    char *data = j->buffers + worker * buffer_bytes(j);
    if (!transcode_read(j->source, from, row, rows, data, err)) return false;
    zeros_see_read(&j->watches[index], from->dtype, data, rows * columns);
    if (from->dtype != to->dtype) {
        float *values = (void *)(data + j->stored_bytes);
        quant_decode(from->dtype, data, values, rows * columns);
        data += j->stored_bytes + j->float_bytes;
        const float *importance = s->item.importance ? s->item.importance + expert * columns : NULL;
        if (!quant_encode(to->dtype, values, rows, columns, importance, data)) {
            transcode_error_too_large(err, j->source, to);
            return false;
        }
    }
    zeros_see_written(&j->watches[index], to->dtype, data, rows * columns);
    gguf_progress_advance(&j->progress, rows * columns, to->name);
    return gguf_writer_put(j->writer, index, row, rows, data, err);
}

static bool check_types(const gguf_tensor *from, const gguf_tensor *to, gguf_error *err) {
    if (from->dtype == to->dtype || (quant_can_decode(from->dtype) && quant_can_encode(to->dtype)))
        return true;
    gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                   "%s cannot be turned into %s; start from an F32, F16 or BF16 model",
                   gguf_dtype_name(from->dtype), gguf_dtype_name(to->dtype));
    return gguf_fail_in_tensor(err, to->name);
}

static void cut_into_pieces(job *j, stream *s, const gguf_tensor *to) {
    uint64_t columns = to->shape[0];
    bool copies = s->item.from->dtype == to->dtype;
    /* Rows too long for a full tile leave lanes idle, rather than take more memory. */
    uint64_t least = copies ? 1 : GGUF_MAX(GGUF_MIN(QUANT_TILE_ROWS, MAX_TILE_VALUES / columns), 1);
    s->piece_rows = GGUF_MAX(PIECE_VALUES / columns / QUANT_TILE_ROWS * QUANT_TILE_ROWS, least);
    s->pieces_per_expert = gguf_div_up(to->shape[1], s->piece_rows);
    s->end_piece += (size_t)(s->pieces_per_expert * to->shape[2] * to->shape[3]);

    uint64_t values = s->piece_rows * columns;
    j->values += gguf_tensor_values(to);
    j->stored_bytes =
        GGUF_MAX(j->stored_bytes, gguf_round_up(gguf_dtype_bytes(s->item.from->dtype, values), 64));
    if (copies) return;
    j->float_bytes = GGUF_MAX(j->float_bytes, gguf_round_up(values * sizeof(float), 64));
    j->encoded_bytes = GGUF_MAX(j->encoded_bytes, gguf_round_up(gguf_dtype_bytes(to->dtype, values), 64));
}

static bool plan_streams(job *j, const transcode_item *items, gguf_error *err) {
    for (size_t i = 0; i < j->plan->tensor_count; i++) {
        const gguf_tensor *to = &j->plan->tensors[i];
        stream *s = &j->streams[i];
        s->item = items ? items[i] : (transcode_item){ .from = gguf_source_tensor(j->source, to->name) };
        s->end_piece = i ? s[-1].end_piece : 0;
        if (!s->item.from || !gguf_tensor_values(to) || !gguf_plan_writes(j->plan, i)) continue;
        if (!check_types(s->item.from, to, err)) return gguf_fail_in_file(err, j->source->path);
        cut_into_pieces(j, s, to);
    }
    return true;
}

bool transcode(const gguf_source *source, const gguf_plan *plan, const transcode_item *items,
               gguf_writer *writer, const char *label, const gguf_env *env, gguf_error *err) {
    job j = { .source = source,
              .plan = plan,
              .writer = writer,
              .progress = { .listener = label ? env->listener : NULL },
              .streams = gguf_alloc(plan->tensor_count, sizeof(stream), err) };
    bool ok = j.streams && (j.watches = gguf_alloc(plan->tensor_count, sizeof *j.watches, err)) &&
              plan_streams(&j, items, err);
    if (ok && j.values) {
        size_t workers = gguf_env_fit(env, 0, buffer_bytes(&j), gguf_pool_threads(env->pool), err);
        j.buffers = workers ? gguf_alloc_aligned(workers, (size_t)buffer_bytes(&j), err) : NULL;
        gguf_progress_begin(&j.progress, label, j.values, "weights");
        ok =
            j.buffers && gguf_pool_try(env->pool, (unsigned)workers,
                                       j.streams[plan->tensor_count - 1].end_piece, transcode_piece, &j, err);
        gguf_progress_end(&j.progress);
        if (ok) zeros_note(j.watches, plan, source, env);
    }
    free(j.buffers);
    free(j.watches);
    free(j.streams);
    return ok;
}
