/* /tokenize and /detokenize, in the shapes of llama-server. */
#include "libgguf/support/text.h"
#include "run/serve/job.h"

/* A part of a character is given as its bytes. */
static void put_piece(json_writer *json, const tokenizer *tok, int32_t id, gguf_buffer *piece) {
    piece->size = 0;
    tokenizer_spell(tok, id, piece);
    json_begin_object(json, NULL);
    json_put_int(json, "id", id);
    if (gguf_utf8_valid_prefix(piece->data, piece->size) == piece->size) {
        json_put_str(json, "piece", (gguf_str){ piece->data, piece->size });
    } else {
        json_begin_array(json, "piece");
        for (size_t i = 0; i < piece->size; i++) json_put_uint(json, NULL, (uint8_t)piece->data[i]);
        json_end_array(json);
    }
    json_end_object(json);
}

static bool tokenize(serve_job *job, const serve_models *models) {
    token_list tokens = { 0 };
    gguf_buffer piece = { 0 };
    json_writer json = { .buffer = &job->output };
    (void)models;
    bool ok = serve_input_tokens(job, job->request.inputs, &tokens);
    json_begin_object(&json, NULL);
    json_begin_array(&json, "tokens");
    for (size_t i = 0; i < tokens.count; i++)
        if (job->request.with_pieces)
            put_piece(&json, job->model->tok, tokens.ids[i], &piece);
        else
            json_put_int(&json, NULL, tokens.ids[i]);
    json_end_array(&json);
    json_put_uint(&json, "count", job->prompt_tokens = tokens.count);
    json_end_object(&json);
    job->output.failed |= piece.failed;
    gguf_buffer_free(&piece);
    free(tokens.ids);
    return ok;
}

static bool detokenize(serve_job *job, const serve_models *models) {
    token_list tokens = job->request.inputs->tokens;
    gguf_buffer bytes = { 0 }, text = { 0 };
    json_writer json = { .buffer = &job->output };
    (void)models;
    if (!serve_check_ids(job, "tokens", tokens)) return false;
    job->prompt_tokens = tokens.count;
    serve_spell(job->model->tok, tokens, &bytes);
    gguf_text_append_lossy(&text, (gguf_str){ bytes.data, bytes.size });
    json_begin_object(&json, NULL);
    json_put_str(&json, "content", (gguf_str){ text.data, text.size });
    json_end_object(&json);
    job->output.failed |= bytes.failed || text.failed;
    gguf_buffer_free(&bytes);
    gguf_buffer_free(&text);
    return true;
}

const serve_job_kind serve_tokenizing = { tokenize }, serve_detokenizing = { detokenize };
