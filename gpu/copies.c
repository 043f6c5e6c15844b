/* Copies over the bus. All go through pinned memory, so the host's own bytes are free when a call returns. */
#include "gpu/state.h"

enum { SLOT_BYTES = 8 << 20, TASK_BYTES = 256 << 10 };

typedef struct {
    char *to;
    const char *from;
    size_t size;
} host_copy;

static void copy_part(void *context, size_t index, unsigned worker) {
    const host_copy *c = context;
    size_t start = index * TASK_BYTES;
    (void)worker;
    memcpy(c->to + start, c->from + start, GGUF_MIN(TASK_BYTES, c->size - start));
}

/* One thread is several times slower than the bus. */
static void copy_on_host(const gguf_gpu *gpu, void *to, const void *from, size_t size) {
    gguf_pool_run(size < GPU_LARGE_BYTES ? NULL : gpu->env->pool, gguf_div_up(size, TASK_BYTES), copy_part,
                  &(host_copy){ to, from, size });
}

/* Pinned bytes that no queued copy uses. NULL after a failure. */
static void *stage(gguf_gpu *gpu, gpu_queue queue, size_t size) {
    gpu_driver *driver = gpu->driver;
    gpu_ring *ring = &gpu->rings[queue];
    if (size > SLOT_BYTES - ring->used) {
        if (!gpu_ok(gpu, driver->record(driver, queue, &ring->slots[ring->current].event))) return NULL;
        ring->current = (ring->current + 1) % GPU_SLOTS;
        ring->used = 0;
        gpu_event *event = ring->slots[ring->current].event;
        if (event && !gpu_ok(gpu, driver->host_wait(driver, event))) return NULL;
    }
    gpu_pinned *memory = &ring->slots[ring->current].memory;
    if (!memory->bytes && !gpu_ok(gpu, driver->pin(driver, SLOT_BYTES, memory))) return NULL;
    void *bytes = (char *)memory->bytes + ring->used;
    ring->used += gguf_round_up(size, 64);
    return bytes;
}

static size_t size_of(const gpu_span *span) { return span->rows * span->width; }

static gpu_span span_of(quant_buffer x) {
    gpu_span span = { gpu_block_of(x.memory)->address, x.offset * sizeof(float), x.columns * sizeof(float),
                      x.rows, x.stride * sizeof(float) };
    return x.stride == x.columns ? (gpu_span){ span.block, span.offset, size_of(&span), 1 } : span;
}

/* As much as fits a slot, of what follows the first `done` bytes: whole rows, or a part of one. */
static gpu_span next_piece(const gpu_span *all, size_t done) {
    size_t row = done / all->width, start = done % all->width;
    gpu_span piece = { all->block, all->offset + row * all->pitch + start,
                       GGUF_MIN(all->width - start, SLOT_BYTES), 1, all->pitch };
    bool is_rectangle = all->width <= SLOT_BYTES && all->width < all->pitch && all->pitch <= INT32_MAX;
    if (is_rectangle) piece.rows = GGUF_MIN(all->rows - row, SLOT_BYTES / all->width);
    return piece;
}

static bool send(gguf_gpu *gpu, gpu_queue queue, gpu_span to, const char *host) {
    for (size_t done = 0; done < size_of(&to);) {
        gpu_span piece = next_piece(&to, done);
        void *staged = stage(gpu, queue, size_of(&piece));
        if (!staged) return false;
        copy_on_host(gpu, staged, host + done, size_of(&piece));
        if (!gpu_ok(gpu, gpu->driver->send(gpu->driver, queue, &piece, staged))) return false;
        done += size_of(&piece);
    }
    gpu->counts.bytes_sent += size_of(&to);
    return true;
}

/* Each piece is copied out of its slot while the next one crosses the bus. */
static bool receive(gguf_gpu *gpu, char *host, gpu_span from) {
    gpu_driver *driver = gpu->driver;
    gpu_ring *ring = &gpu->rings[GPU_WORK_QUEUE];
    struct {
        void *staged;
        size_t size;
        gpu_event **event;
    } last = { 0 }, next;
    for (size_t done = 0; done < size_of(&from); last = next) {
        next.size = 0;
        if (done + last.size < size_of(&from)) {
            gpu_span piece = next_piece(&from, done + last.size);
            next.size = size_of(&piece);
            next.staged = stage(gpu, GPU_WORK_QUEUE, next.size);
            next.event = &ring->slots[ring->current].event;
            if (!next.staged || !gpu_ok(gpu, driver->receive(driver, next.staged, &piece) &&
                                                 driver->record(driver, GPU_WORK_QUEUE, next.event)))
                return false;
        }
        if (!last.size) continue;
        if (!gpu_ok(gpu, driver->host_wait(driver, *last.event))) return false;
        copy_on_host(gpu, host + done, last.staged, last.size);
        done += last.size;
    }
    gpu->counts.bytes_received += size_of(&from);
    gpu->counts.waits++;
    return true;
}

static void read_rows(quant_device *d, void *host, quant_buffer x) {
    gguf_gpu *gpu = gpu_of(d);
    if (!x.rows || !x.columns) return;
    gpu_profile_begin(gpu);
    if (!gpu_use(gpu, gpu_block_of(x.memory), gpu_end_of(x) * sizeof(float), "read") ||
        !receive(gpu, host, span_of(x)))
        memset(host, 0, x.rows * x.columns * sizeof(float));
    gpu_profile_end(gpu, "(read)");
}

static void write_rows(quant_device *d, quant_buffer x, const void *host) {
    gguf_gpu *gpu = gpu_of(d);
    if (!x.rows || !x.columns ||
        !gpu_use(gpu, gpu_block_of(x.memory), gpu_end_of(x) * sizeof(float), "write"))
        return;
    gpu_profile_begin(gpu);
    send(gpu, GPU_WORK_QUEUE, span_of(x), host);
    gpu_profile_end(gpu, "(write)");
}

/* The copy waits only for the work that last used the block. */
static void send_beside_work(gguf_gpu *gpu, gpu_block *block, gpu_span all, const void *host) {
    gpu_driver *driver = gpu->driver;
    block->is_arriving =
        (!block->event || gpu_ok(gpu, driver->queue_wait(driver, GPU_COPY_QUEUE, block->event))) &&
        send(gpu, GPU_COPY_QUEUE, all, host) &&
        gpu_ok(gpu, driver->record(driver, GPU_COPY_QUEUE, &block->event));
}

static quant_memory *attach(quant_device *d, const void *host, size_t bytes) {
    gguf_gpu *gpu = gpu_of(d);
    gpu_block *block = !host || gpu_has_failed(gpu) ? NULL : gpu_heap_take(gpu, bytes, &gpu->error);
    if (!block) return NULL;
    gpu_span all = { block->address, 0, bytes, 1 };
    gpu_profile_begin(gpu);
    if (bytes < GPU_LARGE_BYTES)
        send(gpu, GPU_WORK_QUEUE, all, host);
    else
        send_beside_work(gpu, block, all, host);
    gpu_profile_end(gpu, "(attach, %s)", bytes < GPU_LARGE_BYTES ? "small" : "large");
    return (quant_memory *)block;
}

void gpu_add_copies(quant_device *table) {
    table->attach = attach;
    table->read = read_rows;
    table->write = write_rows;
}

void gpu_rings_free(gguf_gpu *gpu) {
    for (gpu_ring *ring = gpu->rings; ring < gpu->rings + GPU_QUEUE_COUNT; ring++)
        for (size_t i = 0; i < GPU_SLOTS; i++) {
            if (ring->slots[i].event) gpu->driver->free_event(gpu->driver, ring->slots[i].event);
            if (ring->slots[i].memory.bytes) gpu->driver->unpin(gpu->driver, ring->slots[i].memory);
        }
}
