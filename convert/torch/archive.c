#include "convert/torch/archive.h"

#include <errno.h>
#include <unistd.h>
#include <zlib.h>

#include "libgguf/support/outfile.h"

enum { LOCAL_HEADER_BYTES = 30, PIECE_BYTES = 1 << 17 };

archive *archive_open(const char *path, gguf_env *env, gguf_error *err) {
    archive *a = gguf_alloc(1, sizeof *a, err);
    if (!a) return NULL;
    *a = (archive){ .lock = PTHREAD_MUTEX_INITIALIZER };
    if (gguf_infile_open(&a->file, path, env, err)) return a;
    archive_close(a);
    return NULL;
}

void archive_close(archive *a) {
    if (!a) return;
    gguf_infile_close(&a->file);
    gguf_infile_close(&a->inflated);
    pthread_mutex_destroy(&a->lock);
    gguf_strmap_free(&a->index);
    gguf_arena_free(&a->arena);
    free(a->records);
    free(a);
}

archive_record *archive_add(archive *a, gguf_str name, gguf_error *err) {
    archive_record *records = gguf_grow(a->records, &a->capacity, a->count + 1, sizeof *records, err);
    if (!records) return NULL;
    a->records = records;
    uint32_t earlier;
    name.data = gguf_arena_copy(&a->arena, name.data, name.size, err);
    if (!name.data || !gguf_strmap_add(&a->index, name, (uint32_t)a->count, &earlier, err)) return NULL;
    if (earlier != GGUF_STRMAP_NONE) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "it has two records named %s" ARCHIVE_DAMAGED, name.data);
        return NULL;
    }
    records[a->count] = (archive_record){ .name = name.data };
    return &records[a->count++];
}

archive_record *archive_find(const archive *a, gguf_str name) {
    uint32_t number = gguf_strmap_find(&a->index, name);
    return number == GGUF_STRMAP_NONE ? NULL : &a->records[number];
}

static bool refuse_record(const archive_record *record, const char *fault, gguf_error *err) {
    return gguf_fail(err, GGUF_ERR_FORMAT, "its record %s %s" ARCHIVE_DAMAGED, record->name, fault);
}

/* The local header's name and extra field need not be as long as those in the directory. */
static bool find_data(const archive *a, const archive_record *record, uint64_t *start, gguf_error *err) {
    char header[LOCAL_HEADER_BYTES];
    if (!gguf_infile_read(&a->file, record->offset, header, sizeof header, err)) return false;
    *start = record->offset + sizeof header + archive_number(header + 26, 2) + archive_number(header + 28, 2);
    return (memcmp(header, "PK\3\4", 4) == 0 && *start + record->packed_size <= a->file.size) ||
           refuse_record(record, "is not where the directory puts it", err);
}

static bool sum_stored(const archive *a, const archive_record *record, uint64_t start, Bytef *piece,
                       uLong *crc, gguf_error *err) {
    for (uint64_t done = 0; done < record->size; done += PIECE_BYTES) {
        size_t size = (size_t)GGUF_MIN(record->size - done, PIECE_BYTES);
        if (!gguf_infile_read(&a->file, start + done, piece, size, err)) return false;
        *crc = crc32(*crc, piece, (uInt)size);
    }
    return true;
}

static bool open_scratch(gguf_infile *file, gguf_error *err) {
    const char *folder = getenv("TMPDIR");
    char *path = gguf_format(err, "%s/ggufkit-inflated-XXXXXX", folder && *folder ? folder : "/tmp");
    int fd = path ? mkstemp(path) : -1;
    if (fd >= 0) {
        unlink(path);
        *file = (gguf_infile){ path, fd };
        return true;
    }
    if (path) gguf_error_set_errno(err, errno, path, "create a scratch file in TMPDIR");
    free(path);
    return false;
}

/* Appends the record to the scratch file. `pieces` has room for two. */
static bool inflate_record(archive *a, const archive_record *record, uint64_t start, Bytef *pieces,
                           uLong *crc, gguf_error *err) {
    if (!a->inflated.path && !open_scratch(&a->inflated, err)) return false;
    z_stream stream = { 0 };
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return gguf_fail_memory(err);
    Bytef *out = pieces + PIECE_BYTES;
    uint64_t taken = 0, made = 0;
    int status = Z_OK;
    bool ok = true;
    while (ok && status == Z_OK && made <= record->size) {
        if (!stream.avail_in) {
            stream.next_in = pieces;
            stream.avail_in = (uInt)GGUF_MIN(record->packed_size - taken, PIECE_BYTES);
            if (!(ok = gguf_infile_read(&a->file, start + taken, pieces, stream.avail_in, err))) break;
            taken += stream.avail_in;
        }
        stream.next_out = out;
        stream.avail_out = PIECE_BYTES;
        status = inflate(&stream, Z_NO_FLUSH);
        uInt size = PIECE_BYTES - stream.avail_out;
        *crc = crc32(*crc, out, size);
        ok = gguf_write_fully(a->inflated.fd, a->inflated.path, a->inflated.size + made, out, size, err);
        made += size;
    }
    inflateEnd(&stream);
    return ok && ((status == Z_STREAM_END && made == record->size) ||
                  refuse_record(record, "does not inflate to its size", err));
}

static bool make_ready(archive *a, archive_record *record, gguf_error *err) {
    uint64_t start;
    uLong crc = 0;
    Bytef *pieces = gguf_alloc_aligned(2, PIECE_BYTES, err);
    /* PyTorch can be told not to compute the sums, and then writes 0. A remote record is only sampled. */
    bool has_sum = record->is_deflated || (record->crc && a->file.fd >= 0);
    bool ok = pieces && find_data(a, record, &start, err) &&
              (record->is_deflated ? inflate_record(a, record, start, pieces, &crc, err)
                                   : !has_sum || sum_stored(a, record, start, pieces, &crc, err));
    free(pieces);
    if (!ok) return false;
    if (has_sum && crc != record->crc) return refuse_record(record, "fails its CRC check", err);
    record->offset = record->is_deflated ? a->inflated.size : start;
    if (record->is_deflated) a->inflated.size += record->size;
    record->is_ready = true;
    return true;
}

bool archive_read(archive *a, archive_record *record, uint64_t offset, void *out, size_t size,
                  gguf_error *err) {
    if (!record->is_ready) {
        pthread_mutex_lock(&a->lock);
        bool ok = record->is_ready || make_ready(a, record, err);
        pthread_mutex_unlock(&a->lock);
        if (!ok) return gguf_fail_in_file(err, a->file.path);
    }
    return gguf_infile_read(record->is_deflated ? &a->inflated : &a->file, record->offset + offset, out, size,
                            err);
}
