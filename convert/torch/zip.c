/* The central directory of a zip archive. PyTorch leaves the sizes in local headers 0, so only the directory
 * knows them. The file ends with
 *
 *   an entry for each record   "PK\1\2", 46 bytes, then its name, extra fields and comment
 *   ZIP64 end record           "PK\6\6", 56 bytes      } if a number may be too large
 *   ZIP64 locator              "PK\6\7", 20 bytes      } for the end record
 *   end record                 "PK\5\6", 22 bytes, then a comment */
#include "convert/torch/archive.h"

enum { ENTRY_BYTES = 46, END64_BYTES = 56, LOCATOR_BYTES = 20, END_BYTES = 22 };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED = 1, ZIP64_FIELD = 1 };
enum { MAX_DIRECTORY_MIB = 64 };

static bool refuse_directory(gguf_error *err) {
    return gguf_fail(err, GGUF_ERR_FORMAT, "its zip directory is invalid" ARCHIVE_DAMAGED);
}

static bool read_end(const gguf_infile *file, const char *tail, size_t tail_size, uint64_t *offset,
                     uint64_t *size, gguf_error *err) {
    size_t at = tail_size < END_BYTES ? 0 : tail_size - END_BYTES;
    while (at && memcmp(tail + at, "PK\5\6", 4) != 0) at--;
    if (!at)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the file is cut short: its zip directory is missing; download it again");
    *size = archive_number(tail + at + 12, 4);
    *offset = archive_number(tail + at + 16, 4);
    if (at >= LOCATOR_BYTES && memcmp(tail + at - LOCATOR_BYTES, "PK\6\7", 4) == 0) {
        char end[END64_BYTES];
        uint64_t place = archive_number(tail + at - LOCATOR_BYTES + 8, 8);
        if (place > file->size || file->size - place < sizeof end) return refuse_directory(err);
        if (!gguf_infile_read(file, place, end, sizeof end, err)) return false;
        if (memcmp(end, "PK\6\6", 4) != 0) return refuse_directory(err);
        *size = archive_number(end + 40, 8);
        *offset = archive_number(end + 48, 8);
    }
    if (*offset > file->size || *size > file->size - *offset) return refuse_directory(err);
    return *size <= MAX_DIRECTORY_MIB * GGUF_MIB ||
           gguf_fail(err, GGUF_ERR_FORMAT, "its zip directory passes the limit of %d MiB" ARCHIVE_DAMAGED,
                     MAX_DIRECTORY_MIB);
}

static bool find_directory(const gguf_infile *file, uint64_t *offset, uint64_t *size, gguf_error *err) {
    size_t tail_size = (size_t)GGUF_MIN(file->size, LOCATOR_BYTES + END_BYTES + UINT16_MAX);
    char *tail = gguf_alloc(tail_size, 1, err);
    bool ok = tail && gguf_infile_read(file, file->size - tail_size, tail, tail_size, err) &&
              read_end(file, tail, tail_size, offset, size, err);
    free(tail);
    return ok;
}

/* Numbers that are all ones in the entry follow in an extra field, in this order. */
static void widen(archive_record *record, const char *extra, size_t size) {
    uint64_t *numbers[] = { &record->size, &record->packed_size, &record->offset };
    for (size_t at = 0, end; at + 4 <= size; at = end) {
        end = GGUF_MIN(at + 4 + (size_t)archive_number(extra + at + 2, 2), size);
        if (archive_number(extra + at, 2) != ZIP64_FIELD) continue;
        at += 4;
        for (size_t i = 0; i < GGUF_COUNT_OF(numbers) && at + 8 <= end; i++) {
            if (*numbers[i] != UINT32_MAX) continue;
            *numbers[i] = archive_number(extra + at, 8);
            at += 8;
        }
    }
}

static bool add_entry(archive *a, const char *entry, gguf_str name, size_t extra_size, gguf_error *err) {
    const char *end = name.data + name.size, *slash = memchr(name.data, '/', name.size);
    if (!slash || end[-1] == '/') return true;
    archive_record *record = archive_add(a, (gguf_str){ slash + 1, (size_t)(end - slash - 1) }, err);
    if (!record) return false;
    uint64_t method = archive_number(entry + 10, 2);
    if ((method != STORED && method != DEFLATED) || archive_number(entry + 8, 2) & ENCRYPTED)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "its record %s is encrypted, or compressed by a method other than deflate; use the "
                         "file as PyTorch wrote it",
                         record->name);
    record->is_deflated = method == DEFLATED;
    record->crc = (uint32_t)archive_number(entry + 16, 4);
    record->packed_size = archive_number(entry + 20, 4);
    record->size = archive_number(entry + 24, 4);
    record->offset = archive_number(entry + 42, 4);
    widen(record, end, extra_size);
    return (record->offset <= a->file.size && record->packed_size <= a->file.size - record->offset &&
            (record->is_deflated || record->size == record->packed_size)) ||
           refuse_directory(err);
}

static bool add_entries(archive *a, const char *entry, size_t left, gguf_error *err) {
    for (size_t size; left; entry += size, left -= size) {
        if (left < ENTRY_BYTES || memcmp(entry, "PK\1\2", 4) != 0) return refuse_directory(err);
        gguf_str name = { entry + ENTRY_BYTES, (size_t)archive_number(entry + 28, 2) };
        size_t extra_size = (size_t)archive_number(entry + 30, 2);
        size = ENTRY_BYTES + name.size + extra_size + (size_t)archive_number(entry + 32, 2);
        if (size > left) return refuse_directory(err);
        if (!add_entry(a, entry, name, extra_size, err)) return false;
    }
    return true;
}

bool archive_read_directory(archive *a, gguf_error *err) {
    uint64_t offset, size;
    char *entries = find_directory(&a->file, &offset, &size, err) ? gguf_alloc((size_t)size, 1, err) : NULL;
    bool ok = entries && gguf_infile_read(&a->file, offset, entries, (size_t)size, err) &&
              add_entries(a, entries, (size_t)size, err);
    free(entries);
    return ok;
}
