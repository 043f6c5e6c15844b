#include "convert/hub/ranges.h"

#include "libgguf/reader.h"

/* A header does not tell its length, so each request asks for twice as much as the last. */
enum { FIRST_REQUEST = 1 << 18, LARGEST_REQUEST = 1 << 22 };

typedef struct {
    gguf_fetcher fetcher;
    http_client *client;
    const hub_repository *repo;
    size_t prefix_length;
    char *url;           /* Of the file at hand, */
    uint64_t size;       /* and its size; 0 until known. */
    uint64_t start;      /* Of the bytes in `window`. */
    size_t held, wanted; /* Of them. */
    char *window;
    bool unreachable;
} ranges;

/* A server may ignore the range and send the whole file. That is broken off, with no error. */
static bool receive(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err) {
    ranges *r = context;
    uint64_t next = r->start + r->held;
    if (position > next)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server sends other bytes than those asked for; check any proxy on the way");
    size_t skipped = (size_t)GGUF_MIN(next - position, size),
           taken = GGUF_MIN(size - skipped, r->wanted - r->held);
    memcpy(r->window + r->held, bytes + skipped, taken);
    r->held += taken;
    return skipped + taken == size;
}

static bool fetch_window(ranges *r, uint64_t start, size_t wanted, gguf_error *err) {
    http_response response;
    bool ok;
    unsigned failures = 0;
    r->start = start, r->wanted = wanted;
    do {
        r->held = 0;
        ok = http_get(r->client, r->url, &(http_request){ start, receive, r, wanted }, &response, err) ||
             r->held == wanted;
    } while (!ok && response.transient && http_wait_to_retry(++failures));
    r->unreachable = !ok && response.transient;
    if (!ok && strcmp(response.error_code, "EntryNotFound") == 0)
        return gguf_fail(err, GGUF_ERR_IO, "the repository has no such file; check the spelling");
    if (!ok) hub_explain_refusal(r->repo, &response, err);
    if (ok && !r->size) r->size = response.whole_size;
    return ok &&
           ((r->held && r->size && r->size == response.whole_size) ||
            gguf_fail(err, GGUF_ERR_FORMAT,
                      "the server gives no size for it, or one that changes; try again, or download it"));
}

static bool read_bytes(gguf_fetcher *fetcher, uint64_t offset, void *out, size_t size, gguf_error *err) {
    ranges *r = (ranges *)fetcher;
    for (char *to = out; size;) {
        if ((offset < r->start || offset >= r->start + r->held) &&
            !fetch_window(r, offset, GGUF_MIN(2 * r->wanted, (size_t)LARGEST_REQUEST), err))
            return false;
        size_t part = (size_t)GGUF_MIN(size, r->start + r->held - offset);
        memcpy(to, r->window + (offset - r->start), part);
        to += part, offset += part, size -= part;
    }
    return true;
}

static bool open_remote(void *context, gguf_infile *file, const char *name, gguf_error *err) {
    ranges *r = context;
    gguf_buffer url = { 0 };
    gguf_buffer_printf(&url, "%s/%s/resolve/", r->repo->endpoint, r->repo->name);
    http_append_encoded(&url, r->repo->revision, "");
    http_append_encoded(&url, name + r->prefix_length - 1, "/");
    free(r->url);
    r->url = url.data;
    r->size = 0;
    if (!gguf_buffer_finish(&url, err) || !fetch_window(r, 0, FIRST_REQUEST, err))
        return gguf_fail_in_file(err, name);
    *file = (gguf_infile){ gguf_format(err, "%s", name), -1, r->size, &r->fetcher };
    return file->path != NULL;
}

gguf_source *hub_open_header(http_client *client, const hub_repository *repo, const char *prefix,
                             const char *path, bool *unreachable, gguf_error *err) {
    ranges r = { { read_bytes },
                 client,
                 repo,
                 strlen(prefix) + 1,
                 .window = gguf_alloc_aligned(LARGEST_REQUEST, 1, err) };
    char *name = r.window ? gguf_format(err, "%s/%s", prefix, path) : NULL;
    gguf_source *source = name ? gguf_open_with(name, open_remote, &r, err) : NULL;
    *unreachable = r.unreachable;
    free(name);
    free(r.url);
    free(r.window);
    return source;
}
