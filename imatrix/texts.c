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
