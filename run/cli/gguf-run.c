#include "convert/model.h"
#include "libgguf/support/cli.h"
#include "libgguf/support/json_writer.h"
#include "libgguf/support/text.h"
#include "run/embedding/embedding.h"
#include "run/generate.h"

typedef struct {
    const char *prompt, *file, *tokens, *logits;
    int64_t count, seed, context;
    double temperature;
    bool tokenize, no_parse_special, no_bos, exact, embed, whole;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-p, --prompt", "PROMPT", "the text to continue", FIELD(prompt), CLI_TEXT },
    { "-f, --file", "FILE", "take the prompt from a file", FIELD(file), CLI_TEXT },
    { "--tokens", "1,2,3", "give the prompt as token ids", FIELD(tokens), CLI_TEXT },
    { "-n, --n-predict", "N", "the most tokens to generate; -1 is until the model stops (default: 128)",
      FIELD(count), CLI_INTEGER, -1, INT32_MAX },
    { "-c, --ctx-size", "N", "the most tokens of prompt and reply together (default: the model's)",
      FIELD(context), CLI_INTEGER, 0, 1 << 24 },
    { "--temp", "T", "temperature; 0 is greedy (default: the model's, or 0.8)", FIELD(temperature), CLI_REAL,
      0, 1000 },
    { "-s, --seed", "S", "seed for sampling (default: 0)", FIELD(seed), CLI_INTEGER, 0, 0x1p63 },
    { "--tokenize", NULL, "print the prompt's token ids, and stop", FIELD(tokenize) },
    { "--embed", NULL, "print the embedding of the prompt, or of each line of a file", FIELD(embed) },
    { "--whole", NULL, "with --embed, take the whole file as one text", FIELD(whole) },
    { "--no-parse-special", NULL, "read chat markers in the prompt as plain text", FIELD(no_parse_special) },
    { "--no-bos", NULL, "add no start or end token, even if the model does", FIELD(no_bos) },
    { "--logits", "FILE", "write the prompt's logits: little-endian F32, a row for each token", FIELD(logits),
      CLI_TEXT },
    { "--exact", NULL, "compute in F32, where llama.cpp rounds inputs to 8 bits", FIELD(exact) },
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    (void)app;
    if (!!o->prompt + !!o->file + !!o->tokens != 1)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "give the prompt in one way: -p PROMPT, -f FILE or --tokens 1,2,3");
    if (o->embed ? o->tokenize || o->logits : o->whole)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         o->embed ? "--embed goes with neither --tokenize nor --logits; leave one out"
                                  : "--whole belongs to --embed; add that");
    return !(o->tokenize && o->logits) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "--tokenize does not run the model, so it cannot write --logits");
}

static bool parse_ids(const char *list, token_list *out, gguf_error *err) {
    for (const char *at = list; *(at += strspn(at, ", "));) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (end == at || id < 0 || id > INT32_MAX)
            return gguf_fail(err, GGUF_ERR_ARGUMENT, "--tokens takes ids such as 1,2,3, not \"%s\"", list);
        if (!token_list_append(out, (int32_t)id, err)) return false;
        at = end;
    }
    return true;
}

static unsigned tokenizer_flags(const options *o) {
    return (o->no_bos ? 0 : TOKENIZER_ADD_BOS | TOKENIZER_ADD_EOS) |
           (o->no_parse_special ? 0 : TOKENIZER_PARSE_SPECIAL);
}

static bool read_text(cli *app, const options *o, gguf_buffer *text, gguf_error *err) {
    return o->file ? gguf_text_read(o->file, text, &app->env, err)
                   : gguf_text_decode("the prompt", o->prompt, strlen(o->prompt), text, &app->env, err);
}

static bool read_prompt(cli *app, const options *o, const tokenizer *tok, token_list *out, gguf_error *err) {
    if (o->tokens) return parse_ids(o->tokens, out, err);
    gguf_buffer text = { 0 };
    bool ok = read_text(app, o, &text, err) &&
              tokenizer_encode(tok, (gguf_str){ text.data, text.size }, tokenizer_flags(o), out, err);
    gguf_buffer_free(&text);
    return ok;
}

static bool embed(cli *app, const options *o, gguf_source *source, const tokenizer *tok, gguf_error *err) {
    run_model *model = run_model_open(source, &app->env, err);
    if (!model) return false;
    gguf_buffer text = { 0 };
    run_texts texts = { .longest = o->context ? (size_t)o->context : model->hp.longest_text };
    bool ok = o->tokens ? parse_ids(o->tokens, &texts.tokens, err) &&
                              run_texts_end(&texts, 0, tok ? tokenizer_added_eos(tok) : -1, err)
                        : read_text(app, o, &text, err) &&
                              run_texts_add(&texts, tok, (gguf_str){ text.data, text.size },
                                            o->file && !o->whole, tokenizer_flags(o), err);
    gguf_buffer_free(&text);
    ok = ok &&
         run_print_embeddings(model, &texts, o->exact ? QUANT_EXACT : QUANT_AS_USED, app->json, stdout, err);
    run_texts_free(&texts);
    run_model_close(model);
    return ok;
}

static void put_ids(json_writer *json, const char *name, const token_list *list) {
    json_begin_array(json, name);
    for (size_t i = 0; i < list->count; i++) json_put_int(json, NULL, list->ids[i]);
    json_end_array(json);
}

static void print_json(const token_list *prompt, const run_reply *reply) {
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    put_ids(&json, "prompt_tokens", prompt);
    if (reply) {
        put_ids(&json, "tokens", &reply->tokens);
        json_put_str(&json, "text", (gguf_str){ reply->text.data, reply->text.size });
        json_put_real(&json, "prompt_per_second", reply->prompt_per_second);
        json_put_real(&json, "tokens_per_second", reply->tokens_per_second);
    }
    json_end_object(&json);
}

static void print_ids(const token_list *list) { put_ids(&(json_writer){ .stream = stdout }, NULL, list); }

static void print_piece(gguf_str piece) {
    fwrite(piece.data, 1, piece.size, stdout);
    fflush(stdout);
}

static void print_ending(const cli *app, const run_generation *g, const run_reply *reply) {
    if (!g->tok)
        print_ids(&reply->tokens);
    else if (reply->text.size)
        putchar('\n');
    fflush(stdout);
    if (!app->quiet)
        fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s; generated: %zu tokens, %.1f tokens/s\n",
                g->prompt->count, reply->prompt_per_second, reply->tokens.count, reply->tokens_per_second);
}

static bool generate(cli *app, const options *o, gguf_source *source, const tokenizer *tok,
                     const token_list *prompt, gguf_error *err) {
    double temperature =
        o->temperature >= 0 ? o->temperature : gguf_keys_real(&source->keys, "general.sampling.temp", 0.8);
    run_generation g = {
        .prompt = prompt,
        .tok = tok,
        .most_tokens = o->count < 0 ? SIZE_MAX : (size_t)o->count,
        .context = (size_t)o->context,
        .sampler = { (float)temperature, (uint64_t)o->seed },
        .precision = o->exact ? QUANT_EXACT : QUANT_AS_USED,
        .on_text = app->json ? NULL : print_piece,
    };
    run_reply reply = { 0 };
    run_model *model = run_model_open(source, &app->env, err);
    bool ok = model && (!o->logits || (g.logits = gguf_outfile_open(o->logits, &app->env, err))) &&
              run_generate(model, &g, &reply, err) && (!g.logits || gguf_outfile_commit(&g.logits, 1, err));
    if (ok && app->json) print_json(prompt, &reply);
    if (ok && !app->json) print_ending(app, &g, &reply);
    run_reply_free(&reply);
    gguf_outfile_close(g.logits);
    run_model_close(model);
    return ok;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    gguf_source *source =
        model_open(app->model, &(model_options){ .adapters = app->adapters }, &app->env, err);
    if (!source) return false;
    token_list prompt = { 0 };
    tokenizer *tok = tokenizer_open(source, err);
    if (!tok && o->tokens && !o->embed)
        gguf_note(&app->env, "the reply is given as ids, with no stop token: %s", err->what);
    bool ok = (tok || o->tokens) && (o->embed || read_prompt(app, o, tok, &prompt, err));
    if (ok && o->embed)
        ok = embed(app, o, source, tok, err);
    else if (ok && !o->tokenize)
        ok = generate(app, o, source, tok, &prompt, err);
    else if (ok && app->json)
        print_json(&prompt, NULL);
    else if (ok)
        print_ids(&prompt);
    free(prompt.ids);
    tokenizer_close(tok);
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-run",
        .usage = "MODEL -p PROMPT | -f FILE | --tokens 1,2,3 [OPTIONS]",
        .summary = "Continues a prompt with the reference runner, or tokenizes it.",
        .examples = "  gguf-run model.gguf -p \"The capital of France is\" -n 20 --temp 0\n"
                    "  gguf-run model.gguf -f text.txt --tokenize --json",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES,
        .prepare = prepare,
        .run = run,
    };
    return cli_main(&program, argc, argv, &(options){ .count = 128, .temperature = -1 });
}
