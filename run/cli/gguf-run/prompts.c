/* The prompts that the options give: ids, texts, or the lines of a file. */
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

static bool for_each_line(const char *path, gguf_str text, text_handler *handler, void *context,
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
                                        &buffer, err);
        gguf_str text = { buffer.data, buffer.size };
        ok = ok &&
             (o->lines ? for_each_line(o->file, text, handler, context, err) : handler(context, text, err));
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
