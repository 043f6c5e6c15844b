/* The device's memory. Giving a block back to the driver waits for the queue, so released blocks are kept for
 * reuse. That needs no wait, since their next use is queued after their last. */
#include "gpu/state.h"
#include "libgguf/support/show.h"
#include "libgguf/support/size.h"

#define SLACK (256 * GGUF_MIB) /* What may be held beyond the most that was ever in use. */
#define RESERVE                                                                                              \
    (512 * GGUF_MIB) /* For operations' temporaries and the libraries, up to a quarter of all.               \
                      */

enum { STEP = 256, BINS_PER_DOUBLING = 16, LARGER_BINS_TRIED = 2 };

/* Capacities go up by STEP at first, and then by a sixteenth or less. */
static size_t bin_of(uint64_t bytes, uint64_t *capacity) {
    size_t doublings = 0;
    uint64_t step = STEP;
    for (; bytes > step * 2 * BINS_PER_DOUBLING; step *= 2) doublings++;
    *capacity = gguf_round_up(GGUF_MAX(bytes, 1), step);
    return doublings * BINS_PER_DOUBLING + (size_t)(*capacity / step);
}

bool gpu_heap_init(gguf_gpu *gpu, gguf_error *err) {
    const char *cap = getenv("GGUF_GPU_MEMORY");
    uint64_t bytes = UINT64_MAX;
    if (cap && *cap && !gguf_parse_size(cap, false, &bytes))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "GGUF_GPU_MEMORY takes a size such as 500M, 2G or 4GiB, not \"%s\"", cap);
    gpu->heap.limit = GGUF_MIN(bytes, gpu->info.bytes);
    return true;
}

static gpu_block *pop(gpu_heap *heap, size_t bin) {
    gpu_block *block = heap->bins[bin].first;
    if (block) heap->bins[bin].first = block->next;
    return block;
}

static void free_block(gguf_gpu *gpu, gpu_block *block) {
    gpu_heap *heap = &gpu->heap;
    if (block->event) gpu->driver->free_event(gpu->driver, block->event);
    gpu->driver->free(gpu->driver, block->address);
    heap->held -= block->capacity;
    heap->blocks[block->index] = heap->blocks[--heap->count];
    heap->blocks[block->index]->index = block->index;
    free(block);
}

/* Frees released blocks, the oldest first, until at most `most` bytes are held or none is left. */
static void trim(gguf_gpu *gpu, uint64_t most) {
    gpu_heap *heap = &gpu->heap;
    most = GGUF_MAX(most, heap->used);
    if (heap->held <= most) return;
    gpu->counts.waits++;
    gpu_drain(gpu);
    while (heap->held > most) {
        size_t oldest = 0;
        uint64_t least = UINT64_MAX;
        for (size_t bin = 0; bin < GPU_BINS; bin++) {
            const gpu_block *first = heap->bins[bin].first;
            if (first && first->release_number < least) least = first->release_number, oldest = bin;
        }
        free_block(gpu, pop(heap, oldest));
    }
}

static uint64_t unused_bytes(gguf_gpu *gpu) {
    const gpu_heap *heap = &gpu->heap;
    uint64_t available = gpu->driver->available(gpu->driver);
    return GGUF_MIN(available, heap->limit - heap->held) + heap->held - heap->used;
}

uint64_t gpu_heap_room(gguf_gpu *gpu) {
    uint64_t unused = unused_bytes(gpu), reserve = GGUF_MIN(RESERVE, gpu->heap.limit / 4);
    unused -= unused / BINS_PER_DOUBLING;
    return unused > reserve ? unused - reserve : 0;
}

static bool fail_for_room(gguf_gpu *gpu, uint64_t bytes, gguf_error *err) {
    const gpu_heap *heap = &gpu->heap;
    return gguf_fail(
        err, GGUF_ERR_MEMORY,
        "the GPU has too little memory: the job holds %s and needs %s more, but %s of %s are free; %s",
        show_bytes(heap->used).text, show_bytes(bytes).text, show_bytes(unused_bytes(gpu)).text,
        show_bytes(heap->limit).text,
        heap->limit < gpu->info.bytes ? "raise GGUF_GPU_MEMORY, or use --device cpu" : GPU_MEMORY_REMEDY);
}

static bool allocate(gguf_gpu *gpu, uint64_t bytes, gpu_address *address, gguf_error *err) {
    gpu_heap *heap = &gpu->heap;
    gpu_driver *driver = gpu->driver;
    if (bytes > heap->limit - heap->used) return fail_for_room(gpu, bytes, err);
    uint64_t most = GGUF_MAX(heap->most_used, heap->used + bytes) + SLACK;
    trim(gpu, GGUF_MIN(most, heap->limit) - bytes);
    if (driver->allocate(driver, bytes, address)) return true;
    trim(gpu, 0);
    if (driver->allocate(driver, bytes, address)) return true;
    if (driver->error.status == GGUF_ERR_MEMORY) return fail_for_room(gpu, bytes, err);
    gpu_ok(gpu, false);
    *err = gpu->error;
    return false;
}

static gpu_block *create_block(gguf_gpu *gpu, uint64_t capacity, gguf_error *err) {
    gpu_heap *heap = &gpu->heap;
    gpu_block **blocks = gguf_grow(heap->blocks, &heap->capacity, heap->count + 1, sizeof(gpu_block *), err);
    if (!blocks) return NULL;
    heap->blocks = blocks;
    gpu_block *block = gguf_alloc(1, sizeof *block, err);
    if (!block || !allocate(gpu, capacity, &block->address, err)) {
        free(block);
        return NULL;
    }
    block->capacity = capacity;
    block->index = heap->count;
    blocks[heap->count++] = block;
    heap->held += capacity;
    gpu->counts.peak_bytes = GGUF_MAX(gpu->counts.peak_bytes, heap->held);
    return block;
}

static bool can_ever_hold(gguf_gpu *gpu, uint64_t bytes, gguf_error *err) {
    if (bytes > gpu->heap.limit) return fail_for_room(gpu, bytes, err);
    return bytes <= gpu->driver->largest_block ||
           gguf_fail(err, GGUF_ERR_MEMORY,
                     "the job needs %s of the GPU's memory in one piece, but its driver gives at most %s; "
                     "choose another --device",
                     show_bytes(bytes).text, show_bytes(gpu->driver->largest_block).text);
}

gpu_block *gpu_heap_take(gguf_gpu *gpu, uint64_t bytes, gguf_error *err) {
    gpu_heap *heap = &gpu->heap;
    if (!can_ever_hold(gpu, bytes, err)) return NULL;
    uint64_t capacity;
    size_t bin = bin_of(bytes, &capacity);
    gpu_block *block = NULL;
    for (size_t i = 0; i <= LARGER_BINS_TRIED && !block; i++) block = pop(heap, bin + i);
    if (!block) {
        gpu_profile_begin(gpu);
        block = create_block(gpu, GGUF_MIN(capacity, gpu->driver->largest_block), err);
        gpu_profile_end(gpu, "(allocate)");
    }
    if (!block) return NULL;
    block->size = bytes;
    block->release_number = 0;
    heap->used += block->capacity;
    heap->most_used = GGUF_MAX(heap->most_used, heap->used);
    return block;
}

bool gpu_use(gguf_gpu *gpu, gpu_block *block, uint64_t end, const char *user) {
    if (gpu_has_failed(gpu)) return false;
    if (!block || block->release_number || end > block->size)
        return gguf_fail(&gpu->error, GGUF_ERR_ARGUMENT,
                         "an operand of '%s' lies outside its memory on the GPU, which is a fault in "
                         "ggufkit; use --device cpu",
                         user);
    if (!block->is_arriving) return true;
    block->is_arriving = false;
    return gpu_ok(gpu, gpu->driver->queue_wait(gpu->driver, GPU_WORK_QUEUE, block->event));
}

void gpu_heap_give(gguf_gpu *gpu, gpu_block *block) {
    gpu_heap *heap = &gpu->heap;
    if (gpu_use(gpu, block, 0, "release") && block->capacity >= GPU_LARGE_BYTES)
        gpu_ok(gpu, gpu->driver->record(gpu->driver, GPU_WORK_QUEUE, &block->event));
    if (block->release_number) return;
    uint64_t capacity;
    size_t bin = bin_of(block->capacity, &capacity);
    block->release_number = ++heap->releases;
    block->next = NULL;
    *(heap->bins[bin].first ? &heap->bins[bin].last->next : &heap->bins[bin].first) = block;
    heap->bins[bin].last = block;
    heap->used -= block->capacity;
}

void gpu_heap_free(gguf_gpu *gpu) {
    while (gpu->heap.count) free_block(gpu, gpu->heap.blocks[gpu->heap.count - 1]);
    free(gpu->heap.blocks);
}
