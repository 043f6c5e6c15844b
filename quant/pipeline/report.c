#include "quant/pipeline/report.h"

#include <ctype.h>
#include <inttypes.h>

#include "gpu/report.h"
#include "libgguf/support/show.h"
#include "quant/pipeline/projector.h"
#include "run/score/compare.h"
#include "run/score/verdict.h"

double quantize_bits_per_weight(const quantize_output *o) {
    return o->size.values ? 8 * (double)o->size.tensor_bytes / (double)o->size.values : 0;
}

static double predicted_kld(const quantize_output *o, size_t tensor) {
    return o->forecasts[tensor].kld[o->plan.file.tensors[tensor].dtype];
}

double quantize_predicted_kld(const quantize_output *o) {
    double total = 0;
    for (size_t i = 0; i < o->plan.file.tensor_count; i++) total += predicted_kld(o, i);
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

static void print_tensors(const quantize_output *o, FILE *stream) {
    const quant_plan *plan = &o->plan;
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        const gguf_tensor *tensor = &plan->file.tensors[i];
        if (!gguf_plan_writes(&plan->file, i)) continue;
        show_escaped(stream, gguf_str_of(tensor->name));
        fprintf(stream, "%*s %-18s %6s -> %-6s %9s", (int)(32 - GGUF_MIN(strlen(tensor->name), 32)), "",
                gguf_tensor_shape(tensor).text, gguf_dtype_name(plan->items[i].from->dtype),
                gguf_dtype_name(tensor->dtype), show_bytes(gguf_tensor_bytes(tensor)).text);
        if (o->forecasts && o->forecasts[i].types) fprintf(stream, "  KLD %.6f", predicted_kld(o, i));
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

static void print_output(const quantize_output *o, const quantize_request *r, FILE *stream) {
    const gguf_plan_size *size = &o->size;
    if (r->dry_run) print_tensors(o, stream);
    if (o->path) {
        fputs("output       ", stream);
        show_name(stream, o->path);
        fputc('\n', stream);
    }
    fprintf(stream, "size         %s (%" PRIu64 " bytes", show_bytes(size->bytes).text, size->bytes);
    if (size->files > 1) fprintf(stream, " in %zu files", size->files);
    if (r->saves_shard_inputs || !size->values) {
        fputs(")\n", stream);
        return;
    }
    fprintf(stream, "), %.2f bits per weight\n", quantize_bits_per_weight(o));
    print_types(&o->plan.file, stream);
    if (o->forecasts) {
        double kld = quantize_predicted_kld(o);
        fprintf(stream, "predicted    KLD %.6f, a %s loss\n", kld, run_verdict_of_kld(kld)->name);
    }
    verify_print(&o->verification, stream);
}

static void print_search(const quantize_job *j, FILE *stream) {
    const kld_search *s = &j->search;
    fprintf(stream,
            "target       %s at most %g: met by --size %" PRIu64 ", of %zu candidate%s in %zu pass%s\n",
            run_loss_name(run_figure_for(&j->model->hp)), s->target, j->outputs->ceiling, s->count,
            s->count == 1 ? "" : "s", s->passes, s->passes == 1 ? "" : "es");
}

static uint64_t output_bytes(const void *outputs, size_t index) {
    return ((const quantize_output *)outputs)[index].size.bytes;
}

/* Compares an output with the next smaller, which it returns. NULL unless there is one and both are scored.
 */
static const quantize_output *compare_output(const quantize_job *j, size_t index, run_comparison *out) {
    size_t other = run_next_smaller(index, j->output_count, output_bytes, j->outputs);
    if (other == j->output_count || !j->request->verify) return NULL;
    *out = run_compare(&j->outputs[index].verification.score, &j->outputs[other].verification.score);
    return &j->outputs[other];
}

static void print_comparison(const quantize_job *j, size_t index, FILE *stream) {
    run_comparison comparison;
    const quantize_output *other = compare_output(j, index, &comparison);
    if (!other) return;
    fprintf(stream, "compared     it %s ", run_ranking_words(comparison.ranking));
    show_name(stream, other->path);
    fputs(": ", stream);
    run_comparison_print(&comparison, "+/-", stream);
    fputc('\n', stream);
}

/* The outputs of a job share their shard inputs. */
static size_t reported_outputs(const quantize_job *j) {
    return j->request->saves_shard_inputs ? 1 : j->output_count;
}

void quantize_print_towers(const quantize_job *j, const char *path, const char *remark, FILE *stream) {
    if (path) {
        fputs("projector    ", stream);
        show_name(stream, path);
        fprintf(stream, ", %s%s\n", show_bytes(j->projector_output.size.bytes).text, remark);
    }
    if (j->leaves_out_vision) fputs("left out     the vision tower, so the model takes no images\n", stream);
    if (j->leaves_out_audio) fputs("left out     the audio tower, so the model takes no sound\n", stream);
}

void quantize_print(const quantize_job *j, FILE *stream) {
    for (size_t i = 0; i < reported_outputs(j); i++) {
        if (i) fputc('\n', stream);
        print_output(&j->outputs[i], j->request, stream);
        print_comparison(j, i, stream);
    }
    if (j->search.count) print_search(j, stream);
    if (j->output_count > 1 && quantize_has_projector(j)) fputc('\n', stream);
    quantize_print_towers(j, j->projector_output.path, j->keeps_projector ? ", which was there already" : "",
                          stream);
}

static void file_json(const quantize_output *o, json_writer *json) {
    if (o->path) json_put_text(json, "output", o->path);
    json_put_uint(json, "bytes", o->size.bytes);
}

void quantize_output_json(const quantize_output *o, json_writer *json) {
    file_json(o, json);
    json_put_real(json, "bpw", quantize_bits_per_weight(o));
    if (o->forecasts) {
        double kld = quantize_predicted_kld(o);
        json_put_real(json, "predicted_kld", kld);
        json_put_text(json, "predicted_verdict", run_verdict_of_kld(kld)->name);
    }
    verify_json(&o->verification, json);
    json_begin_array(json, "tensors");
    for (size_t i = 0; i < o->plan.file.tensor_count; i++) {
        if (!gguf_plan_writes(&o->plan.file, i)) continue;
        json_begin_object(json, NULL);
        json_put_text(json, "name", o->plan.file.tensors[i].name);
        json_put_text(json, "type", gguf_dtype_name(o->plan.file.tensors[i].dtype));
        if (o->forecasts) json_put_real(json, "predicted_kld", predicted_kld(o, i));
        json_end_object(json);
    }
    json_end_array(json);
}

void quantize_towers_json(const quantize_job *j, const char *path, const char *action, json_writer *json) {
    if (path) {
        quantize_output shown = j->projector_output;
        shown.path = NULL;
        json_begin_object(json, "projector");
        json_put_text(json, "output", path);
        if (action) json_put_text(json, "action", action);
        quantize_output_json(&shown, json);
        json_end_object(json);
    }
    if (!j->leaves_out_vision && !j->leaves_out_audio) return;
    json_begin_array(json, "towers_left_out");
    if (j->leaves_out_vision) json_put_text(json, NULL, "vision");
    if (j->leaves_out_audio) json_put_text(json, NULL, "audio");
    json_end_array(json);
}

static void search_json(const quantize_job *j, json_writer *json) {
    const kld_search *s = &j->search;
    json_put_real(json, "target_kld", s->target);
    json_put_uint(json, "ceiling", j->outputs->ceiling);
    json_begin_array(json, "candidates");
    for (const search_candidate *c = s->candidates; c < s->candidates + s->count; c++) {
        json_begin_object(json, NULL);
        json_put_uint(json, "ceiling", c->ceiling);
        json_put_uint(json, "bytes", c->bytes);
        json_put_real(json, "predicted_kld", c->predicted);
        json_put_real(json, "measured_kld", c->measured);
        json_end_object(json);
    }
    json_end_array(json);
}

static void model_json(const quantize_job *j, const quantize_output *o, json_writer *json) {
    quantize_output_json(o, json);
    if (j->request->calibrate) json_put_text(json, "effort", j->request->effort->name);
}

void quantize_print_json(const quantize_job *j, bool as_list, FILE *stream) {
    json_writer json = { .stream = stream };
    json_begin_object(&json, NULL);
    if (j->request->saves_shard_inputs) {
        file_json(j->outputs, &json);
    } else if (as_list) {
        json_begin_array(&json, "outputs");
        for (size_t i = 0; i < j->output_count; i++) {
            run_comparison comparison;
            const quantize_output *other = compare_output(j, i, &comparison);
            json_begin_object(&json, NULL);
            model_json(j, &j->outputs[i], &json);
            if (other) run_comparison_json(&comparison, other->path, &json);
            json_end_object(&json);
        }
        json_end_array(&json);
    } else {
        model_json(j, j->outputs, &json);
    }
    if (j->search.count) search_json(j, &json);
    quantize_towers_json(j, j->projector_output.path, j->keeps_projector ? "keep" : "make", &json);
    gpu_json(j->env->gpu, &json);
    json_end_object(&json);
}
