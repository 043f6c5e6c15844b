/* An OpenCL kernel cannot follow a handle that it finds in memory, so pages are arguments, some at a time. */
#include "gpu/ops/pages.h"

#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_pages_source, "gpu/ops/pages.cl");
static const gpu_module module = { "pages", { gpu_pages_source } };

enum { OTHER_ARGUMENTS = 5, PAGES = 16 };

static void move_rows(quant_device *d, quant_buffer x, const quant_history *history, size_t position,
                      size_t head_size, bool stores) {
    for (size_t done = 0, count; done < x.rows; done += count, position += count) {
        size_t skipped = position % QUANT_PAGE;
        count = GGUF_MIN(x.rows - done, (size_t)PAGES * QUANT_PAGE - skipped);
        gpu_argument arguments[OTHER_ARGUMENTS + PAGES] = { gpu_rows(quant_buffer_rows(x, done, count)),
                                                            gpu_size(skipped), gpu_size(head_size),
                                                            gpu_size(history->dtype), gpu_size(stores) };
        quant_memory *const *pages = history->pages + position / QUANT_PAGE;
        for (size_t i = 0; i < PAGES; i++)
            arguments[OTHER_ARGUMENTS + i] = gpu_bytes(i * QUANT_PAGE < skipped + count ? pages[i] : NULL, 0);
        gpu_launch(d, &module, "move_page_rows", gpu_each(count * x.columns), arguments,
                   GGUF_COUNT_OF(arguments));
    }
}

void gpu_load_pages(quant_device *d, quant_buffer out, const quant_history *history, size_t first_position,
                    size_t head_size) {
    move_rows(d, out, history, first_position, head_size, false);
}

static void store(quant_device *d, const quant_history *history, size_t first_position, quant_buffer x,
                  size_t head_size) {
    move_rows(d, x, history, first_position, head_size, true);
}

void gpu_add_pages(quant_device *table) { table->store = store; }
