#include "libgguf/public/handles.h"

#define SAME(name) ((int)GGUFKIT_ERROR_##name == (int)GGUF_ERR_##name)
_Static_assert(SAME(IO) && SAME(FORMAT) && SAME(UNSUPPORTED) && SAME(ARGUMENT) && SAME(MEMORY),
               "the public statuses are promised");

struct ggufkit_error {
    ggufkit_status status;
    char *message;
};

static ggufkit_error out_of_memory = { GGUFKIT_ERROR_MEMORY, "out of memory" };

static void put_place(gguf_buffer *text, const char *kind, const char *name) {
    if (name[0]) gguf_buffer_printf(text, "%s%s: ", kind, name);
}

static ggufkit_error *error_from(const gguf_error *err) {
    gguf_buffer text = { 0 };
    put_place(&text, "", err->file);
    put_place(&text, "key ", err->key);
    put_place(&text, "tensor ", err->tensor);
    gguf_buffer_printf(&text, "%s", err->what);
    ggufkit_error *error = text.failed ? NULL : malloc(sizeof *error);
    if (!error) {
        gguf_buffer_free(&text);
        return &out_of_memory;
    }
    *error = (ggufkit_error){ err->status, text.data };
    return error;
}

bool gguf_publish(bool ok, const gguf_error *err, ggufkit_error **error) {
    if (!ok && error && !*error) *error = error_from(err);
    return ok;
}

ggufkit_status ggufkit_error_status(const ggufkit_error *error) { return error ? error->status : GGUFKIT_OK; }

const char *ggufkit_error_message(const ggufkit_error *error) { return error ? error->message : ""; }

void ggufkit_error_free(ggufkit_error *error) {
    if (!error || error == &out_of_memory) return;
    free(error->message);
    free(error);
}
