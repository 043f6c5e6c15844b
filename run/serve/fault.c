#include "run/serve/fault.h"

#include <stdarg.h>

#include "libgguf/support/json_writer.h"

bool serve_fail(serve_fault *fault, unsigned status, const char *code, const char *param, const char *format,
                ...) {
    if (fault->status) return false;
    *fault = (serve_fault){ status, param, code };
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->message, sizeof fault->message, format, arguments);
    va_end(arguments);
    return false;
}

bool serve_blame(serve_fault *fault, const char *param, const gguf_error *err) {
    return err->status == GGUF_ERR_MEMORY ? serve_break(fault, err)
                                          : serve_refuse(fault, param, "%s: %s", param, err->what);
}

bool serve_break(serve_fault *fault, const gguf_error *err) {
    bool lacks_memory = err->status == GGUF_ERR_MEMORY;
    return serve_fail(fault, lacks_memory ? SERVE_UNAVAILABLE : SERVE_BROKEN,
                      lacks_memory ? "out_of_memory" : NULL, NULL, "%s", err->what);
}

static void put_optional(json_writer *json, const char *name, const char *text) {
    if (text)
        json_put_text(json, name, text);
    else
        json_put_null(json, name);
}

void serve_fault_write(const serve_fault *fault, gguf_buffer *out) {
    json_writer json = { .buffer = out };
    json_begin_object(&json, NULL);
    json_begin_object(&json, "error");
    json_put_text(&json, "message", fault->message);
    json_put_text(&json, "type",
                  fault->status >= SERVE_BROKEN     ? "server_error"
                  : fault->status == SERVE_TOO_MANY ? "rate_limit_error"
                                                    : "invalid_request_error");
    put_optional(&json, "param", fault->param);
    put_optional(&json, "code", fault->code);
    json_end_object(&json);
    json_end_object(&json);
}
