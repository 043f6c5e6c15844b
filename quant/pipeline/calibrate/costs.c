#include "quant/pipeline/calibrate/costs.h"

#include "gpu/gpu.h"
#include "libgguf/support/platform.h"
#include "quant/formats/format.h"
#include "quant/pipeline/calibrate/sample_rounding.h"
#include "run/model/observer.h"

/* A typical core's seconds for a multiply-add, and for a value. A GPU's costs keep these proportions. */
#define PRODUCT 2e-11
static const double READING = 1e-9, ENCODING = 200 * PRODUCT, SEARCHING = 1500 * PRODUCT,
                    SEARCHING_CODEBOOK = 6000 * PRODUCT;

static speeds machine = { .product = PRODUCT,
                          .gram = PRODUCT,
                          .feedback = 2 * PRODUCT,
                          .reference = 2 * PRODUCT,
                          .quantized = 2 * PRODUCT,
                          .factoring = 200 * PRODUCT };

void costs_measure(const speeds_request *request, const gguf_env *env) {
    speeds_measure(&machine, request, env);
}

static bool has_codebook(gguf_dtype type) { return quant_format_of(type) && quant_format_of(type)->codebook; }

/* One thread does it, while the others wait. */
double cost_of_hashing(uint64_t values) { return READING / 2 * (double)values * GGUF_MAX(machine.cores, 1); }

static double encoding_in(gguf_dtype type) {
    return machine.encoding[type] > 0 ? machine.encoding[type] : has_codebook(type) ? SEARCHING : ENCODING;
}

double cost_of_encoding(const gguf_tensor *planned) {
    return (READING + encoding_in(planned->dtype)) * (double)gguf_tensor_values(planned);
}

/* Half of the columns feed back into each, on average. */
double cost_of_rounding(gguf_dtype type, uint64_t rows, uint64_t columns) {
    double search = machine.rounding[type] > 0 ? machine.rounding[type]
                    : has_codebook(type)       ? SEARCHING_CODEBOOK
                                               : SEARCHING;
    return (double)(rows * columns) *
           (READING +
            (quant_format_of(type) ? search + machine.feedback * (double)columns / 2 : encoding_in(type)));
}

double cost_of_factoring(uint64_t columns) {
    double size = (double)columns;
    return size * size * (machine.factoring + machine.gram * size / 4);
}

static double cost_of_gram(uint64_t columns) { return machine.gram * (double)(columns * columns) / 2; }

static double sum_over_inputs(const gguf_hparams *hp, size_t layer, bool is_expert,
                              double (*cost)(uint64_t)) {
    double sum = 0;
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
        if (is_expert ? input >= GGUF_INPUT_EXPERT : input < GGUF_INPUT_ROUTER)
            sum += cost(gguf_input_columns(hp, (int)layer, input));
    return sum;
}

double cost_of_factoring_inputs(const gguf_hparams *hp, size_t layer, bool is_expert) {
    return sum_over_inputs(hp, layer, is_expert, cost_of_factoring);
}

/* For one token. Mixing the tokens of a usual chunk, and the rest that is no product, is done in floats. */
static double cost_of_layer(const run_model *model, size_t layer, double product) {
    enum { OTHER_WORK_A_COLUMN = 1500 };
    const gguf_hparams *hp = &model->hp;
    double cost = machine.reference * OTHER_WORK_A_COLUMN * hp->width;
    for (gguf_slot slot = { .layer = (int)layer }; slot.role < GGUF_ROLE_COUNT; slot.role++) {
        const gguf_tensor *t =
            gguf_input_of(slot.role) == GGUF_INPUT_COUNT ? NULL : gguf_slot_tensor(model->source, slot);
        if (t)
            cost += product * (double)(t->shape[0] * t->shape[1]) *
                    (gguf_role_is_stacked(slot.role) ? hp->experts_used : (double)t->shape[2]);
    }
    return cost;
}

static double cost_of_all(const run_model *model, double product) {
    double cost = 0;
    for (size_t layer = 0; layer < model->hp.layers; layer++) cost += cost_of_layer(model, layer, product);
    return cost;
}

double cost_of_running(const run_model *model, size_t layer, bool with_statistics) {
    return cost_of_layer(model, layer, machine.product) +
           (with_statistics ? sum_over_inputs(&model->hp, layer, false, cost_of_gram) : 0);
}

double cost_of_layers(const run_model *model) { return cost_of_all(model, machine.product); }

/* An expert's tokens pass it again, or others that stand in for them. */
double cost_of_expert_statistics(const gguf_hparams *hp, size_t layer, size_t tokens) {
    uint64_t columns = gguf_expert_columns(hp), inner = hp->expert_width;
    uint64_t own = hp->layer[layer].experts ? tokens * hp->experts_used / hp->layer[layer].experts : 0,
             least = GGUF_MIN(2 * GGUF_MAX(columns, inner), tokens);
    return (double)GGUF_MAX(own, least) *
           (2 * machine.product * (double)(columns * inner) + sum_over_inputs(hp, layer, true, cost_of_gram));
}

/* Gate and up are multiplied twice and down once, and their products with the errors are as many again. */
double cost_of_refit(const gguf_hparams *hp, size_t layer, size_t tokens) {
    size_t experts = hp->layer[layer].experts;
    double hidden = experts ? hp->expert_width : hp->layer[layer].ffn_width,
           own = (double)tokens * (experts ? hp->experts_used / (double)experts : 1);
    return gguf_expert_columns(hp) * hidden *
           (own * (5 * machine.product + machine.gram) + machine.reference * hidden);
}

/* A token goes forward, then forward again with statistics, and back in floats. Some rows of each matrix are
 * rounded in about twenty types, half of them with a codebook. */
double cost_of_sensitivity(const run_model *model, size_t tokens) {
    enum { MATRICES = 7, EXPERT_MATRICES = 3, TYPES_OF_A_KIND = 10 };
    const gguf_hparams *hp = &model->hp;
    double samples = TYPES_OF_A_KIND * (cost_of_rounding(GGUF_IQ2_S, SAMPLE_ROWS, hp->width) +
                                        cost_of_rounding(GGUF_Q4_K, SAMPLE_ROWS, hp->width));
    double cost = (double)tokens * ((machine.product + machine.reference) * hp->vocabulary * hp->width +
                                    cost_of_layers(model) + cost_of_all(model, machine.reference));
    for (size_t layer = 0; layer < hp->layers; layer++)
        cost += (double)tokens * cost_of_running(model, layer, true) +
                cost_of_factoring_inputs(hp, layer, false) + MATRICES * samples +
                hp->layer[layer].experts *
                    (cost_of_expert_statistics(hp, layer, tokens) +
                     cost_of_factoring_inputs(hp, layer, true) + EXPERT_MATRICES * samples / 2);
    return cost;
}

/* Half of the positions are scored. */
static double cost_of_scoring(const run_model *model, double product) {
    const gguf_hparams *hp = &model->hp;
    return cost_of_all(model, product) +
           (hp->only_embeds ? 0 : hp->vocabulary * (product * hp->width + READING) / 2);
}

double cost_of_verifying(const run_model *model, const run_chunks *chunks, size_t outputs) {
    return (double)(chunks->count * chunks->length) *
           (cost_of_scoring(model, machine.reference) +
            (double)outputs * cost_of_scoring(model, machine.quantized));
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
    double cores = machine.cores > 0 ? machine.cores : gguf_pool_cores(env->pool);
    return on_host / cores + on_device * (env->gpu ? unit_on_gpu(env->gpu) / PRODUCT : 1 / cores);
}
