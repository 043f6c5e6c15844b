#include "imatrix/texts.h"

#include "libgguf/support/embed.h"
#include "libgguf/support/text.h"

GGUF_EMBED_TEXT(ggufkit_calibration_text, "imatrix/texts/calibration.txt");
GGUF_EMBED_TEXT(ggufkit_verification_text, "imatrix/texts/verification.txt");

bool text_load(const char *path, builtin_text fallback, run_text *text, gguf_buffer *storage, gguf_env *env,
               gguf_error *err) {
    if (!path) {
        text->name =
            fallback == TEXT_CALIBRATION ? "the built-in calibration text" : "the built-in verification text";
        text->text =
            gguf_str_of(fallback == TEXT_CALIBRATION ? ggufkit_calibration_text : ggufkit_verification_text);
        return true;
    }
    if (!gguf_text_read(path, storage, env, err)) return false;
    text->name = path;
    text->text = (gguf_str){ storage->data, storage->size };
    return true;
}

bool text_chunks(const text_request *request, builtin_text purpose, const run_model *model,
                 run_chunks *chunks, text_identity *identity, gguf_env *env, gguf_error *err) {
    gguf_buffer storage = { 0 };
    run_text text = { .length = request->length,
                      .most = request->most,
                      .parse_special = request->parse_special };
    bool ok = text_load(request->file_count ? request->files[request->file_count - 1] : NULL, purpose, &text,
                        &storage, env, err) &&
              run_chunks_cut(chunks, &text, model, err);
    if (ok && identity) {
        gguf_sha sha = gguf_sha_start(GGUF_SHA256);
        gguf_sha_add(&sha, text.text.data, text.text.size);
        *identity = (text_identity){ gguf_sha_digest(sha), text.text.size };
    }
    gguf_buffer_free(&storage);
    return ok;
}
