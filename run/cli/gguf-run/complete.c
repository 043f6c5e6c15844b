/* A prompt that is continued as it is. */
#include "libgguf/support/text.h"
#include "run/cli/gguf-run/job.h"

bool parse_ids(const char *list, token_list *out, gguf_error *err) {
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

unsigned tokenizer_flags(const options *o) {
    return (o->no_bos ? 0 : TOKENIZER_ADD_BOS | TOKENIZER_ADD_EOS) |
           (o->no_parse_special ? 0 : TOKENIZER_PARSE_SPECIAL);
}

static bool hand_over_lines(const char *path, gguf_str text, text_handler *handler, void *context,
                            gguf_error *err) {
    size_t count = 0;
    for (gguf_str line; gguf_next_line(&text, &line); count += line.size > 0)
        if (line.size && !handler(context, line, err)) return false;
    if (count) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "it has no prompts; write one on each line");
    return gguf_fail_in_file(err, path);
}

bool read_prompt_texts(const job *self, text_handler *handler, void *context, gguf_error *err) {
    const options *o = self->o;
    gguf_env *env = &self->app->env;
    bool ok = true;
    for (size_t i = 0; ok && i < (o->file ? 1 : o->prompts.count); i++) {
        gguf_buffer buffer = { 0 };
        ok = o->file ? gguf_text_read(o->file, &buffer, env, err)
                     : gguf_text_decode("the prompt", o->prompts.items[i], strlen(o->prompts.items[i]),
                                        &buffer, env, err);
        gguf_str text = { buffer.data, buffer.size };
        ok = ok &&
             (o->lines ? hand_over_lines(o->file, text, handler, context, err) : handler(context, text, err));
        gguf_buffer_free(&buffer);
    }
    return ok;
}

token_list *add_prompt(prompt_list *prompts, gguf_error *err) {
    token_list *items = gguf_grow(prompts->items, &prompts->capacity, prompts->count + 1, sizeof *items, err);
    if (!items) return NULL;
    prompts->items = items;
    items[prompts->count] = (token_list){ 0 };
    return &items[prompts->count++];
}

void free_prompts(prompt_list *prompts) {
    for (size_t i = 0; i < prompts->count; i++) free(prompts->items[i].ids);
    free(prompts->items);
}

typedef struct {
    const job *job;
    prompt_list prompts;
} reading;

static bool add_text(void *context, gguf_str text, gguf_error *err) {
    reading *r = context;
    token_list *prompt = add_prompt(&r->prompts, err);
    return prompt && tokenizer_encode(r->job->tok, text, tokenizer_flags(r->job->o), prompt, err);
}

static bool read_prompts(reading *r, gguf_error *err) {
    const cli_list *lists = &r->job->o->tokens;
    for (size_t i = 0; i < lists->count; i++) {
        token_list *prompt = add_prompt(&r->prompts, err);
        if (!prompt || !parse_ids(lists->items[i], prompt, err)) return false;
    }
    return read_prompt_texts(r->job, add_text, r, err);
}

bool complete(job *self, gguf_error *err) {
    reading r = { self };
    run_reply reply = { 0 };
    bool ok = read_prompts(&r, err);
    if (ok && self->o->tokenize)
        print_prompt(self, r.prompts.items, NULL);
    else if (ok)
        ok = self->o->several ? answer_together(self, &r.prompts, err)
                              : answer(self, r.prompts.items, &reply, err);
    run_reply_free(&reply);
    free_prompts(&r.prompts);
    return ok;
}
