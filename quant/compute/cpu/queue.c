#include "quant/compute/cpu/queue.h"

#include "libgguf/support/memory.h"

enum { ROWS_PER_TASK = 4 };

void cpu_enqueue(quant_device *d, size_t rows, const cpu_step *step) {
    cpu_device *cpu = cpu_of(d);
    if (rows != cpu->rows || cpu->step_count == CPU_MOST_STEPS) cpu_flush(d);
    cpu->rows = rows;
    cpu->steps[cpu->step_count++] = *step;
}

void cpu_run_row(const void *device, size_t row) {
    const cpu_device *cpu = device;
    for (const cpu_step *step = cpu->steps; step < cpu->steps + cpu->step_count; step++) step->run(step, row);
}

static void run_rows(void *context, size_t task, unsigned worker) {
    const cpu_device *cpu = context;
    (void)worker;
    for (size_t row = task * ROWS_PER_TASK; row < GGUF_MIN((task + 1) * ROWS_PER_TASK, cpu->rows); row++)
        cpu_run_row(cpu, row);
}

cpu_device *cpu_flush(quant_device *d) {
    cpu_device *cpu = cpu_of(d);
    if (cpu->step_count) gguf_pool_run(cpu->pool, gguf_div_up(cpu->rows, ROWS_PER_TASK), run_rows, cpu);
    cpu->step_count = 0;
    return cpu;
}
