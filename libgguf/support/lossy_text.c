#include "libgguf/support/text.h"

/* The bytes that one U+FFFD replaces. A truncated character counts as one, as Unicode recommends. */
static size_t invalid_length(const char *bytes, size_t size) {
    uint32_t code;
    for (size_t length = GGUF_MIN(size, 3); length > 1; length--) {
        char completed[4] = { 0, (char)0x80, (char)0x80, (char)0x80 };
        memcpy(completed, bytes, length);
        if (gguf_utf8_decode(completed, 4, &code) > length) return length;
    }
    return 1;
}

void gguf_text_append_lossy(gguf_buffer *out, gguf_str bytes) {
    for (size_t at = 0; at < bytes.size;) {
        size_t valid = gguf_utf8_valid_prefix(bytes.data + at, bytes.size - at);
        gguf_buffer_append(out, bytes.data + at, valid);
        at += valid;
        if (at == bytes.size) break;
        char replacement[4];
        gguf_buffer_append(out, replacement, gguf_utf8_encode(GGUF_REPLACEMENT_CHARACTER, replacement));
        at += invalid_length(bytes.data + at, bytes.size - at);
    }
}

static bool is_start_of_character(const char *bytes, size_t size) {
    uint8_t lead = (uint8_t)bytes[0];
    return lead >= 0xC2 && lead <= 0xF4 && !gguf_utf8_valid_prefix(bytes, size) &&
           invalid_length(bytes, size) == size;
}

size_t gguf_text_append_whole(gguf_buffer *out, gguf_str piece) {
    size_t end = piece.size;
    for (size_t back = 1; back <= GGUF_MIN(piece.size, 3); back++)
        if (is_start_of_character(piece.data + piece.size - back, back)) end = piece.size - back;
    gguf_text_append_lossy(out, (gguf_str){ piece.data, end });
    return end;
}
