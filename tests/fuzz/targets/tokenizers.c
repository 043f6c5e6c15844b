/* A tokenizer, from a checkpoint's files or from the keys of a GGUF file, at work on a text. */
#include "convert/hf/tokenizer/import.h"
#include "libgguf/reader.h"
#include "libgguf/support/text.h"
#include "run/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzz.h"

enum { USUAL_ROWS = 48, MOST_ROWS = 1024 };

static void check_tokens(const tokenizer *tok, const token_list *tokens, size_t vocabulary) {
    gguf_buffer text = { 0 };
    for (size_t i = 0; i < tokens->count; i++) {
        FUZZ_REQUIRE(tokens->ids[i] >= 0 && (size_t)tokens->ids[i] < vocabulary);
        tokenizer_decode(tok, tokens->ids[i], &text);
    }
    gguf_buffer_free(&text);
}

/* The second time, the middle of the text is what a user typed. */
static bool encode(const tokenizer *tok, gguf_str text, size_t vocabulary, gguf_error *err) {
    tokenizer_range typed = { gguf_utf8_valid_prefix(text.data, text.size / 3),
                              gguf_utf8_valid_prefix(text.data, text.size * 2 / 3) };
    token_list tokens = { 0 };
    bool ok = tokenizer_encode(tok, text, TOKENIZER_ADD_BOS | TOKENIZER_ADD_EOS, &tokens, err) &&
              tokenizer_encode_ranges(tok, text, &typed, 1, TOKENIZER_PARSE_SPECIAL, &tokens, err);
    if (ok) check_tokens(tok, &tokens, vocabulary);
    tokenizer_find_marker(tok, text);
    free(tokens.ids);
    return ok;
}

static bool tokenize(const gguf_source *source, gguf_str bytes, gguf_error *err) {
    gguf_buffer text = { 0 };
    tokenizer *tok = tokenizer_open(source, err);
    gguf_text_append_lossy(&text, bytes);
    bool ok = tok && gguf_buffer_finish(&text, err) &&
              encode(tok, (gguf_str){ text.data, text.size },
                     gguf_keys_find(&source->keys, "tokenizer.ggml.tokens")->count, err);
    tokenizer_close(tok);
    gguf_buffer_free(&text);
    return ok;
}

static bool import_and_tokenize(gguf_str text, gguf_env *env, gguf_error *err) {
    cJSON *config = NULL, *generation = NULL;
    gguf_source source = { .path = fuzz_folder() };
    bool ok = json_read_optional(source.path, "config.json", &config, env, err) &&
              json_read_optional(source.path, "generation_config.json", &generation, env, err);
    int64_t rows;
    if (!json_integer(json_member(config, "vocab_size"), &rows) || rows < 1 || rows > MOST_ROWS)
        rows = USUAL_ROWS;
    hf_tokenizer_request request = {
        source.path, config, generation, (uint32_t)rows, json_text(config, "--pre-tokenizer", NULL),
        &(bool){ 0 }
    };
    ok = ok && hf_tokenizer_import(&request, &source.keys, env, err) && tokenize(&source, text, err);
    gguf_keys_free(&source.keys);
    cJSON_Delete(config);
    cJSON_Delete(generation);
    return ok;
}

/* The input is a text, and then files or a GGUF header. */
bool fuzz_tokenizer(gguf_str input, gguf_env *env, gguf_error *err) {
    gguf_str text = fuzz_cut(&input, FUZZ_MARK);
    if (!input.size || input.data[0] != 'G') {
        fuzz_files(input);
        return import_and_tokenize(text, env, err);
    }
    gguf_source *source = gguf_open(fuzz_file("input", input), env, err);
    bool ok = source && tokenize(source, text, err);
    gguf_source_close(source);
    return ok;
}

/* The input is a tokenizer.model, then a text, and then the files beside it. */
bool fuzz_sentencepiece(gguf_str input, gguf_env *env, gguf_error *err) {
    fuzz_file("tokenizer.model", fuzz_cut(&input, FUZZ_MARK));
    gguf_str text = fuzz_cut(&input, FUZZ_MARK);
    fuzz_files(input);
    return import_and_tokenize(text, env, err);
}
