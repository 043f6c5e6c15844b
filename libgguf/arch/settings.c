#include "libgguf/arch/settings.h"

#include <float.h>
#include <inttypes.h>

const gguf_value *setting_find(const settings *s, const char *name) {
    return gguf_keys_find(s->keys, gguf_arch_key(s->keys, name).text);
}

static void blame(settings *s, const char *name) {
    gguf_error_set_key(s->err, gguf_arch_key(s->keys, name).text);
    s->failed = true;
}

void setting_check(settings *s, const char *name, bool holds, gguf_status status, const char *why) {
    if (holds || s->failed) return;
    gguf_error_set(s->err, status, "%s", why);
    blame(s, name);
}

static uint32_t read_item(settings *s, const char *name, const gguf_value *value, size_t index,
                          int64_t fallback, uint32_t limit) {
    int64_t count = fallback, least = fallback != 0;
    if (s->failed) return 1;
    if (value && !gguf_value_int(value, index, &count)) count = -1;
    if (count >= least && count <= limit) return (uint32_t)count;
    gguf_error_set(s->err, GGUF_ERR_FORMAT,
                   "%s be a whole number from %d to %" PRIu32 "; convert the model again",
                   value ? "it must" : "it is missing, and must", (int)least, limit);
    blame(s, name);
    return 1;
}

uint32_t setting_count(settings *s, const char *name, int64_t fallback, uint32_t limit) {
    const gguf_value *value = setting_find(s, name);
    setting_check(s, name, !value || !value->is_array, GGUF_ERR_FORMAT,
                  "it must be one number; convert the model again");
    return read_item(s, name, value, 0, fallback, limit);
}

uint32_t setting_of_layer(settings *s, const char *name, uint32_t layer, uint32_t layers, int64_t fallback,
                          uint32_t limit) {
    const gguf_value *value = setting_find(s, name);
    bool is_list = value && value->is_array;
    setting_check(s, name, !is_list || value->count == layers, GGUF_ERR_FORMAT,
                  "it must be one number, or one for each layer; convert the model again");
    return read_item(s, name, value, is_list ? layer : 0, fallback, limit);
}

float setting_real(settings *s, const char *name, double fallback) {
    bool present = setting_find(s, name) != NULL;
    double value = gguf_keys_real(s->keys, gguf_arch_key(s->keys, name).text, present ? -1 : fallback);
    setting_check(s, name, value >= 0 && value <= FLT_MAX, GGUF_ERR_FORMAT,
                  present ? "it must be a finite number, 0 or more; convert the model again"
                          : "it is missing, and must be a finite number, 0 or more; convert the model again");
    return s->failed ? 1 : (float)value;
}
