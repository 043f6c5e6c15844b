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

bool read_prompt_text(const job *self, gguf_buffer *text, gguf_error *err) {
    const options *o = self->o;
    return o->file ? gguf_text_read(o->file, text, &self->app->env, err)
                   : gguf_text_decode("the prompt", o->prompt, strlen(o->prompt), text, &self->app->env, err);
}

static bool read_prompt(const job *self, token_list *out, gguf_error *err) {
    const options *o = self->o;
    if (o->tokens) return parse_ids(o->tokens, out, err);
    gguf_buffer text = { 0 };
    bool ok = read_prompt_text(self, &text, err) &&
              tokenizer_encode(self->tok, (gguf_str){ text.data, text.size }, tokenizer_flags(o), out, err);
    gguf_buffer_free(&text);
    return ok;
}

bool complete(job *self, gguf_error *err) {
    token_list prompt = { 0 };
    run_reply reply = { 0 };
    bool ok = read_prompt(self, &prompt, err) && (self->o->tokenize || answer(self, &prompt, &reply, err));
    if (ok && self->o->tokenize) print_prompt(self, &prompt, NULL);
    run_reply_free(&reply);
    free(prompt.ids);
    return ok;
}
