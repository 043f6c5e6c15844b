#include "run/score/parity/example.h"

enum { SHOWN_TOKENS = 6, BYTES_BEFORE = 20, SHOWN_BYTES = 70 };

static bool is_inside_character(gguf_str text, size_t at) {
    return at && at < text.size && ((uint8_t)text.data[at] & 0xC0) == 0x80;
}

void parity_put(char out[PARITY_TEXT_SIZE], gguf_str text) {
    size_t used = strlen(out), size = GGUF_MIN(text.size, PARITY_TEXT_SIZE - 1 - used);
    while (is_inside_character(text, size)) size--;
    memcpy(out + used, text.data, size);
    out[used + size] = 0;
}

static void put(char *out, const char *text) { parity_put(out, gguf_str_of(text)); }

static void put_excerpt(char *out, gguf_str text, size_t start) {
    size_t end = GGUF_MIN(text.size, start + SHOWN_BYTES);
    while (is_inside_character(text, start)) start--;
    while (is_inside_character(text, end)) end--;
    put(out, start ? "..." : "");
    parity_put(out, (gguf_str){ text.data + start, end - start });
    put(out, end < text.size ? "..." : "");
}

static void put_token(char *out, const parity_reading *reading, int32_t id) {
    if ((size_t)id >= reading->vocabulary->count) {
        put(out, "none");
        return;
    }
    char number[24];
    snprintf(number, sizeof number, "%d \"", (int)id);
    put(out, number);
    put_excerpt(out, ((const gguf_str *)reading->vocabulary->items)[id], 0);
    put(out, "\"");
}

static void put_tokens(char *out, const parity_reading *reading, gguf_str ids, size_t first) {
    size_t count = ids.size / sizeof(int32_t), end = GGUF_MIN(count, first + SHOWN_TOKENS);
    put(out, first ? "... " : count ? "" : "none");
    for (size_t i = first; i < end; i++) {
        int32_t id;
        memcpy(&id, ids.data + i * sizeof id, sizeof id);
        put(out, i > first ? ", " : "");
        put_token(out, reading, id);
    }
    put(out, end < count ? " ..." : "");
}

/* `same` is the number of bytes with which both outcomes begin. */
static void put_outcome(char *out, const parity_reading *reading, parity_aspect aspect, size_t probe,
                        size_t same) {
    gguf_str outcome = parity_outcome(reading, aspect, probe);
    switch (aspect) {
    case PARITY_TOKENS: put_tokens(out, reading, outcome, GGUF_MAX(same / sizeof(int32_t), 1) - 1); break;
    case PARITY_TEMPLATE: put_excerpt(out, outcome, GGUF_MAX(same, BYTES_BEFORE) - BYTES_BEFORE); break;
    case PARITY_STOPS: put(out, reading->stops[probe] ? "stops" : "goes on"); break;
    case PARITY_SUPPRESSED: put(out, reading->suppressed[probe] ? "never sampled" : "sampled"); break;
    default: put_token(out, reading, aspect == PARITY_START ? reading->start : reading->end); break;
    }
}

void parity_describe(parity_example *example, parity_aspect aspect, size_t probe, const string_list *texts,
                     const parity_reading *source, const parity_reading *file) {
    if (aspect == PARITY_VOCABULARY) {
        put_token(example->source, source, (int32_t)probe);
        put_token(example->file, file, (int32_t)probe);
        return;
    }
    if (aspect == PARITY_TOKENS) parity_put(example->probe, string_list_at(texts, probe));
    if (aspect == PARITY_TEMPLATE) put(example->probe, parity_conversations[probe].name);
    if (aspect == PARITY_STOPS || aspect == PARITY_SUPPRESSED)
        put_token(example->probe, source, (int32_t)probe);
    gguf_str a = parity_outcome(source, aspect, probe), b = parity_outcome(file, aspect, probe);
    size_t same = 0;
    while (same < GGUF_MIN(a.size, b.size) && a.data[same] == b.data[same]) same++;
    put_outcome(example->source, source, aspect, probe, same);
    put_outcome(example->file, file, aspect, probe, same);
}
