/* A data set: plain text or records, perhaps packed, whole or as a sample. */
#include "run/text/data/data_set.h"
#include "tests/fuzz/fuzz.h"

enum { FEW_TOKENS = 8 };

/* The first byte of the input. */
enum { RECORDS = 1, TEMPLATE = 2, FIELD = 4, FEW = 8, SAMPLE = 16, SPECIAL = 32 };

/* Templates and tokenizers have their own targets, so these are fixed and plain. */
static void set_keys(gguf_keys *keys, bool has_template) {
    const gguf_str tokens[] = { gguf_str_of("a"), gguf_str_of("b"), gguf_str_of("ab") },
                   merge = gguf_str_of("a b");
    gguf_keys_set_text(keys, "tokenizer.ggml.model", "gpt2");
    gguf_keys_set_text(keys, "tokenizer.ggml.pre", "gpt-2");
    gguf_keys_set_array(keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING, tokens, GGUF_COUNT_OF(tokens));
    gguf_keys_set_array(keys, "tokenizer.ggml.merges", GGUF_KIND_STRING, &merge, 1);
    if (has_template)
        gguf_keys_set_text(keys, CHAT_TEMPLATE_KEY,
                           "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tool_calls }}"
                           "{% endfor %}{{ tools }}");
}

/* After its first byte the input is a file, and then perhaps a second one, of plain text. */
bool fuzz_data(gguf_str input, gguf_env *env, gguf_error *err) {
    int options = input.size ? input.data[0] : 0;
    if (input.size) input = (gguf_str){ input.data + 1, input.size - 1 };
    char *first = strdup(fuzz_file(options & RECORDS ? "input.jsonl" : "input", fuzz_cut(&input, FUZZ_MARK)));
    data_request request = {
        .paths = (const char *[]){ first, fuzz_file("input.txt", input) },
        .path_count = input.size ? 2 : 1,
        .field = options & FIELD ? "body" : NULL,
        .tokens = options & FEW ? FEW_TOKENS : 0,
        .samples = options & SAMPLE,
        .parse_special = options & SPECIAL,
    };
    gguf_source source = { .path = fuzz_folder() };
    data_set set;
    set_keys(&source.keys, options & TEMPLATE);
    bool ok = data_set_read(&request, &source, &set, env, err);
    if (ok) fuzz_check_prompt(&set.text);
    chat_prompt_free(&set.text);
    gguf_keys_free(&source.keys);
    free(first);
    return ok;
}
