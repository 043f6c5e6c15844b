/* GPTQ and AWQ. With B bits, a module has
 *
 *   qweight   GPTQ: (inputs * B / 32, outputs)   AWQ: (inputs, outputs / 8), even outputs first
 *   qzeros    (groups, outputs * B / 32), in the order of qweight
 *   scales    (groups, outputs)
 *   g_idx     GPTQ only: the group of each input */
#include <strings.h>

#include "convert/quantized/method.h"

#define CODES ".qweight"

enum { DEFAULT_BITS = 4, DEFAULT_GROUP_SIZE = 128 };

/* Older tools had other names for some settings. */
static const char *spelling(const hf_quantization *q, const char *name, const char *other) {
    return json_member(q->settings, name) ? name : other;
}

static bool can_read_bits(int64_t bits) { return (bits >= 2 && bits <= 4) || bits == 8; }

static bool read_bits(const hf_quantization *q, int64_t *bits, gguf_error *err) {
    const char *name = spelling(q, "w_bit", "bits");
    *bits = DEFAULT_BITS;
    if (!quantized_integer(q, q->settings, name, bits, err)) return false;
    if (q->method == &quantized_awq)
        return *bits == 4 || quantized_refuse(q, q->settings, name, "only 4 can be read", err);
    return can_read_bits(*bits) ||
           quantized_refuse(q, q->settings, name, "only 2, 3, 4 and 8 can be read", err);
}

/* -1 stands for a whole row. */
static bool read_group_size(const hf_quantization *q, int64_t *size, gguf_error *err) {
    const char *name = spelling(q, "q_group_size", "group_size");
    *size = DEFAULT_GROUP_SIZE;
    return quantized_integer(q, q->settings, name, size, err) &&
           (*size > 0 || *size == -1 || quantized_refuse(q, q->settings, name, "must be a size, or -1", err));
}

static bool check_sizes(const hf_quantization *q, gguf_error *err) {
    int64_t bits, group_size;
    return read_bits(q, &bits, err) && read_group_size(q, &group_size, err);
}

static const char *gptq_format_field(const hf_quantization *q) {
    return spelling(q, "checkpoint_format", "format");
}

static bool has_format(const hf_quantization *q, const char *field, const char *format, const char *usual) {
    return strcasecmp(json_text(q->settings, field, usual), format) == 0;
}

static bool check_gptq(const hf_quantization *q, gguf_error *err) {
    const char *field = gptq_format_field(q);
    if (!has_format(q, field, "gptq", "gptq") && !has_format(q, field, "gptq_v2", "gptq"))
        return quantized_refuse(q, q->settings, field, "only \"gptq\" and \"gptq_v2\" can be read", err);
    if (cJSON_IsTrue(json_member(q->settings, "is_marlin_format")))
        return quantized_refuse(q, q->settings, "is_marlin_format", "Marlin's layout cannot be read", err);
    if (json_member(q->settings, "rotation"))
        return quantized_refuse(q, q->settings, "rotation", "GGUF cannot rotate activations", err);
    return check_sizes(q, err);
}

static bool check_awq(const hf_quantization *q, gguf_error *err) {
    static const char *const fields[] = { "version", "format", "checkpoint_format" };
    for (size_t i = 0; i < GGUF_COUNT_OF(fields); i++)
        if (!has_format(q, fields[i], "gemm", "gemm"))
            return quantized_refuse(q, q->settings, fields[i], "only \"gemm\" can be read", err);
    if (has_format(q, "backend", "llm-awq", ""))
        return quantized_refuse(q, q->settings, "backend", "only AutoAWQ's layout can be read", err);
    return check_sizes(q, err);
}

/* Whether `test` holds for some piece of a tensor's bytes. */
static bool any_piece(const hf_store *store, const hf_tensor *tensor, unsigned bits,
                      bool (*test)(const uint8_t *, size_t, unsigned), bool *found, gguf_error *err) {
    uint8_t piece[3 << 13]; /* Whole numbers of 3 bits too. */
    uint64_t values = hf_tensor_values(tensor), step = sizeof piece / hf_tensor_bytes(tensor, 1);
    *found = false;
    for (uint64_t first = 0; !*found && first < values; first += step) {
        size_t count = (size_t)GGUF_MIN(values - first, step);
        if (!store->ops->read(store, tensor, first, count, piece, err)) return false;
        *found = test(piece, (size_t)hf_tensor_bytes(tensor, count), bits);
    }
    return true;
}

static bool has_set_bit(const uint8_t *bytes, size_t size, unsigned bits) {
    (void)bits;
    return bytes[0] || memcmp(bytes, bytes + 1, size - 1) != 0;
}

static bool has_largest_number(const uint8_t *bytes, size_t size, unsigned bits) {
    unsigned largest = (1u << bits) - 1;
    for (size_t bit = 0; bit + bits <= 8 * size; bit += bits) {
        unsigned pair = bytes[bit / 8] | (unsigned)bytes[(bit + bits - 1) / 8] << 8;
        if ((pair >> bit % 8 & largest) == largest) return true;
    }
    return false;
}

/* AutoGPTQ saved a bias of zeros for modules that have none. */
static bool allow_zero_bias(dequantizer *d, const hf_tensor *codes, gguf_error *err) {
    hf_store *below = d->overlay.below;
    const hf_tensor *bias = quantized_find(d, codes, CODES, ".bias");
    bool matters = false;
    if (!bias || !bias->is_readable) return true;
    if (!d->is_remote && !any_piece(below, bias, 0, has_set_bit, &matters, err)) return false;
    below->tensors[bias - below->tensors].may_go_unused = !matters;
    return true;
}

/* What GPTQ and AWQ have in common. The weight's shape is left to the caller. */
static bool start_grid(dequantizer *d, const hf_tensor *codes, grid_packing outputs, grid *g,
                       gguf_error *err) {
    const hf_tensor *scales = quantized_require(d, codes, CODES, ".scales", err);
    const hf_tensor *zeros = scales ? quantized_require(d, codes, CODES, ".qzeros", err) : NULL;
    int64_t bits, group_size;
    if (!zeros || !read_bits(d->quantization, &bits, err) ||
        !read_group_size(d->quantization, &group_size, err))
        return false;
    *g = (grid){
        .tables = { { codes, outputs, true }, { scales, GRID_UNPACKED, true }, { zeros, outputs, true } },
        .bits = (unsigned)bits,
        .block_outputs = 1,
        .group_inputs = group_size > 0 ? (uint64_t)group_size : HF_MAX_VALUES,
    };
    return quantized_start_weight(d, codes, CODES, ".weight", false, &g->weight, err) &&
           allow_zero_bias(d, codes, err);
}

/* Under "dynamic" a module has its own bits and group size. Given g_idx, the shapes tell both. */
static void infer_own_sizes(grid *g, uint64_t inputs) {
    const hf_tensor *scales = g->tables[GRID_SCALES].tensor;
    uint64_t bits = g->tables[GRID_CODES].tensor->shape[0] * 32 / inputs;
    if (can_read_bits((int64_t)bits)) g->bits = (unsigned)bits;
    if (scales->rank == 2 && scales->shape[0]) g->group_inputs = gguf_div_up(inputs, scales->shape[0]);
}

static bool is_from_gptqmodel(const hf_quantization *q) {
    const cJSON *tools = json_member(json_member(q->settings, "meta"), "quantizer");
    for (const cJSON *tool = cJSON_IsArray(tools) ? tools->child : tools; tool;
         tool = tool == tools ? NULL : tool->next)
        if (cJSON_IsString(tool) && gguf_starts_with(tool->valuestring, "gptqmodel")) return true;
    return false;
}

static bool visit_gptq(dequantizer *d, const hf_tensor *codes, gguf_error *err) {
    const hf_quantization *q = d->quantization;
    grid g;
    if (!gguf_ends_with(codes->name, CODES)) return true;
    if (!start_grid(d, codes, GRID_ALONG_OUTPUTS, &g, err)) return false;
    g.tables[GRID_CODES].packing = GRID_ALONG_INPUTS;
    grid_table *zeros = &g.tables[GRID_ZEROS];
    zeros->is_less_one = has_format(q, gptq_format_field(q), "gptq", "gptq");
    bool has_act_order = cJSON_IsTrue(json_member(q->settings, "desc_act"));
    if (has_act_order && !quantized_require(d, codes, CODES, ".g_idx", err)) return false;
    g.group_of_input = quantized_find(d, codes, CODES, ".g_idx");
    uint64_t listed = g.group_of_input ? hf_tensor_values(g.group_of_input) : 0;
    if (listed && json_member(q->settings, "dynamic")) infer_own_sizes(&g, listed);
    g.weight.shape[0] = codes->shape[1];
    g.weight.shape[1] = listed ? listed : codes->shape[0] * 32 / g.bits;
    zeros->borrows = zeros->is_less_one && 32 % g.bits == 0 && is_from_gptqmodel(q);

    bool is_symmetric = !cJSON_IsFalse(json_member(q->settings, "sym")), wraps = false;
    if (!quantized_add_grid(d, g, is_symmetric && !has_act_order, err)) return false;
    if (!is_symmetric && zeros->is_less_one && !zeros->borrows && !d->is_remote &&
        !any_piece(d->overlay.below, zeros->tensor, g.bits, has_largest_number, &wraps, err))
        return false;
    d->wrapped_zeros += wraps;
    return true;
}

static bool visit_awq(dequantizer *d, const hf_tensor *codes, gguf_error *err) {
    grid g;
    if (!gguf_ends_with(codes->name, CODES)) return true;
    if (!start_grid(d, codes, GRID_ALONG_OUTPUTS_EVEN_FIRST, &g, err)) return false;
    g.weight.shape[0] = codes->shape[1] * 8;
    g.weight.shape[1] = codes->shape[0];
    return quantized_add_grid(d, g, cJSON_IsFalse(json_member(d->quantization->settings, "zero_point")), err);
}

const quantized_method quantized_gptq = { "gptq", check_gptq, visit_gptq };
const quantized_method quantized_awq = { "awq", check_awq, visit_awq };
