#include "libgguf/support/text.h"

#include "libgguf/support/infile.h"

typedef struct {
    size_t count, first_offset;
} invalid_bytes;

static void append_character(gguf_buffer *out, uint32_t code_point) {
    char bytes[4];
    gguf_buffer_append(out, bytes, gguf_utf8_encode(code_point, bytes));
}

static void replace(gguf_buffer *out, invalid_bytes *invalid, size_t offset) {
    if (!invalid->count++) invalid->first_offset = offset;
    append_character(out, GGUF_REPLACEMENT_CHARACTER);
}

/* A character that breaks off counts as one fault, as Unicode recommends. */
static size_t fault_length(const char *bytes, size_t size) {
    uint32_t code;
    for (size_t length = GGUF_MIN(size, 3); length > 1; length--) {
        char completed[4] = { 0, (char)0x80, (char)0x80, (char)0x80 };
        memcpy(completed, bytes, length);
        if (gguf_utf8_decode(completed, 4, &code) > length) return length;
    }
    return 1;
}

static void copy_utf8(const char *bytes, size_t at, size_t size, gguf_buffer *out, invalid_bytes *invalid) {
    while (at < size) {
        size_t valid = gguf_utf8_valid_prefix(bytes + at, size - at);
        gguf_buffer_append(out, bytes + at, valid);
        at += valid;
        if (at == size) break;
        replace(out, invalid, at);
        at += fault_length(bytes + at, size - at);
    }
}

static bool is_start_of_character(const char *bytes, size_t size) {
    uint8_t lead = (uint8_t)bytes[0];
    return lead >= 0xC2 && lead <= 0xF4 && !gguf_utf8_valid_prefix(bytes, size) &&
           fault_length(bytes, size) == size;
}

size_t gguf_text_append_whole(gguf_buffer *out, gguf_str piece) {
    size_t end = piece.size;
    for (size_t back = 1; back <= GGUF_MIN(piece.size, 3); back++)
        if (is_start_of_character(piece.data + piece.size - back, back)) end = piece.size - back;
    copy_utf8(piece.data, 0, end, out, &(invalid_bytes){ 0 });
    return end;
}

static void decode_utf16(const uint8_t *bytes, size_t size, gguf_buffer *out, invalid_bytes *invalid) {
    size_t high = bytes[0] == 0xFF, low = !high; /* Where the halves of a unit lie, by the mark. */
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t unit = (uint32_t)bytes[at + high] << 8 | bytes[at + low];
        uint32_t next = at + 3 < size ? (uint32_t)bytes[at + 2 + high] << 8 | bytes[at + 2 + low] : 0;
        if (unit >> 10 == 0x36 && next >> 10 == 0x37) {
            append_character(out, 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF)));
            at += 2;
        } else if (unit >> 11 == 0x1B) {
            replace(out, invalid, at);
        } else {
            append_character(out, unit);
        }
    }
    if (size % 2) replace(out, invalid, size - 1);
}

static bool begins(const char *bytes, size_t size, const char *mark, size_t length) {
    return size >= length && memcmp(bytes, mark, length) == 0;
}

static bool is_full_of_nuls(const char *bytes, size_t size) {
    size_t sample = GGUF_MIN(size, 4096), nuls = 0;
    for (size_t i = 0; i < sample; i++) nuls += !bytes[i];
    return nuls >= 8 && nuls > sample / 4;
}

bool gguf_text_decode(const char *name, const char *bytes, size_t size, gguf_buffer *out, const gguf_env *env,
                      gguf_error *err) {
    bool utf32 = begins(bytes, size, "\xff\xfe\0\0", 4) || begins(bytes, size, "\0\0\xfe\xff", 4);
    bool utf16 = begins(bytes, size, "\xff\xfe", 2) || begins(bytes, size, "\xfe\xff", 2);
    if (utf32 || (!utf16 && is_full_of_nuls(bytes, size))) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "its encoding is %s; save it as UTF-8 text",
                       utf32 ? "UTF-32" : "binary, or UTF-16 without a byte order mark");
        return gguf_fail_in_file(err, name);
    }
    invalid_bytes invalid = { 0 };
    if (utf16)
        decode_utf16((const uint8_t *)bytes, size, out, &invalid);
    else
        copy_utf8(bytes, begins(bytes, size, "\xef\xbb\xbf", 3) ? 3 : 0, size, out, &invalid);
    if (!gguf_buffer_finish(out, err)) {
        gguf_buffer_free(out);
        return gguf_fail_in_file(err, name);
    }
    if (invalid.count)
        gguf_note(env,
                  "%s: invalid %s in %zu place%s, first at byte offset %zu, was read as U+FFFD; if the text "
                  "has another encoding, save it as UTF-8",
                  name, utf16 ? "UTF-16" : "UTF-8", invalid.count, invalid.count == 1 ? "" : "s",
                  invalid.first_offset);
    return true;
}

static bool needs_no_decoding(const char *bytes, size_t size) {
    return !begins(bytes, size, "\xef\xbb\xbf", 3) && !is_full_of_nuls(bytes, size) &&
           gguf_utf8_valid_prefix(bytes, size) == size;
}

/* Texts are often published packed, and would pass for text with many invalid bytes. */
static bool check_is_text(const char *path, const gguf_buffer *raw, gguf_error *err) {
    const char *meaning = gguf_identify_packing(raw->data, raw->size);
    if (meaning) gguf_error_set(err, GGUF_ERR_FORMAT, "not text: it is %s", meaning);
    return !meaning || gguf_fail_in_file(err, path);
}

static bool read_text(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    gguf_buffer raw = { 0 };
    bool ok = gguf_read_whole(path, limit, &raw, env, err);
    if (ok && needs_no_decoding(raw.data, raw.size)) {
        gguf_buffer_free(out);
        *out = raw;
        return true;
    }
    ok = ok && check_is_text(path, &raw, err) && gguf_text_decode(path, raw.data, raw.size, out, env, err);
    gguf_buffer_free(&raw);
    return ok;
}

bool gguf_text_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    return read_text(path, GGUF_MAX_TEXT_BYTES, out, env, err);
}

bool gguf_settings_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    return read_text(path, GGUF_MAX_SETTINGS_BYTES, out, env, err);
}
