#include "quant/pipeline/calibrate/row_feedback.h"

#include "quant/kernels/gemm.h"
#include "quant/kernels/values.h"

enum { MOST_VALUES = 1 << 24 };

static void lay_out(row_feedback *rf, const gguf_hparams *hp, gguf_carver *carver) {
    size_t head = head_statistics_largest(hp), columns = hp->width, rows = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++)
        rows = GGUF_MAX(rows, head_statistics_rows(hp, role));
    rows = rf->most_rows = GGUF_MIN(rows, GGUF_MAX(MOST_VALUES / columns, head));
    size_t step = 0,
           row_bytes = gguf_dtype_bytes(GGUF_Q8_0, gguf_round_up(columns, 32)); /* The largest type. */
    for (gguf_slot slot = { GGUF_ROLE_ATTN_Q }; slot.layer < (int)hp->layers; slot.layer++) {
        size_t size = head_statistics_size(hp, slot);
        if (size) step = GGUF_MAX(step, rows / size * head_step(size));
    }
    rf->blocks = gguf_carve(carver, rows, row_bytes);
    rf->errors = gguf_carve(carver, rows * columns, sizeof(float));
    rf->factors = gguf_carve(carver, rows * (head ? head_factor_floats(head) / head : 0), sizeof(float));
    rf->targets = gguf_carve(carver, step * columns, sizeof(float));
    rf->losses = gguf_carve(carver, step, sizeof(float));
    rf->step_blocks = gguf_carve(carver, step, row_bytes);
}

uint64_t row_feedback_bytes(const gguf_hparams *hp) {
    gguf_carver carver = { 0 };
    lay_out(&(row_feedback){ 0 }, hp, &carver);
    return carver.size;
}

bool row_feedback_init(row_feedback *rf, const gguf_hparams *hp, gguf_error *err) {
    char *memory = gguf_alloc_aligned(1, (size_t)row_feedback_bytes(hp), err);
    lay_out(rf, hp, &(gguf_carver){ memory });
    return memory != NULL;
}

void row_feedback_free(row_feedback *rf) { free(rf->blocks); }

typedef struct {
    const row_feedback *rf;
    const folded *tensor;
    gguf_dtype type;
    size_t first_head, heads, size, columns, row_bytes;
    gguf_range step; /* Positions in each head. */
    size_t tile_rows;
    bool fits;
} job;

static head_factor factor_of(const job *j, size_t head) {
    return head_factor_at(j->rf->factors + head * head_factor_floats(j->size), j->size);
}

static float *errors_of(const job *j, size_t head) { return j->rf->errors + head * j->size * j->columns; }

static void begin_head(void *context, size_t head, unsigned worker) {
    const job *j = context;
    size_t first = (j->first_head + head) * j->size;
    const float *divisors = j->tensor->row_divisors;
    head_factor factor = factor_of(j, head);
    float *row = errors_of(j, head);
    (void)worker;
    folded_rows(j->tensor, first, j->size, row);
    for (size_t i = 0; i < j->size; i++, row += j->columns)
        factor.energies[i] = quant_active()->dot(GGUF_F32, row, row, j->columns);
    head_factor_init(factor, &j->tensor->heads, j->first_head + head, divisors ? divisors + first : NULL);
}

static void aim_head(void *context, size_t head, unsigned worker) {
    const job *j = context;
    (void)worker;
    quant_gemm(j->step.count, j->columns, j->size,
               quant_rows(factor_of(j, head).feeds + j->step.first * j->size, j->size),
               quant_rows(errors_of(j, head), j->columns), j->rf->targets + head * j->step.count * j->columns,
               j->columns, false);
}

static bool round_tile(void *context, size_t tile, unsigned worker, gguf_error *err) {
    const job *j = context;
    rounder r = rounder_of(j->rf->rounders, worker);
    size_t first = tile * j->tile_rows;
    r.values = j->rf->targets + first * j->columns;
    r.encoded = j->rf->step_blocks + first * j->row_bytes;
    (void)err;
    return rounder_encode(&r, j->tensor, j->type, GGUF_MIN(j->tile_rows, j->heads * j->step.count - first));
}

static bool round_targets(job *j, gguf_error *err) {
    const row_feedback *rf = j->rf;
    size_t rows = j->heads * j->step.count;
    if (!rounds_on_device(j->tensor, j->type)) {
        j->tile_rows = rounder_tile_rows(rows, rf->workers);
        j->fits = gguf_pool_try(rf->pool, (unsigned)rf->workers, gguf_div_up(rows, j->tile_rows), round_tile,
                                j, &(gguf_error){ 0 });
        return true;
    }
    quant_rounded rounded = { rf->step_blocks, rf->losses };
    quant_buffer x = quant_attach_rows(rf->device, rf->targets, rows, j->columns);
    bool ok = round_on_device(rf->device, &rounded, x, j->tensor->factor, j->type, rf->pool, err);
    rf->device->detach(rf->device, x.memory);
    j->fits = rounded.fits;
    return ok;
}

/* Puts the step's blocks in their rows, and turns the weights of those into errors. */
static void settle_head(void *context, size_t head, unsigned worker) {
    const job *j = context;
    (void)worker;
    for (size_t i = 0; i < j->step.count; i++) {
        size_t at = head * j->step.count + i,
               row = head * j->size + factor_of(j, head).order[j->step.first + i];
        const char *blocks = j->rf->step_blocks + at * j->row_bytes;
        float *restrict rounded = j->rf->targets + at * j->columns, *restrict errors =
                                                                        j->rf->errors + row * j->columns;
        memcpy(j->rf->blocks + row * j->row_bytes, blocks, j->row_bytes);
        quant_decode(j->type, blocks, rounded, j->columns);
        for (size_t k = 0; k < j->columns; k++) errors[k] -= rounded[k];
    }
}

bool row_feedback_round(const row_feedback *rf, const folded *tensor, gguf_range rows, gguf_dtype type,
                        bool *fits, gguf_error *err) {
    size_t size = tensor->heads.size, columns = tensor->matrix.columns, each = head_step(size);
    job j = { rf,
              tensor,
              type,
              rows.first / size,
              rows.count / size,
              size,
              columns,
              gguf_dtype_bytes(type, columns),
              .fits = true };
    gguf_pool_run(rf->pool, j.heads, begin_head, &j);
    for (size_t end = size; end && j.fits; end = j.step.first) {
        size_t first = (end - 1) / each * each;
        j.step = (gguf_range){ first, end - first };
        gguf_pool_run(rf->pool, j.heads, aim_head, &j);
        if (!round_targets(&j, err)) return false;
        gguf_pool_run(rf->pool, j.heads, settle_head, &j);
    }
    *fits = j.fits;
    return true;
}
