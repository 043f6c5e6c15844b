#include "convert/model.h"
#include "convert/outtype.h"
#include "convert/transcode.h"
#include "inspect/vet.h"
#include "libgguf/file_type.h"
#include "libgguf/support/cli.h"
#include "libgguf/support/json_writer.h"

typedef struct {
    const char *output, *outtype;
    model_options model;
} convert_options;

#define FIELD(name) .offset = offsetof(convert_options, name)

static const cli_option option_table[] = {
    { "-o, --output, --outfile", "OUT", "the file to write (default: NAME-TYPE.gguf in this folder)",
      FIELD(output), CLI_TEXT },
    { "--outtype", "auto|f32|f16|bf16|q8_0", "the type of the matrices (default: auto, as they are stored)",
      FIELD(outtype), CLI_TEXT },
    { "--pre-tokenizer", "NAME", "write this tokenizer.ggml.pre instead of the one recognised",
      FIELD(model.pre_tokenizer), CLI_TEXT },
};

static bool make_plan(gguf_plan *plan, const gguf_source *source, const cli *app, const char *outtype,
                      gguf_error *err) {
    gguf_dtype dtype;
    if (!gguf_plan_init(plan, source, err)) return false;
    plan->split_max_size = app->split_max_size;
    if (gguf_dtype_named(outtype, &dtype)) outtype_apply(plan, dtype, &app->env);
    for (size_t i = 0; i < app->set.count; i++)
        if (!gguf_keys_assign(&plan->keys, app->set.items[i], err)) return false;
    return gguf_keys_finish(&plan->keys, err) && inspect_vet(plan, source, INSPECT_NOTE, &app->env, err);
}

static const char *type_label(const gguf_plan *plan) {
    const char *label = gguf_file_type_name((uint64_t)gguf_keys_int(&plan->keys, "general.file_type", -1));
    return label ? label : "unlabelled";
}

static gguf_writer *open_output(const gguf_plan *plan, const cli *app, const char *output, gguf_error *err) {
    if (output) return gguf_writer_open(plan, output, &app->env, err);
    char *stem = model_stem(app->model, err);
    char *path = stem ? gguf_format(err, "%s-%s.gguf", stem, type_label(plan)) : NULL;
    gguf_writer *writer = path ? gguf_writer_open(plan, path, &app->env, err) : NULL;
    free(path);
    free(stem);
    return writer;
}

static void print_summary(const gguf_plan *plan, const gguf_plan_size *size, const char *path) {
    console_write_escaped(stdout, gguf_str_of(path));
    if (size->files > 1) printf(" (first of %zu files)", size->files);
    printf(": ");
    console_write_escaped(
        stdout, gguf_str_of(gguf_keys_text(&plan->keys, "general.architecture", "no architecture")));
    printf(", %s parameters in %zu tensors, %s, %s\n", console_count(size->values).text, plan->tensor_count,
           type_label(plan), console_bytes(size->bytes).text);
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

static bool run(cli *app, void *values, gguf_error *err) {
    convert_options *options = values;
    options->model.unrounded = strcmp(options->outtype, "auto") != 0;
    gguf_plan plan = { 0 };
    gguf_plan_size size;
    gguf_writer *writer = NULL;
    gguf_source *source = model_open(app->model, &options->model, &app->env, err);
    if (source && make_plan(&plan, source, app, options->outtype, err) &&
        gguf_plan_measure(&plan, &size, err))
        writer = open_output(&plan, app, options->output, err);
    bool ok = writer && transcode(source, &plan, NULL, writer, "converting", &app->env, err) &&
              gguf_writer_commit(writer, err);
    if (ok) (app->json ? print_json : print_summary)(&plan, &size, gguf_writer_path(writer));
    gguf_writer_close(writer);
    gguf_plan_free(&plan);
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-convert",
        .usage = "MODEL [-o OUT] [--outtype TYPE]",
        .summary =
            "Converts a Hugging Face checkpoint to GGUF, or gives a GGUF file's matrices another type.",
        .examples = "  gguf-convert hf://HuggingFaceTB/SmolLM2-135M-Instruct\n"
                    "  gguf-convert ./my-model -o my-model.gguf --outtype q8_0",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_WRITES_MODEL,
        .run = run,
    };
    return cli_main(&program, argc, argv, &(convert_options){ .outtype = "auto" });
}
