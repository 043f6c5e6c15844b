#include "convert/export/export.h"
#include "convert/lora/gguf_adapter.h"
#include "convert/lora/rounding.h"
#include "convert/model.h"
#include "convert/outtype.h"
#include "convert/supported.h"
#include "convert/transcode.h"
#include "inspect/vet.h"
#include "libgguf/file_type.h"
#include "libgguf/support/cli.h"
#include "libgguf/support/json_writer.h"
#include "libgguf/support/show.h"

typedef struct {
    const char *output, *outtype, *like;
    bool to_hf, as_adapter, list;
    gguf_dtype dtype; /* GGUF_DTYPE_COUNT for auto. */
    model_options model;
} convert_options;

#define FIELD(name) .offset = offsetof(convert_options, name)

static const cli_option option_table[] = {
    { "-o, --output, --outfile", "OUT",
      "the file to write (default: NAME-TYPE.gguf in this folder, or with --to-hf the folder NAME-hf)",
      FIELD(output), CLI_TEXT },
    { "--outtype", "auto|f32|f16|bf16|q8_0",
      "the type of the matrices (default: auto, as they are stored, or wider if an adapter needs that)",
      FIELD(outtype), CLI_TEXT },
    { "--pre-tokenizer", "NAME", "write this tokenizer.ggml.pre instead of the one recognised",
      FIELD(model.pre_tokenizer), CLI_TEXT },
    { "--as-adapter", NULL, "write the adapter of --lora as a GGUF file of its own, for llama.cpp's --lora",
      FIELD(as_adapter) },
    { "--to-hf", NULL, "write a Hugging Face folder of safetensors", FIELD(to_hf) },
    { "--like", "HF_DIR",
      "with --to-hf, take what GGUF does not hold from this checkpoint: the config, the tokenizer and any "
      "other parts",
      FIELD(like), CLI_TEXT },
    { "--list", NULL, "print the families and forms of checkpoint that can be converted", FIELD(list) },
};

/* What is wrong with the options together, or NULL. */
static const char *conflict(const cli *app, const convert_options *o) {
    if (o->list) return app->model ? "--list takes no model; leave out one of the two" : NULL;
    if (!app->model) return "no model given; usage: gguf-convert MODEL [-o OUT] (see --help)";
    if (o->like && !o->to_hf) return "--like belongs to --to-hf; add that";
    if (o->as_adapter && o->to_hf) return "use either --as-adapter or --to-hf";
    if (o->as_adapter && app->adapters.count != 1)
        return "--as-adapter needs just one --lora, and the base as MODEL";
    if (o->as_adapter && app->split_max_size)
        return "llama.cpp cannot load a split adapter; leave out --split-max-size";
    if ((o->as_adapter || o->to_hf) && strcmp(o->outtype, "q8_0") == 0)
        return "with --as-adapter or --to-hf, --outtype is auto, f32, f16 or bf16";
    return o->to_hf && (app->set.count || o->model.pre_tokenizer)
               ? "--set and --pre-tokenizer change GGUF keys, and --to-hf writes none; leave them out"
               : NULL;
}

static bool prepare(cli *app, void *values, gguf_error *err) {
    convert_options *o = values;
    if (o->to_hf) app->env.refused &= GGUF_EVERYWHERE;
    if (!o->as_adapter) o->model.adapters = app->adapters;
    o->model.unrounded = gguf_dtype_named(o->outtype, &o->dtype);
    if (!o->model.unrounded) o->dtype = GGUF_DTYPE_COUNT;
    return !conflict(app, o) || gguf_fail(err, GGUF_ERR_ARGUMENT, "%s", conflict(app, o));
}

/* NAME-LABEL, with the name of the last adapter after the model's. */
static char *default_output(const cli *app, const char *kind, const char *label, const char *suffix,
                            gguf_error *err) {
    size_t count = app->adapters.count;
    char *stem = model_stem(app->model, err),
         *adapter = count ? model_stem(app->adapters.items[count - 1], err) : NULL;
    char *path = stem && (adapter || !count) ? gguf_format(err, "%s%s%s-%s%s%s", stem, adapter ? "-" : "",
                                                           adapter ? adapter : "", kind, label, suffix)
                                             : NULL;
    free(adapter);
    free(stem);
    return path;
}

static bool choose_types(gguf_plan *plan, const gguf_source *source, const convert_options *o,
                         const gguf_env *env, gguf_error *err) {
    if (o->dtype == GGUF_DTYPE_COUNT) return lora_choose_types(plan, source, &o->model, env, err);
    outtype_apply(plan, o->dtype, env);
    return lora_check_types(plan, source, &o->model, env, err);
}

static bool make_plan(gguf_plan *plan, const gguf_source *source, const cli *app, const convert_options *o,
                      gguf_error *err) {
    if (!gguf_plan_init(plan, source, err) || !choose_types(plan, source, o, &app->env, err)) return false;
    plan->split_max_size = app->split_max_size;
    for (size_t i = 0; i < app->set.count; i++)
        if (!gguf_keys_assign(&plan->keys, app->set.items[i], err)) return false;
    return gguf_keys_finish(&plan->keys, err) && inspect_vet(plan, source, &app->env, err);
}

static const char *type_label(const gguf_plan *plan) {
    const char *label = gguf_file_type_name((uint64_t)gguf_keys_int(&plan->keys, "general.file_type", -1));
    return label ? label : "unlabelled";
}

static gguf_writer *open_output(const gguf_plan *plan, const cli *app, const convert_options *o,
                                gguf_error *err) {
    if (o->output) return gguf_writer_open(plan, o->output, &app->env, err);
    char *path = default_output(app, o->as_adapter ? "LoRA-" : "", type_label(plan), ".gguf", err);
    gguf_writer *writer = path ? gguf_writer_open(plan, path, &app->env, err) : NULL;
    free(path);
    return writer;
}

static void print_summary(const gguf_plan *plan, const gguf_plan_size *size, const char *path) {
    show_escaped(stdout, gguf_str_of(path));
    if (size->files > 1) printf(" (first of %zu files)", size->files);
    printf(": ");
    show_escaped(stdout, gguf_str_of(gguf_keys_text(&plan->keys, "general.architecture", "no architecture")));
    printf(", %s parameters in %zu tensors, %s, %s\n", show_count(size->values).text, plan->tensor_count,
           type_label(plan), show_bytes(size->bytes).text);
}

static void print_json(const gguf_plan *plan, const gguf_plan_size *size, const char *path) {
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    json_put_text(&json, "output", path);
    json_put_uint(&json, "files", size->files);
    json_put_uint(&json, "bytes", size->bytes);
    json_put_text(&json, "architecture", gguf_keys_text(&plan->keys, "general.architecture", ""));
    json_put_text(&json, "type", type_label(plan));
    json_put_uint(&json, "parameters", size->values);
    json_begin_array(&json, "tensors");
    for (size_t i = 0; i < plan->tensor_count; i++) {
        json_begin_object(&json, NULL);
        json_put_text(&json, "name", plan->tensors[i].name);
        json_put_text(&json, "type", gguf_dtype_name(plan->tensors[i].dtype));
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
}

static bool write_gguf(const gguf_source *source, const cli *app, const convert_options *o, gguf_error *err) {
    gguf_plan plan = { 0 };
    gguf_plan_size size;
    gguf_writer *writer = NULL;
    if (make_plan(&plan, source, app, o, err) && gguf_plan_measure(&plan, &size, err))
        writer = open_output(&plan, app, o, err);
    bool ok = writer && transcode(source, &plan, NULL, writer, "converting", &app->env, err) &&
              gguf_writer_commit(writer, err);
    if (ok) (app->json ? print_json : print_summary)(&plan, &size, gguf_writer_path(writer));
    gguf_writer_close(writer);
    gguf_plan_free(&plan);
    return ok;
}

static bool write_adapter(const gguf_source *base, cli *app, const convert_options *o, gguf_error *err) {
    const char *given = app->adapters.items[0];
    char *folder = model_folder(given, true, &app->env, err), *name = folder ? model_stem(given, err) : NULL;
    gguf_source *adapter = name ? lora_source_open(base, folder, name, &app->env, err) : NULL;
    bool ok = adapter && write_gguf(adapter, app, o, err);
    gguf_source_close(adapter);
    free(name);
    free(folder);
    return ok;
}

static void print_export(const export_result *result, const char *path, bool in_json) {
    if (!in_json) {
        show_escaped(stdout, gguf_str_of(path));
        printf(": %s, %s parameters in %zu tensors, %s, %s\n", result->model_type,
               show_count(result->parameters).text, result->tensors, result->type,
               show_bytes(result->bytes).text);
        return;
    }
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    json_put_text(&json, "output", path);
    json_put_uint(&json, "files", result->files);
    json_put_uint(&json, "bytes", result->bytes);
    json_put_text(&json, "model_type", result->model_type);
    json_put_text(&json, "type", result->type);
    json_put_uint(&json, "parameters", result->parameters);
    json_end_object(&json);
}

/* Without --outtype an export rounds nothing. */
static bool check_export_type(const gguf_source *source, const convert_options *o, const gguf_env *env,
                              gguf_error *err) {
    if (o->dtype == GGUF_DTYPE_COUNT) return true;
    gguf_plan plan = { 0 };
    bool ok = gguf_plan_init(&plan, source, err);
    for (size_t i = 0; ok && i < plan.tensor_count; i++) plan.tensors[i].dtype = o->dtype;
    ok = ok && lora_check_types(&plan, source, &o->model, env, err);
    gguf_plan_free(&plan);
    return ok;
}

static bool write_folder(const gguf_source *source, cli *app, const convert_options *o, gguf_error *err) {
    export_result result;
    char *like = NULL, *named = NULL;
    bool ok = check_export_type(source, o, &app->env, err) &&
              (!o->like || (like = model_folder(o->like, false, &app->env, err))) &&
              (o->output || (named = default_output(app, "", "hf", "", err)));
    export_request request = { named ? named : o->output, like, o->dtype, app->split_max_size };
    ok = ok && export_model(source, &request, &result, &app->env, err);
    if (ok) print_export(&result, request.folder, app->json);
    free(named);
    free(like);
    return ok;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const convert_options *o = values;
    if (o->list) {
        (app->json ? supported_print_json : supported_print)(stdout);
        return true;
    }
    gguf_source *source = model_open(app->model, &o->model, &app->env, err);
    bool ok = source && (o->to_hf        ? write_folder(source, app, o, err)
                         : o->as_adapter ? write_adapter(source, app, o, err)
                                         : write_gguf(source, app, o, err));
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-convert",
        .usage = "MODEL [-o OUT] [--outtype TYPE] [--lora DIR [--as-adapter]] [--to-hf [--like HF_DIR]]",
        .summary = "Converts a Hugging Face checkpoint to GGUF or back, or gives a GGUF file's matrices "
                   "another type.",
        .examples = "  gguf-convert hf://HuggingFaceTB/SmolLM2-135M-Instruct\n"
                    "  gguf-convert ./my-model -o my-model.gguf --outtype q8_0\n"
                    "  gguf-convert ./my-model --lora ./my-adapter\n"
                    "  gguf-convert my-model.gguf --to-hf --like ./my-model -o ./restored",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_WRITES_MODEL | CLI_MERGES,
        .prepare = prepare,
        .run = run,
        .model_is_optional = true,
    };
    return cli_main(&program, argc, argv, &(convert_options){ .outtype = "auto" });
}
