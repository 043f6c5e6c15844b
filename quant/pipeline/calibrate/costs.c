#include "quant/pipeline/calibrate/costs.h"

#include "gpu/gpu.h"
#include "libgguf/support/platform.h"
#include "quant/compute/cpu/symmetric.h"
#include "quant/formats/format.h"
#include "quant/pipeline/calibrate/sample_rounding.h"
#include "run/model/observer.h"

/* For each value. They are from profiles of SmolLM2 on x86-64. */
enum { HASHING = 50, ENCODING = 200, SEARCHING = 1500, SEARCHING_CODEBOOK = 6000 };

static bool has_codebook(gguf_dtype type) { return quant_format_of(type) && quant_format_of(type)->codebook; }

double cost_of_hashing(uint64_t values) { return HASHING * (double)values; }

double cost_of_encoding(const gguf_tensor *planned) {
    return (has_codebook(planned->dtype) ? SEARCHING : ENCODING) * (double)gguf_tensor_values(planned);
}

double cost_of_rounding(gguf_dtype type, uint64_t rows, uint64_t columns) {
    return (double)(rows * columns) *
           ((has_codebook(type) ? SEARCHING_CODEBOOK : SEARCHING) + (double)columns);
}

/* The sum of the inputs' lengths to the power of 2 or 3. */
static double sum_of_inputs(const gguf_hparams *hp, size_t layer, bool is_expert, bool cubed) {
    double sum = 0;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) {
        double columns = (double)gguf_input_columns(hp, (int)layer, input);
        if (is_expert ? input >= GGUF_INPUT_EXPERT : input < GGUF_INPUT_ROUTER)
            sum += columns * columns * (cubed ? columns : 1);
    }
    return sum;
}

double cost_of_running(const run_model *model, size_t layer, bool with_statistics) {
    const gguf_hparams *hp = &model->hp;
    double cost = with_statistics ? sum_of_inputs(hp, layer, false, false) / 2 : 0;
    for (gguf_slot slot = { .layer = (int)layer }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        const gguf_tensor *t =
            gguf_input_of(slot.role) == GGUF_INPUT_COUNT ? NULL : gguf_slot_tensor(model->source, slot);
        if (t)
            cost += (double)(t->shape[0] * t->shape[1]) *
                    (gguf_role_is_stacked(slot.role) ? hp->experts_used : (double)t->shape[2]);
    }
    return cost;
}

double cost_of_layers(const run_model *model) {
    double cost = 0;
    for (size_t layer = 0; layer < model->hp.layers; layer++) cost += cost_of_running(model, layer, false);
    return cost;
}

double cost_of_factoring(const gguf_hparams *hp, size_t layer, bool is_expert) {
    return sum_of_inputs(hp, layer, is_expert, true) + ENCODING * sum_of_inputs(hp, layer, is_expert, false);
}

/* A token goes forward, then forward again with statistics, and back. Some rows of each matrix are rounded in
 * about twenty types. */
double cost_of_sensitivity(const run_model *model, size_t tokens) {
    enum { MATRICES = 7, EXPERT_MATRICES = 3, TYPES = 20 };
    const gguf_hparams *hp = &model->hp;
    double samples = TYPES * cost_of_rounding(GGUF_IQ2_S, SAMPLE_ROWS, hp->width);
    double cost = 2 * (double)tokens * hp->vocabulary * hp->width;
    for (size_t layer = 0; layer < hp->layers; layer++)
        cost +=
            (double)tokens *
                (2 * cost_of_running(model, layer, false) + cost_of_running(model, layer, true)) +
            cost_of_factoring(hp, layer, false) + MATRICES * samples +
            hp->layer[layer].experts * (cost_of_factoring(hp, layer, true) + EXPERT_MATRICES * samples / 2);
    return cost;
}

/* The source and each output run, at about half the speed of calibration, and half of the positions are
 * scored. */
double cost_of_verifying(const run_model *model, const run_chunks *chunks, size_t outputs) {
    const gguf_hparams *hp = &model->hp;
    double head = hp->only_embeds ? 0 : (double)hp->vocabulary * (hp->width + ENCODING) / 2;
    return 2 * (double)(1 + outputs) * (cost_of_layers(model) + head) *
           (double)(chunks->count * chunks->length);
}

static double unit_on_one_thread(void) {
    enum { SIZE = 384, ROUNDS = 16 };
    size_t square = (size_t)SIZE * SIZE;
    float *x = gguf_alloc_aligned(2 * square + quant_symmetric_scratch(SIZE), sizeof *x, &(gguf_error){ 0 });
    if (!x) return 0;
    memset(x, 0, 2 * square * sizeof *x);
    double start = gguf_platform_seconds();
    for (int i = 0; i < ROUNDS; i++)
        quant_add_gram(&(quant_multiplier){ NULL, QUANT_EXACT, x + 2 * square }, x, SIZE, NULL, SIZE,
                       x + square);
    double seconds = gguf_platform_seconds() - start;
    free(x);
    return seconds / (ROUNDS * SIZE * (double)square / 2);
}

static double time_gram(quant_device *d, quant_buffer x, quant_buffer h) {
    d->clear(d, x);
    d->clear(d, h);
    d->finish(d, &(gguf_error){ 0 });
    double start = gguf_platform_seconds();
    d->add_gram(d, h, x, (quant_buffer){ 0 });
    return d->finish(d, &(gguf_error){ 0 }) ? gguf_platform_seconds() - start : 0;
}

/* A GPU needs a large product to reach its speed, and spends most of a job on other things. */
static double unit_on_gpu(gguf_gpu *gpu) {
    enum { SLOWER_IN_A_JOB = 3 };
    size_t size = gpu_info_of(gpu)->is_cpu ? 256 : 4096;
    quant_device *d = gpu_device_create(gpu, QUANT_ROUGH, &(gguf_error){ 0 });
    if (!d) return 0;
    quant_buffer both =
        quant_buffer_of(d->allocate(d, 2 * size * size * sizeof(float), &(gguf_error){ 0 }), 2 * size, size);
    double seconds = 0;
    for (int round = 0; both.memory && round < 2; round++) /* The first loads the kernels. */
        seconds = time_gram(d, quant_buffer_rows(both, 0, size), quant_buffer_rows(both, size, size));
    d->release(d, both.memory);
    d->destroy(d);
    return SLOWER_IN_A_JOB * seconds / ((double)(size * size * size) / 2);
}

double cost_in_seconds(double on_host, double on_device, const gguf_env *env) {
    double unit = unit_on_one_thread() / gguf_pool_threads(env->pool);
    return on_host * unit + on_device * (env->gpu ? unit_on_gpu(env->gpu) : unit);
}
