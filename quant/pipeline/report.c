#include <ctype.h>
#include <inttypes.h>

#include "libgguf/support/show.h"
#include "quant/pipeline/quantize.h"

static double bits_per_weight(const gguf_plan_size *size) {
    return size->values ? 8 * (double)size->tensor_bytes / (double)size->values : 0;
}

static double predicted_kld(const quantize_result *result, size_t tensor) {
    return result->forecasts[tensor].kld[result->plan.file.tensors[tensor].dtype];
}

static double total_predicted_kld(const quantize_result *result) {
    double total = 0;
    for (size_t i = 0; i < result->plan.file.tensor_count; i++) total += predicted_kld(result, i);
    return total;
}

/* The names are anchored and their dots escaped, since a pattern may match anywhere. */
void quantize_format_plan(const quant_plan *plan, gguf_buffer *out) {
    for (const gguf_tensor *tensor = plan->file.tensors;
         tensor < plan->file.tensors + plan->file.tensor_count; tensor++) {
        if (!gguf_tensor_is_quantizable(tensor)) continue;
        gguf_buffer_printf(out, "^");
        for (const unsigned char *at = (const unsigned char *)tensor->name; *at; at++)
            if (isalnum(*at) || *at == '_' || *at == '.')
                gguf_buffer_printf(out, "%s%c", *at == '.' ? "\\" : "", *at);
            else
                gguf_buffer_printf(out, "\\x%02x", *at);
        gguf_buffer_printf(out, "$=%s\n", gguf_dtype_name(tensor->dtype));
    }
}

static void print_tensors(const quantize_result *result, FILE *stream) {
    const quant_plan *plan = &result->plan;
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        const gguf_tensor *tensor = &plan->file.tensors[i];
        if (!gguf_plan_writes(&plan->file, i)) continue;
        show_escaped(stream, gguf_str_of(tensor->name));
        fprintf(stream, "%*s %-18s %6s -> %-6s %9s", (int)(32 - GGUF_MIN(strlen(tensor->name), 32)), "",
                gguf_tensor_shape(tensor).text, gguf_dtype_name(plan->items[i].from->dtype),
                gguf_dtype_name(tensor->dtype), show_bytes(gguf_tensor_bytes(tensor)).text);
        if (result->forecasts && result->forecasts[i].types)
            fprintf(stream, "  KLD %.6f", predicted_kld(result, i));
        fputc('\n', stream);
    }
}

static void print_types(const gguf_plan *file, FILE *stream) {
    const char *separator = "types        ";
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++) {
        uint64_t count = 0, bytes = 0;
        for (size_t i = 0; i < file->tensor_count; i++)
            if (file->tensors[i].dtype == type && gguf_plan_writes(file, i))
                count++, bytes += gguf_tensor_bytes(&file->tensors[i]);
        if (!count) continue;
        fprintf(stream, "%s%" PRIu64 " %s (%s)", separator, count, gguf_dtype_name(type),
                show_bytes(bytes).text);
        separator = ", ";
    }
    fputc('\n', stream);
}

void quantize_print(const quantize_result *result, bool each_tensor, FILE *stream) {
    const gguf_plan_size *size = &result->size;
    if (each_tensor) print_tensors(result, stream);
    if (result->path) {
        fputs("output       ", stream);
        show_name(stream, result->path);
        fputc('\n', stream);
    }
    fprintf(stream, "size         %s (%" PRIu64 " bytes", show_bytes(size->bytes).text, size->bytes);
    if (size->files > 1) fprintf(stream, " in %zu files", size->files);
    if (result->is_shard_inputs || !size->values) {
        fputs(")\n", stream);
        return;
    }
    fprintf(stream, "), %.2f bits per weight\n", bits_per_weight(size));
    print_types(&result->plan.file, stream);
    if (result->forecasts) fprintf(stream, "predicted    KLD %.6f\n", total_predicted_kld(result));
    verify_print(&result->verification, stream);
}

void quantize_print_json(const quantize_result *result, FILE *stream) {
    json_writer json = { .stream = stream };
    json_begin_object(&json, NULL);
    if (result->path) json_put_text(&json, "output", result->path);
    json_put_uint(&json, "bytes", result->size.bytes);
    if (result->is_shard_inputs) {
        json_end_object(&json);
        return;
    }
    json_put_real(&json, "bpw", bits_per_weight(&result->size));
    if (result->forecasts) json_put_real(&json, "predicted_kld", total_predicted_kld(result));
    verify_json(&result->verification, &json);
    json_begin_array(&json, "tensors");
    for (size_t i = 0; i < result->plan.file.tensor_count; i++) {
        if (!gguf_plan_writes(&result->plan.file, i)) continue;
        json_begin_object(&json, NULL);
        json_put_text(&json, "name", result->plan.file.tensors[i].name);
        json_put_text(&json, "type", gguf_dtype_name(result->plan.file.tensors[i].dtype));
        if (result->forecasts) json_put_real(&json, "predicted_kld", predicted_kld(result, i));
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
}
