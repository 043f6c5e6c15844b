#include "libgguf/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void gguf_error_set(gguf_error *err, gguf_status status, const char *format, ...) {
    gguf_error fresh = { .status = status }; /* The arguments may point into *err. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.what, sizeof fresh.what, format, arguments);
    va_end(arguments);
    *err = fresh;
}

static const char *remedy_for(int number) {
    switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return "; free some space, or write to another disk";
    case ENOENT:
    case ENOTDIR: return "; check the path";
    case EACCES:
    case EROFS: return "; check the permissions";
    case EMFILE: return "; raise the limit with ulimit -n";
    default: return "";
    }
}

void gguf_error_set_errno(gguf_error *err, int number, const char *path, const char *action) {
    char reason[128];
    if (strerror_r(number, reason, sizeof reason) != 0) snprintf(reason, sizeof reason, "error %d", number);
    gguf_status status = number == ENOMEM ? GGUF_ERR_MEMORY : GGUF_ERR_IO;
    gguf_error_set(err, status, "cannot %s: %s%s", action, reason, remedy_for(number));
    gguf_error_set_file(err, path);
}

static void fill_once(char *field, size_t size, const char *text) {
    if (!field[0] && text) snprintf(field, size, "%s", text);
}

void gguf_error_set_file(gguf_error *err, const char *path) { fill_once(err->file, sizeof err->file, path); }

void gguf_error_set_key(gguf_error *err, const char *key) { fill_once(err->key, sizeof err->key, key); }

void gguf_error_set_tensor(gguf_error *err, const char *name) {
    fill_once(err->tensor, sizeof err->tensor, name);
}
