/* The named records of a PyTorch file, which is usually a zip archive. */
#ifndef CONVERT_TORCH_ARCHIVE_H
#define CONVERT_TORCH_ARCHIVE_H

#include <pthread.h>
#include <stdatomic.h>

#include "libgguf/support/infile.h"
#include "libgguf/support/str.h"

#define ARCHIVE_DAMAGED ", so the file is damaged; download it again"

typedef struct {
    const char *name;
    uint64_t size, packed_size;
    uint64_t offset; /* Where its local header is, or once is_ready is set, where its bytes are. */
    uint32_t crc;
    bool is_deflated;
    atomic_bool is_ready;
} archive_record;

typedef struct {
    gguf_infile file;
    gguf_infile inflated; /* A scratch file, which has no name. */
    pthread_mutex_t lock;
    archive_record *records;
    size_t count, capacity;
    gguf_strmap index;
    gguf_arena arena; /* The names. */
} archive;

/* With no records yet. */
archive *archive_open(const char *path, gguf_env *env, gguf_error *err);
void archive_close(archive *a); /* Accepts NULL. */

/* Lists the records of a zip archive, by their names within its one folder. */
bool archive_read_directory(archive *a, gguf_error *err);
/* A record of zeros, valid until the next is added. */
archive_record *archive_add(archive *a, gguf_str name, gguf_error *err);
/* NULL if no record has that name. */
archive_record *archive_find(const archive *a, gguf_str name);

/* The range lies inside the record. The first read of a record checks its CRC, and inflates it into the
 * scratch file if it is deflated, since rows are read in any order. Thread-safe. */
bool archive_read(archive *a, archive_record *record, uint64_t offset, void *out, size_t size,
                  gguf_error *err);

/* A little-endian number of `size` bytes. */
static inline uint64_t archive_number(const void *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

#endif
