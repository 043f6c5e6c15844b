#include "run/serve/job.h"

#include "libgguf/arch/text_rules.h"
#include "run/serve/request/read.h"

bool serve_job_prepare(serve_job *job, serve_endpoint endpoint, gguf_str body, const serve_models *models,
                       uint64_t random) {
    static const serve_job_kind *const kinds[SERVE_ENDPOINT_COUNT] = {
        &serve_generating, &serve_generating, &serve_pooling,
        &serve_pooling,    &serve_tokenizing, &serve_detokenizing,
    };
    *job = (serve_job){ kinds[endpoint], .random = random };
    return serve_request_read(&job->request, endpoint, body, &job->fault) &&
           (job->model = serve_models_choose(models, job->request.model, "model", endpoint, &job->fault)) &&
           job->kind->prepare(job, models);
}

void serve_job_release(serve_job *job) {
    if (job->state) job->kind->release(job);
    serve_request_release(&job->request);
    gguf_buffer_free(&job->output);
}

bool serve_check_text(serve_job *job, const char *param, size_t bytes) {
    enum { MOST_TOKEN_BYTES = 32 };
    size_t most = GGUF_MAX(job->model->context * MOST_TOKEN_BYTES, GGUF_MIB);
    return bytes <= most ||
           serve_fail(
               &job->fault, SERVE_BAD_REQUEST, "context_length_exceeded", param,
               "%s has a text of %zu bytes, and the limit for a context of %zu tokens is %zu; shorten it",
               param, bytes, job->model->context, most);
}

bool serve_check_ids(serve_job *job, const char *param, token_list tokens) {
    gguf_error err;
    return run_model_check_tokens(job->model->model, tokens.ids, tokens.count, &err) ||
           serve_blame(&job->fault, param, &err);
}

bool serve_input_tokens(serve_job *job, const serve_input *input, token_list *out) {
    const char *param = job->request.inputs_name;
    gguf_error err;
    if (!serve_check_text(job, param, input->text.size) || !serve_check_ids(job, param, input->tokens))
        return false;
    bool ok = !input->text.data ||
              tokenizer_encode(job->model->tok, input->text, job->request.tokenizer_flags, out, &err);
    for (size_t i = 0; ok && i < input->tokens.count; i++)
        ok = token_list_append(out, input->tokens.ids[i], &err);
    return ok || serve_blame(&job->fault, param, &err);
}

/* Without the space that SentencePiece puts before a text. */
void serve_spell(const tokenizer *tok, token_list tokens, gguf_buffer *out) {
    for (size_t i = 0, start = out->size; i < tokens.count; i++) {
        tokenizer_spell(tok, tokens.ids[i], out);
        if (!i && out->size > start && out->data[start] == ' ' && gguf_adds_space_prefix(tokenizer_keys(tok)))
            memmove(out->data + start, out->data + start + 1, out->size-- - start);
    }
}
