#include "convert/hub/ranges.h"

/* A header does not always tell its length, so while reads go forward, each request is twice the last. */
enum { LEAST_REQUEST = 1 << 14, FIRST_REQUEST = 1 << 18, LARGEST_REQUEST = 1 << 22 };
/* The cost of a request is that of downloading REQUEST_COST bytes. Each file adds to the allowance a few
 * requests and a fraction of its size. */
enum { REQUEST_COST = 1 << 20, FREE_REQUESTS = 16, ALLOWANCE_DIVISOR = 8 };

typedef struct {
    gguf_filter filter;
    hub_ranges *shared;
    http_client *client;
    const hub_repository *repo;
    char *url;
} remote;

/* A server may ignore the range and send the whole file. That is broken off once the window is full. */
static bool receive(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err) {
    hub_ranges *r = context;
    uint64_t next = r->start + r->held;
    r->allowance -= (int64_t)size;
    if (position > next || (r->is_limited && r->allowance < 0))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server sends other bytes than those asked for; check any proxy on the way");
    size_t skipped = (size_t)GGUF_MIN(next - position, size),
           taken = GGUF_MIN(size - skipped, r->wanted - r->held);
    memcpy(r->window + r->held, bytes + skipped, taken);
    r->held += taken;
    return skipped + taken == size;
}

static bool fetch_window(remote *self, const gguf_infile *file, gguf_error *err) {
    hub_ranges *r = self->shared;
    http_response response;
    bool ok;
    unsigned failures = 0;
    do {
        r->held = 0;
        r->allowance -= REQUEST_COST;
        ok = http_get(
                 self->client, self->url,
                 &(http_request){ .offset = r->start, .length = r->wanted, .receive = receive, .context = r },
                 &response, err) ||
             r->held == r->wanted;
    } while (!ok && http_wait_to_retry(self->client, &response, ++failures));
    if (!ok) hub_explain_refusal(self->repo, &response, err);
    ok = ok &&
         ((r->held && (!response.whole_size || response.whole_size == file->size)) ||
          gguf_fail(err, GGUF_ERR_FORMAT,
                    "the server sends a file of another size than it lists; try again, and check any proxy "
                    "on the way"));
    r->owner = ok ? self : NULL;
    r->gave_up |= !ok && !response.transient;
    return ok;
}

static size_t next_request(const remote *self, const gguf_infile *file, uint64_t offset, size_t size) {
    const hub_ranges *r = self->shared;
    bool goes_forward = r->owner == self && offset >= r->start && offset - r->start <= 2 * (uint64_t)r->held;
    uint64_t ahead = goes_forward ? 2 * (uint64_t)r->wanted
                     : offset     ? 0
                                  : GGUF_MIN(file->size / 64, FIRST_REQUEST);
    uint64_t wanted = GGUF_MAX(GGUF_MAX(ahead, size), LEAST_REQUEST);
    return (size_t)GGUF_MIN(GGUF_MIN(wanted, LARGEST_REQUEST), file->size - offset);
}

static bool read_locked(remote *self, const gguf_infile *file, uint64_t offset, char *out, size_t size,
                        gguf_error *err) {
    hub_ranges *r = self->shared;
    while (size) {
        if (r->owner != self || offset < r->start || offset >= r->start + r->held) {
            r->wanted = next_request(self, file, offset, size);
            r->start = offset;
            if (!fetch_window(self, file, err)) return false;
        }
        size_t part = (size_t)GGUF_MIN(size, r->start + r->held - offset);
        memcpy(out, r->window + (offset - r->start), part);
        out += part, offset += part, size -= part;
    }
    return true;
}

static bool read_remote(gguf_filter *filter, const gguf_infile *file, uint64_t offset, void *out, size_t size,
                        gguf_error *err) {
    remote *self = (remote *)filter;
    if (offset > file->size || size > file->size - offset)
        return gguf_fail(err, GGUF_ERR_FORMAT, "the file is cut short; try another revision");
    pthread_mutex_lock(&self->shared->lock);
    bool ok = read_locked(self, file, offset, out, size, err);
    pthread_mutex_unlock(&self->shared->lock);
    return ok;
}

static void release(gguf_filter *filter) {
    remote *self = (remote *)filter;
    hub_ranges *r = self->shared;
    r->owner = NULL;
    if (!--r->open_count) {
        free(r->window);
        r->window = NULL;
    }
    free(self->url);
    free(self);
}

bool hub_ranges_open(hub_ranges *ranges, http_client *client, const hub_repository *repo,
                     const hub_file *file, gguf_infile *out, gguf_error *err) {
    char *name = gguf_format(err, HUB_SCHEME "%s/%s", repo->name, file->path);
    remote *self = name ? gguf_alloc(1, sizeof *self, err) : NULL;
    *out = (gguf_infile){ name, -1, file->size, (gguf_filter *)self };
    if (!self) return false;
    *self = (remote){ .filter = { .read = read_remote, .release = release },
                      .shared = ranges,
                      .client = client,
                      .repo = repo };
    ranges->open_count++;
    ranges->allowance += (int64_t)(file->size / ALLOWANCE_DIVISOR) + (int64_t)FREE_REQUESTS * REQUEST_COST;
    return (self->url = hub_file_url(repo, file, err)) &&
           (ranges->window || (ranges->window = gguf_alloc_aligned(LARGEST_REQUEST, 1, err)));
}
