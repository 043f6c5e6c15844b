#include "convert/export/shards.h"

#include "libgguf/support/json_writer.h"
#include "libgguf/support/show.h"

#define SINGLE "model.safetensors"

enum { PIECE_VALUES = 1 << 17, BUFFERS_A_PIECE = 6 };
/* No header takes more, beside the names. */
enum { HEADER_BYTES = 64, ENTRY_BYTES = 128 + sizeof(hf_shape_text) };

typedef struct {
    const hf_tensor *tensor;
    size_t shard;
    uint64_t offset; /* In the shard's data. */
} placed;

typedef struct {
    const hf_store *store;
    export_folder *folder;
    placed *places; /* For each tensor, by shard. */
    size_t shards;
    uint64_t data_bytes;
} job;

static uint64_t bytes_of(const hf_tensor *tensor) {
    return hf_tensor_bytes(tensor, hf_tensor_values(tensor));
}

/* Wide types first, so that every tensor is aligned. */
static int in_file_order(const void *left, const void *right) {
    const placed *a = left, *b = right;
    if (a->shard != b->shard) return a->shard < b->shard ? -1 : 1;
    int narrower = (int)b->tensor->element->bits - (int)a->tensor->element->bits;
    return narrower ? narrower : (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static bool place_tensors(job *j, uint64_t max_bytes, gguf_error *err) {
    uint64_t used = HEADER_BYTES;
    j->shards = 1;
    for (size_t i = 0; i < j->store->count; i++) {
        const hf_tensor *tensor = &j->store->tensors[i];
        uint64_t bytes = bytes_of(tensor) + ENTRY_BYTES + strlen(tensor->name);
        if (max_bytes && HEADER_BYTES + bytes > max_bytes) {
            gguf_error_set(err, GGUF_ERR_ARGUMENT, "it needs a file of %s; raise --split-max-size",
                           show_bytes(HEADER_BYTES + bytes).text);
            return gguf_fail_in_tensor(err, tensor->name);
        }
        if (max_bytes && used + bytes > max_bytes) {
            j->shards++;
            used = HEADER_BYTES;
        }
        used += bytes;
        j->data_bytes += bytes_of(tensor);
        j->places[i] = (placed){ tensor, j->shards - 1 };
    }
    qsort(j->places, j->store->count, sizeof *j->places, in_file_order);
    for (placed *p = j->places + 1; p < j->places + j->store->count; p++)
        if (p->shard == p[-1].shard) p->offset = p[-1].offset + bytes_of(p[-1].tensor);
    return true;
}

static hf_new_name shard_name(const job *j, size_t shard) {
    hf_new_name name = { SINGLE };
    if (j->shards > 1)
        snprintf(name.text, sizeof name.text, "model-%05zu-of-%05zu.safetensors", shard + 1, j->shards);
    return name;
}

static void put_sizes(json_writer *json, const char *name, const uint64_t *sizes, size_t count) {
    json_begin_array(json, name);
    for (size_t i = 0; i < count; i++) json_put_uint(json, NULL, sizes[i]);
    json_end_array(json);
}

typedef void describer(json_writer *json, const job *j, const placed *first, const placed *end);

static void describe_shard(json_writer *json, const job *j, const placed *first, const placed *end) {
    (void)j;
    json_begin_object(json, "__metadata__");
    json_put_text(json, "format", "pt");
    json_end_object(json);
    for (const placed *p = first; p < end; p++) {
        json_begin_object(json, p->tensor->name);
        json_put_text(json, "dtype", p->tensor->element->name);
        put_sizes(json, "shape", p->tensor->shape, p->tensor->rank);
        put_sizes(json, "data_offsets", (uint64_t[]){ p->offset, p->offset + bytes_of(p->tensor) }, 2);
        json_end_object(json);
    }
}

static void describe_index(json_writer *json, const job *j, const placed *first, const placed *end) {
    json_begin_object(json, "metadata");
    json_put_uint(json, "total_size", j->data_bytes);
    json_end_object(json);
    json_begin_object(json, "weight_map");
    for (const placed *p = first; p < end; p++)
        json_put_text(json, p->tensor->name, shard_name(j, p->shard).text);
    json_end_object(json);
}

/* An object in JSON, padded with spaces to a multiple of 8 bytes. */
static bool render(describer *describe, const job *j, const placed *first, const placed *end,
                   gguf_buffer *out, gguf_error *err) {
    json_writer json = { .buffer = out };
    json_begin_object(&json, NULL);
    describe(&json, j, first, end);
    json_end_object(&json);
    gguf_buffer_printf(out, "%*s", (int)(gguf_round_up(out->size, 8) - out->size), "");
    return gguf_buffer_finish(out, err);
}

typedef struct {
    const job *job;
    const hf_tensor *tensor;
    gguf_outfile *file;
    uint64_t offset, piece_values;
} stream;

static bool write_piece(void *context, size_t piece, unsigned worker, gguf_error *err) {
    (void)worker;
    const stream *s = context;
    const hf_store *store = s->job->store;
    uint64_t first = piece * s->piece_values;
    size_t count = (size_t)GGUF_MIN(s->piece_values, hf_tensor_values(s->tensor) - first);
    size_t size = (size_t)hf_tensor_bytes(s->tensor, count);
    void *data = gguf_alloc_aligned(size, 1, err);
    bool ok = data && store->ops->read(store, s->tensor, first, count, data, err) &&
              gguf_outfile_write(s->file, s->offset + hf_tensor_bytes(s->tensor, first), data, size, err);
    gguf_progress_advance(s->job->folder->env, size, s->tensor->name);
    free(data);
    return ok;
}

static bool write_tensors(const job *j, gguf_outfile *file, uint64_t start, const placed *first,
                          const placed *end, gguf_error *err) {
    const gguf_env *env = j->folder->env;
    size_t workers = gguf_env_fit(env, 0, sizeof(float) * BUFFERS_A_PIECE * PIECE_VALUES,
                                  gguf_pool_threads(env->pool), err);
    bool ok = workers > 0;
    for (const placed *p = first; ok && p < end; p++) {
        uint64_t values = hf_tensor_values(p->tensor), columns = hf_tensor_columns(p->tensor);
        if (!values) continue;
        /* Whole rows, since they are computed whole; and eight of them are whole bytes in any type. */
        stream s = { j, p->tensor, file, start + p->offset,
                     columns > PIECE_VALUES / 8 ? PIECE_VALUES : PIECE_VALUES / (8 * columns) * 8 * columns };
        ok = gguf_pool_try(env->pool, (unsigned)workers, (size_t)gguf_div_up(values, s.piece_values),
                           write_piece, &s, err);
    }
    return ok;
}

static bool write_shard(const job *j, const placed *first, const placed *end, gguf_error *err) {
    gguf_buffer header = { 0 };
    bool ok = render(describe_shard, j, first, end, &header, err);
    uint64_t length = header.size, start = sizeof length + length;
    uint64_t bytes = start + end[-1].offset + bytes_of(end[-1].tensor);
    gguf_outfile *file =
        ok ? export_folder_add(j->folder, shard_name(j, first->shard).text, bytes, EXPORT_ANY_ACCESS, err)
           : NULL;
    ok = file && gguf_outfile_write(file, 0, &length, sizeof length, err) &&
         gguf_outfile_write(file, sizeof length, header.data, header.size, err);
    gguf_buffer_free(&header);
    return ok && write_tensors(j, file, start, first, end, err);
}

static bool write_index(const job *j, gguf_error *err) {
    gguf_buffer index = { 0 };
    bool ok = render(describe_index, j, j->places, j->places + j->store->count, &index, err) &&
              export_folder_put(j->folder, SINGLE ".index.json", (gguf_str){ index.data, index.size },
                                EXPORT_ANY_ACCESS, err);
    gguf_buffer_free(&index);
    return ok;
}

bool export_shards(const hf_store *store, uint64_t max_bytes, export_folder *folder, gguf_error *err) {
    job j = { store, folder, gguf_alloc(store->count, sizeof(placed), err) };
    bool ok = j.places && place_tensors(&j, max_bytes, err) && (j.shards == 1 || write_index(&j, err));
    if (ok) {
        const placed *last = j.places + store->count;
        gguf_progress_begin(folder->env, "converting", j.data_bytes, "B");
        for (const placed *first = j.places, *end; ok && first < last; first = end) {
            for (end = first; end < last && end->shard == first->shard;) end++;
            ok = write_shard(&j, first, end, err);
        }
        gguf_progress_end(folder->env);
    }
    free(j.places);
    return ok;
}
