/* Whole models, through to their logits: sizes that keys and tensors disagree on must not reach a kernel. The
 * weights are zeros, which the input leaves out. */
#include <inttypes.h>
#include <unistd.h>

#include "convert/checkpoint/component.h"
#include "libgguf/reader.h"
#include "run/generate/sequence.h"
#include "tests/fuzz/fuzz.h"

enum { WEIGHT_BYTES = 1 << 20 };

static bool run_source(gguf_source *source, gguf_env *env, gguf_error *err) {
    static const int32_t tokens[] = { 0, 1, 0 };
    run_model *model = source ? run_model_open(source, env, err) : NULL;
    run_settings settings = {
        .context = 4, .needed = 4, .expected = 4, .key_type = GGUF_F16, .value_type = GGUF_F16
    };
    run_runner *runner = model ? run_runner_create(model, &settings, err) : NULL;
    run_sequence *sequence = runner ? run_sequence_create(runner, err) : NULL;
    bool ok = sequence && run_sequences_feed(&(run_feed){ sequence, tokens, 3 }, 1, RUN_PROMPT, err) &&
              run_sequences_feed(&(run_feed){ sequence, tokens + 1, 1 }, 1, RUN_GENERATED, err);
    run_sequence_destroy(sequence);
    run_runner_destroy(runner);
    run_model_close(model);
    gguf_source_close(source);
    return ok;
}

/* The input is a GGUF header. */
bool fuzz_model(gguf_str input, gguf_env *env, gguf_error *err) {
    const char *path = fuzz_file("input", input);
    FUZZ_REQUIRE(truncate(path, (off_t)input.size + WEIGHT_BYTES) == 0);
    return run_source(gguf_open(path, env, err), env, err);
}

/* Appends the entry for "NAME SIZE SIZE ...", and returns where its data ends. */
static uint64_t describe_tensor(gguf_str line, uint64_t start, gguf_buffer *header) {
    gguf_str name = fuzz_cut(&line, " ");
    uint64_t bytes = sizeof(uint16_t);
    gguf_buffer_printf(header, ",\"%.*s\":{\"dtype\":\"BF16\",\"shape\":[", (int)name.size, name.data);
    while (line.size) {
        uint64_t size = 0;
        gguf_str digits = fuzz_cut(&line, " ");
        for (size_t i = 0; i < digits.size; i++) size = size * 10 + (digits.data[i] & 15);
        if (size > WEIGHT_BYTES / GGUF_MAX(bytes, 1)) size = 1;
        bytes *= size;
        gguf_buffer_printf(header, "%" PRIu64 "%s", size, line.size ? "," : "");
    }
    gguf_buffer_printf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", start, start + bytes);
    return start + bytes;
}

static void write_weights(gguf_str lines, gguf_error *err) {
    gguf_buffer file = { 0 };
    uint64_t end = 0;
    gguf_buffer_append(&file, &end, sizeof end);
    gguf_buffer_printf(&file, "{\"__metadata__\":{}");
    while (lines.size) end = describe_tensor(fuzz_cut(&lines, "\n"), end, &file);
    gguf_buffer_printf(&file, "}");
    FUZZ_REQUIRE(gguf_buffer_finish(&file, err));
    memcpy(file.data, &(uint64_t){ file.size - sizeof end }, sizeof end);
    FUZZ_REQUIRE(truncate(fuzz_file("model.safetensors", (gguf_str){ file.data, file.size }),
                          (off_t)(file.size + end)) == 0);
    gguf_buffer_free(&file);
}

/* The input is a line for each tensor, and then the other files. */
bool fuzz_checkpoint(gguf_str input, gguf_env *env, gguf_error *err) {
    write_weights(fuzz_cut(&input, FUZZ_MARK), err);
    fuzz_files(input);
    hf_checkpoint_request request = { fuzz_folder(), fuzz_folder(), "model" };
    hf_checkpoint *checkpoint = hf_checkpoint_open(&request, env, err);
    if (!checkpoint) return false;
    for (hf_component other = HF_TEXT + 1; other < HF_COMPONENT_COUNT; other++)
        gguf_source_close(hf_component_open(checkpoint, hf_component_name(other), env, &(gguf_error){ 0 }));
    gguf_source *text_model = hf_component_open(checkpoint, NULL, env, err);
    hf_checkpoint_close(checkpoint);
    return run_source(text_model, env, err);
}
