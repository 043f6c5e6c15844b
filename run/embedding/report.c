/* Embeddings are printed as they come, so that memory does not grow with their number. */
#include "run/embedding/embedding.h"

typedef struct {
    json_writer json;
    const run_texts *texts;
    size_t width;
} printer;

static void print_line(void *context, const float *embedding) {
    const printer *p = context;
    for (size_t i = 0; i < p->width; i++)
        fprintf(p->json.stream, "%.9g%c", embedding[i], i + 1 < p->width ? ' ' : '\n');
}

static void put_vector(printer *p, const char *name, const float *embedding) {
    json_begin_array(&p->json, name);
    for (size_t i = 0; i < p->width; i++) json_put_real(&p->json, NULL, embedding[i]);
    json_end_array(&p->json);
}

/* "prompt_tokens" and "embedding" are those of the first text. */
static void put_embedding(void *context, const float *embedding) {
    printer *p = context;
    if (!p->json.depth) {
        json_begin_object(&p->json, NULL);
        json_begin_array(&p->json, "prompt_tokens");
        for (size_t i = 0; i < p->texts->spans[0].tokens; i++)
            json_put_int(&p->json, NULL, p->texts->tokens.ids[i]);
        json_end_array(&p->json);
        json_put_uint(&p->json, "truncated", p->texts->truncated);
        put_vector(p, "embedding", embedding);
        json_begin_array(&p->json, "embeddings");
    }
    put_vector(p, NULL, embedding);
}

bool run_print_embeddings(run_model *model, const run_texts *texts, quant_precision precision, bool as_json,
                          FILE *stream, gguf_error *err) {
    printer p = { { .stream = stream }, texts, model->hp.width };
    if (!run_embed_texts(model, texts, precision, as_json ? put_embedding : print_line, &p, err))
        return false;
    if (as_json) {
        json_end_array(&p.json);
        json_end_object(&p.json);
    }
    return true;
}
