#include "libgguf/support/text.h"

#include <errno.h>
#include <inttypes.h>

#include "libgguf/support/infile.h"

enum { PIECE_BYTES = 1 << 14 };

static bool begins(gguf_str bytes, gguf_str start) {
    return bytes.size >= start.size && memcmp(bytes.data, start.data, start.size) == 0;
}

static const char *marked_encoding(gguf_str head) {
    if (begins(head, (gguf_str){ "\xff\xfe\0\0", 4 })) return "UTF-32LE";
    if (begins(head, (gguf_str){ "\0\0\xfe\xff", 4 })) return "UTF-32BE";
    if (begins(head, gguf_str_of("\xff\xfe"))) return "UTF-16LE";
    return begins(head, gguf_str_of("\xfe\xff")) ? "UTF-16BE" : "UTF-8";
}

/* UTF-16 without a byte order mark, and many binary files, are also valid UTF-8. */
static bool check_is_text(const gguf_decoder *decoder, gguf_str head, gguf_error *err) {
    size_t size = GGUF_MIN(head.size, 4096), nuls = 0;
    for (size_t i = 0; i < size; i++) nuls += !head.data[i];
    return nuls < 8 || nuls <= size / 32 ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "it is full of NULs, so it is binary, or UTF-16 without a byte order mark; %s",
                     decoder->is_user_file ? "for that, give --encoding UTF-16LE" : "it must be UTF-8");
}

static bool open_decoder(gguf_decoder *decoder, gguf_str head, gguf_error *err) {
    const char *container = gguf_identify_container(head.data, head.size);
    if (container) return gguf_fail(err, GGUF_ERR_FORMAT, "not text: it is %s", container);
    if (!decoder->encoding) decoder->encoding = marked_encoding(head);
    if (strcmp(decoder->encoding, "UTF-8") == 0 && !check_is_text(decoder, head, err)) return false;
    decoder->converter = iconv_open("UTF-8", decoder->encoding);
    decoder->is_open = (intptr_t)decoder->converter != -1;
    if (decoder->is_open) return true;
    if (errno == ENOMEM) return gguf_fail_memory(err);
    return gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "this system has no encoding \"%s\"; iconv -l lists those it has", decoder->encoding);
}

void gguf_decoder_close(gguf_decoder *decoder) {
    if (decoder->is_open) iconv_close(decoder->converter);
    decoder->is_open = false;
}

static bool refuse_bytes(const gguf_decoder *decoder, uint64_t offset, gguf_error *err) {
    return gguf_fail(
        err, GGUF_ERR_FORMAT, "invalid %s at byte offset %" PRIu64 "; %s", decoder->encoding, offset,
        decoder->is_user_file ? "name its encoding with --encoding, such as windows-1252, or save "
                                "it as UTF-8"
                              : "it must be UTF-8");
}

/* Converts until `piece` is full. With `bytes` NULL, the converter flushes a letter that it held back in case
 * an accent followed. Returns iconv()'s errno, or 0. */
static int convert(gguf_decoder *decoder, gguf_str *bytes, char *piece, size_t *size) {
    char *from = bytes ? (char *)bytes->data : NULL, *to = piece;
    size_t given = bytes ? GGUF_MIN(bytes->size, PIECE_BYTES) : 0, left = given, room = PIECE_BYTES;
    int failure =
        iconv(decoder->converter, bytes ? &from : NULL, &left, &to, &room) == (size_t)-1 ? errno : 0;
    *size = PIECE_BYTES - room;
    decoder->offset += given - left;
    if (bytes) *bytes = (gguf_str){ from, bytes->size - (given - left) };
    return failure == E2BIG || (failure == EINVAL && left < given) ? 0 : failure;
}

bool gguf_decode(gguf_decoder *decoder, gguf_str *bytes, bool is_last, gguf_buffer *out, gguf_error *err) {
    const gguf_str mark = gguf_str_of("\xef\xbb\xbf");
    if (!decoder->is_open && !open_decoder(decoder, *bytes, err)) return false;
    for (bool is_done = false; !is_done;) {
        if (!bytes->size && !is_last) break;
        char piece[PIECE_BYTES];
        gguf_str text = { piece, 0 };
        uint64_t start = decoder->offset;
        is_done = !bytes->size;
        int failure = convert(decoder, is_done ? NULL : bytes, piece, &text.size);
        size_t valid = gguf_utf8_valid_prefix(piece, text.size); /* glibc lets codes past U+10FFFF through. */
        if (!start && !check_is_text(decoder, text, err)) return false;
        if (valid < text.size) return refuse_bytes(decoder, start + valid, err);
        if (failure && (failure != EINVAL || is_last)) return refuse_bytes(decoder, decoder->offset, err);
        size_t skipped = !start && begins(text, mark) ? mark.size : 0;
        gguf_buffer_append(out, piece + skipped, text.size - skipped);
        is_done |= failure == EINVAL;
    }
    return gguf_buffer_finish(out, err);
}

static bool decode_whole(gguf_decoder decoder, const char *name, gguf_str bytes, gguf_buffer *out,
                         gguf_error *err) {
    bool ok = gguf_decode(&decoder, &bytes, true, out, err);
    gguf_decoder_close(&decoder);
    if (!ok) gguf_buffer_free(out);
    return ok || gguf_fail_in_file(err, name);
}

bool gguf_text_decode(const char *name, const char *bytes, size_t size, gguf_buffer *out, gguf_error *err) {
    return decode_whole((gguf_decoder){ 0 }, name, (gguf_str){ bytes, size }, out, err);
}

static bool read_text(gguf_decoder decoder, const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env,
                      gguf_error *err) {
    gguf_buffer raw = { 0 };
    bool ok = gguf_read_whole(path, limit, &raw, env, err) &&
              decode_whole(decoder, path, (gguf_str){ raw.data, raw.size }, out, err);
    gguf_buffer_free(&raw);
    return ok;
}

bool gguf_text_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    return read_text((gguf_decoder){ true, env->encoding }, path, GGUF_MAX_TEXT_BYTES, out, env, err);
}

bool gguf_settings_read(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    return read_text((gguf_decoder){ 0 }, path, GGUF_MAX_SETTINGS_BYTES, out, env, err);
}
