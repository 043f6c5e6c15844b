#include "run/text/data/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "libgguf/support/infile.h"
#include "libgguf/support/text.h"

enum { BLOCK_BYTES = 1 << 16 };

struct data_stream {
    gguf_infile file; /* Closed for a pipe. */
    int fd;
    bool is_gzip, is_in_member, has_ended;
    z_stream gzip;
    gguf_decoder decoder;
    gguf_buffer text;
    size_t taken;      /* The bytes of `text` that the caller has consumed. */
    size_t byte_count; /* How many of `bytes` are yet to be decoded. */
    char compressed[BLOCK_BYTES], bytes[BLOCK_BYTES];
};

/* Adds to the `*size` bytes in `block` until it is full, or the file ends. */
static bool read_block(data_stream *s, char *block, size_t *size, gguf_error *err) {
    while (*size < BLOCK_BYTES) {
        ssize_t got = read(s->fd, block + *size, BLOCK_BYTES - *size);
        if (got == 0) break;
        if (got < 0 && errno != EINTR) return gguf_fail_errno(err, errno, NULL, "read it");
        *size += (size_t)GGUF_MAX(got, 0);
    }
    return gguf_infile_check_unchanged(&s->file, err);
}

/* gzread() would take a damaged header of a later member for the end of the file. */
static bool inflate_block(data_stream *s, gguf_error *err) {
    z_stream *z = &s->gzip;
    z->next_out = (Bytef *)s->bytes + s->byte_count;
    z->avail_out = (uInt)(BLOCK_BYTES - s->byte_count);
    while (z->avail_out) {
        if (!z->avail_in) {
            size_t size = 0;
            if (!read_block(s, s->compressed, &size, err)) return false;
            if (!size && !s->is_in_member) break;
            z->next_in = (Bytef *)s->compressed;
            z->avail_in = (uInt)size;
        }
        int status = inflate(z, Z_NO_FLUSH);
        if (status == Z_MEM_ERROR) return gguf_fail_memory(err);
        if (status != Z_OK && status != Z_STREAM_END)
            return gguf_fail(err, GGUF_ERR_FORMAT, "its gzip data is %s; copy or download it again",
                             status == Z_BUF_ERROR ? "cut short" : "damaged");
        s->is_in_member = status == Z_OK;
        if (!s->is_in_member) inflateReset(z);
    }
    s->byte_count = BLOCK_BYTES - z->avail_out;
    return true;
}

static bool start_inflating(data_stream *s, gguf_error *err) {
    if (inflateInit2(&s->gzip, 16 + MAX_WBITS) != Z_OK) return gguf_fail_memory(err);
    s->is_gzip = true;
    s->gzip.next_in = memcpy(s->compressed, s->bytes, s->byte_count);
    s->gzip.avail_in = (uInt)s->byte_count;
    s->byte_count = 0;
    return true;
}

static bool open_file(data_stream *s, const char *path, gguf_env *env, gguf_error *err) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return (s->fd = open(path, O_RDONLY | O_CLOEXEC)) >= 0 ||
               gguf_fail_errno(err, errno, path, "open it");
    if (!gguf_infile_open(&s->file, path, env, err)) return false;
    s->fd = s->file.fd;
    return true;
}

data_stream *data_stream_open(const char *path, gguf_env *env, gguf_error *err) {
    data_stream *s = gguf_alloc(1, sizeof *s, err);
    if (!s) return NULL;
    s->fd = -1;
    s->decoder = (gguf_decoder){ true, env->encoding };
    if (open_file(s, path, env, err) && read_block(s, s->bytes, &s->byte_count, err) &&
        (memcmp(s->bytes, "\x1f\x8b", 2) != 0 || start_inflating(s, err)))
        return s;
    data_stream_close(s);
    return NULL;
}

void data_stream_close(data_stream *s) {
    if (!s) return;
    if (!s->file.path && s->fd >= 0) close(s->fd);
    gguf_infile_close(&s->file);
    if (s->is_gzip) inflateEnd(&s->gzip);
    gguf_decoder_close(&s->decoder);
    gguf_buffer_free(&s->text);
    free(s);
}

uint64_t data_stream_size(const data_stream *s) { return s->file.size; }

static bool decode_block(data_stream *s, gguf_error *err) {
    if (s->taken) memmove(s->text.data, s->text.data + s->taken, s->text.size -= s->taken);
    s->taken = 0;
    if (!(s->is_gzip ? inflate_block(s, err) : read_block(s, s->bytes, &s->byte_count, err))) return false;
    s->has_ended = s->byte_count < BLOCK_BYTES;
    gguf_str left = { s->bytes, s->byte_count };
    if (!gguf_decode(&s->decoder, &left, s->has_ended, &s->text, err)) return false;
    memmove(s->bytes, left.data, s->byte_count = left.size);
    return true;
}

bool data_stream_peek(data_stream *s, size_t least, gguf_str *text, gguf_error *err) {
    while (s->text.size - s->taken < least && !s->has_ended)
        if (!decode_block(s, err)) return false;
    *text = (gguf_str){ s->text.data + s->taken, s->text.size - s->taken };
    return true;
}

void data_stream_take(data_stream *s, size_t size) { s->taken += size; }
