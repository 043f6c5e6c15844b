/* A GPU's memory, copies and products, with no kernel of ours: so it also runs on tests/gpu/cuda_stand_in.c.
 *
 *   gpu_driver [--device opencl|cuda] [--seed N] */
#include <pthread.h>

#include "gpu/launch.h"
#include "tests/unit/gpu_choice.h"

enum { MIB = 1 << 20, MIB_FLOATS = MIB / sizeof(float) };

static gpu_api api;
static gguf_env env;
static gguf_error err;

static quant_device *open_with(const char *memory) {
    setenv("GGUF_GPU_MEMORY", memory, 1);
    gguf_gpu *gpu = gpu_open(api, 0, &env, &err);
    quant_device *d = gpu ? gpu_device_create(gpu, QUANT_EXACT, &err) : NULL;
    check_require(d, err.what);
    return d;
}

/* `failure` is a part of the message that is expected, or NULL. */
static void close_with(check *t, quant_device *d, const char *failure) {
    bool ok = d->finish(d, &err);
    check_that(t, failure ? !ok && strstr(err.what, failure) : ok, "%s", ok ? "nothing failed" : err.what);
    gguf_gpu *gpu = gpu_of(d);
    d->destroy(d);
    gpu_close(gpu);
    check_release(t);
}

static float *counting(check *t, size_t count) {
    float *x = check_alloc(t, count, sizeof *x);
    size_t first = check_below(t, 1000);
    for (size_t i = 0; i < count; i++) x[i] = (float)(first + i);
    return x;
}

static void check_holds(check *t, quant_device *d, quant_buffer x, const float *wanted) {
    float *got = check_alloc(t, x.rows * x.columns, sizeof *got);
    d->read(d, got, x);
    check_same(t, got, wanted, x.rows * x.columns * sizeof *got, "what was sent");
}

static void check_strided_copies(check *t) {
    static const size_t shapes[][3] = { { 0, 5, 5 },          { 5, 0, 3 },
                                        { 1, 1, 0 },          { 7, 1, 9 },
                                        { 6, 5, 5 },          { 3, 5, 6 },
                                        { 2500, 1000, 1003 }, { 2, 9 * MIB_FLOATS, 9 * MIB_FLOATS + 1 } };
    quant_device *d = open_with("");
    for (size_t i = 0; i < GGUF_COUNT_OF(shapes); i++) {
        quant_buffer x = { NULL, 11, shapes[i][0], shapes[i][1], shapes[i][2] };
        check_subject(t, "%zu rows of %zu", x.rows, x.columns);
        size_t count = x.offset + (x.rows ? x.rows - 1 : 0) * x.stride + x.columns;
        float *all = counting(t, count), *rows = counting(t, x.rows * x.columns);
        x.memory = d->attach(d, all, count * sizeof *all);
        d->write(d, x, rows);
        for (size_t row = 0; row < x.rows; row++)
            memcpy(all + x.offset + row * x.stride, rows + row * x.columns, x.columns * sizeof *all);
        check_holds(t, d, x, rows);
        check_holds(t, d, quant_buffer_of(x.memory, 1, count), all);
        check_holds(t, d, (quant_buffer){ x.memory, 1, 2, 2, 0 },
                    (float[]){ all[1], all[2], all[1], all[2] });
        d->detach(d, x.memory);
        check_release(t);
    }
    close_with(t, d, NULL);
}

/* Far more is sent than the pinned memory holds, from bytes that change at once, into blocks that queued work
 * still uses. */
static void check_order(check *t) {
    enum { ROUNDS = 24, COUNT = 3 * MIB_FLOATS };
    check_subject(t, "copies beside work");
    quant_device *d = open_with("");
    float *host = check_alloc(t, COUNT, sizeof *host), wanted[ROUNDS];
    quant_buffer one = quant_attach_rows(d, &(float){ 1 }, 1, 1), out = gpu_temporary(d, ROUNDS, 1);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT; i++) host[i] = (float)round;
        quant_buffer x = quant_attach_rows(d, host, COUNT, 1);
        wanted[round] = host[COUNT - 1] = (float)round + (round < ROUNDS / 2 ? 0.5f : 0);
        if (round < ROUNDS / 2) d->write(d, x, host);
        gpu_multiply(d, &(gpu_product){ { quant_buffer_rows(out, round, 1) },
                                        { quant_buffer_rows(x, COUNT - 1, 1) },
                                        { one, true },
                                        1 });
        d->detach(d, x.memory);
    }
    gpu_counts counts = gpu_counts_of(gpu_of(d));
    check_that(t, counts.waits == 0 && counts.peak_bytes < 4 * MIB,
               "the block was not reused without a wait");
    check_that(t, counts.bytes_sent == sizeof(float) * (1 + ROUNDS * COUNT * 3 / 2),
               "%" PRIu64 " bytes were counted", counts.bytes_sent);
    check_holds(t, d, out, wanted);
    close_with(t, d, NULL);
}

typedef struct {
    gpu_operand operand;
    float *host;
    size_t count;
} matrices;

/* Small whole numbers, so that every product is exact. */
static matrices make_matrices(check *t, quant_device *d, size_t rows, size_t columns, bool is_transposed,
                              size_t batch, bool is_nan) {
    quant_buffer x = { NULL, 3, is_transposed ? columns : rows, is_transposed ? rows : columns };
    x.stride = x.columns + 2;
    matrices m = { { x, is_transposed, x.rows * x.stride + 1 } };
    m.count = x.offset + batch * m.operand.step;
    m.host = check_alloc(t, m.count, sizeof(float));
    for (size_t i = 0; i < m.count; i++) m.host[i] = is_nan ? NAN : (float)(1 + check_below(t, 9));
    m.operand.x.memory = d->attach(d, m.host, m.count * sizeof(float));
    return m;
}

static float *at(const matrices *m, size_t index, size_t row, size_t column) {
    const gpu_operand *o = &m->operand;
    return m->host + o->x.offset + index * o->step +
           (o->is_transposed ? column * o->x.stride + row : row * o->x.stride + column);
}

static void check_products(check *t) {
    enum { M = 5, N = 7, K = 3 };
    quant_device *d = open_with("");
    for (unsigned form = 0; form < 32; form++) {
        check_subject(t, "product of form %u", form);
        bool adds = form & 4;
        size_t batch = form & 8 ? 3 : 1;
        matrices a = make_matrices(t, d, M, K, form & 1, batch, false),
                 b = make_matrices(t, d, K, N, form & 2, batch, false),
                 out = make_matrices(t, d, M, N, false, batch, !adds);
        gpu_multiply(d, &(gpu_product){ out.operand, a.operand, b.operand, 2, adds, form & 16, batch });
        for (size_t i = 0; i < batch * M * N; i++) {
            size_t index = i / N / M, row = i / N % M, column = i % N;
            float *sum = at(&out, index, row, column);
            if (!adds) *sum = 0;
            for (size_t k = 0; k < K; k++) *sum += 2 * *at(&a, index, row, k) * *at(&b, index, k, column);
        }
        check_holds(t, d, quant_buffer_of(out.operand.x.memory, 1, out.count), out.host);
    }
    close_with(t, d, NULL);
}

static void check_small_card(check *t) {
    check_subject(t, "a small card");
    quant_device *d = open_with("64MiB");
    uint64_t room = d->room(d);
    check_that(t, room > 32 * MIB && room < 64 * MIB, "there is room for %" PRIu64, room);
    for (uint64_t bytes = room; bytes; bytes = bytes * 3 / 4) {
        quant_memory *block = d->allocate(d, bytes, &err);
        check_that(t, block && d->room(d) < room, "%" PRIu64 " bytes: %s", bytes, err.what);
        d->release(d, block);
    }
    check_that(t, d->room(d) == room, "released blocks take room");
    check_that(t, d->allocate(d, 0, &err) && d->allocate(d, 40 * MIB, &err), "%s", err.what);
    check_that(t, !d->allocate(d, 40 * MIB, &err) && strstr(err.what, "raise GGUF_GPU_MEMORY"), "%s",
               err.what);
    check_that(t, !d->allocate(d, UINT64_MAX, &err) && err.status == GGUF_ERR_MEMORY, "%s", err.what);
    check_that(t, gpu_counts_of(gpu_of(d)).peak_bytes <= 64 * MIB, "the limit was passed");
    check_that(t, d->finish(d, &err), "a refusal was kept as a failure");
    check_that(t, !gpu_temporary(d, 40, MIB_FLOATS).memory, "a temporary passed the limit");
    close_with(t, d, "too little memory");
}

static void check_peak(check *t) {
    check_subject(t, "blocks of many sizes");
    quant_device *d = open_with("");
    for (uint64_t megabytes = 20; megabytes <= 200; megabytes += 9)
        d->release(d, d->allocate(d, megabytes * MIB, &err));
    uint64_t peak = gpu_counts_of(gpu_of(d)).peak_bytes / MIB;
    check_that(t, peak >= 200 && peak < 500, "%" PRIu64 " MiB were held", peak);
    close_with(t, d, NULL);
}

static void check_failure(check *t) {
    check_subject(t, "an operand outside its block");
    quant_device *d = open_with("");
    quant_buffer x = quant_attach_rows(d, counting(t, 4), 2, 2);
    d->clear(d, quant_buffer_rows(x, 1, 2));
    check_holds(t, d, x, (float[4]){ 0 });
    gpu_temporary(d, SIZE_MAX / 8, 1);
    close_with(t, d, "'clear_rows' lies outside");
}

static void *attach_pair(void *d) {
    return ((quant_device *)d)->attach(d, (float[]){ 1, 2 }, 2 * sizeof(float));
}

static void check_other_thread(check *t) {
    check_subject(t, "another thread");
    quant_device *d = open_with("");
    pthread_t thread;
    void *memory;
    check_require(!pthread_create(&thread, NULL, attach_pair, d) && !pthread_join(thread, &memory),
                  "no thread");
    check_holds(t, d, quant_buffer_of(memory, 1, 2), (float[]){ 1, 2 });
    close_with(t, d, NULL);
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_strided_copies, check_order, check_products,
                                           check_small_card,     check_peak,  check_failure,
                                           check_other_thread };
    api = take_gpu_choice(&argc, &argv);
    check_require((env.pool = gguf_pool_create(2, &err)), err.what);
    int status = check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
    gguf_env_release(&env);
    return status;
}
