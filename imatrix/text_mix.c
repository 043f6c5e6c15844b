#include "imatrix/text_mix.h"

#include "imatrix/text_chats.h"
#include "libgguf/support/embed.h"
#include "run/text/data/data_set.h"

GGUF_EMBED_TEXT(ggufkit_calibration_text, "imatrix/texts/calibration.txt");
GGUF_EMBED_TEXT(ggufkit_calibration_passages, "imatrix/texts/passages.txt");
GGUF_EMBED_TEXT(ggufkit_calibration_chats, "imatrix/texts/chats.jsonl");

enum { CHATS, FIRST_FILE, PASSAGES, FILE_COUNT };
enum {
    PIECE_BYTES = 1000,
    /* Some templates repeat a long preamble. Conversations are left out while they have grown more than this.
     */
    MOST_GROWTH = 2,
    OPENING_BYTES = 4900, /* The first file's short passages of every kind, which stay together. */
};

typedef struct {
    const char *text;
    uint64_t size, taken;
} file;

gguf_str text_mix_first_file(void) { return gguf_str_of(ggufkit_calibration_text); }

/* The one of which the least share is taken, or the first of those. NULL at the end. */
static file *next_file(file *files) {
    file *next = files;
    for (file *f = files + 1; f < files + FILE_COUNT; f++)
        if (f->taken * next->size < next->taken * f->size) next = f;
    return next->taken < next->size ? next : NULL;
}

/* Up to and with the first `gap` after `least` bytes. */
static gguf_str take(file *f, size_t least, const char *gap) {
    const char *start = f->text + f->taken, *end = f->text + f->size,
               *found = least < f->size - f->taken ? strstr(start + least, gap) : NULL;
    gguf_str piece = { start, (size_t)((found ? found + strlen(gap) : end) - start) };
    f->taken += piece.size;
    return piece;
}

static bool add_passages(chat_prompt *out, gguf_str piece, gguf_error *err) {
    size_t start = out->text.size;
    gguf_buffer_append(&out->text, piece.data, piece.size);
    return gguf_buffer_finish(&out->text, err) && chat_prompt_mark_typed(out, start, out->text.size, err);
}

/* Without its first `skipped` bytes. */
static bool add_chat(chat_prompt *out, const chat_prompt *chat, size_t skipped, gguf_error *err) {
    size_t base = out->text.size;
    for (const tokenizer_range *r = chat->typed; r && r < chat->typed + chat->typed_count; r++)
        if (r->start >= skipped &&
            !chat_prompt_mark_typed(out, base + r->start - skipped, base + r->end - skipped, err))
            return false;
    gguf_buffer_append(&out->text, chat->text.data + skipped, chat->text.size - skipped);
    return gguf_buffer_finish(&out->text, err);
}

/* The bytes of a template's own BOS, if the tokenizer starts the text with another. */
static bool measure_bos(const gguf_source *source, const chat_prompt *chat, size_t *size, gguf_error *err) {
    gguf_buffer bos = { 0 };
    tokenizer *tok = tokenizer_open(source, err);
    if (tok) tokenizer_spell(tok, tokenizer_added_bos(tok), &bos);
    bool ok = tok && gguf_buffer_finish(&bos, err);
    if (ok && gguf_starts_with(chat->text.data, bos.data)) *size = bos.size;
    gguf_buffer_free(&bos);
    tokenizer_close(tok);
    return ok;
}

static file file_of(const char *text) { return (file){ text, strlen(text) }; }

bool text_mix(const gguf_source *source, bool uses_template, chat_prompt *out, gguf_error *err) {
    file files[] = { [CHATS] = file_of(ggufkit_calibration_chats),
                     [FIRST_FILE] = file_of(ggufkit_calibration_text),
                     [PASSAGES] = file_of(ggufkit_calibration_passages) };
    text_chats chats = { { source, &data_fixed_date }, uses_template };
    chat_prompt chat = { 0 };
    uint64_t rendered = 0;
    bool ok = true;
    for (file *f; ok && (f = next_file(files));) {
        if (f != &files[CHATS]) {
            size_t least = f == &files[FIRST_FILE] && !f->taken ? OPENING_BYTES : PIECE_BYTES;
            ok = add_passages(out, take(f, least, "\n\n"), err);
            continue;
        }
        gguf_str record = take(f, 0, "\n");
        if (rendered > MOST_GROWTH * f->taken) continue;
        size_t skipped = 0;
        ok = text_chat_render(&chats, record, &chat, err) &&
             (out->text.size || !chats.uses_template || measure_bos(source, &chat, &skipped, err)) &&
             add_chat(out, &chat, skipped, err);
        rendered += chat.text.size;
    }
    chat_prompt_free(&chat);
    data_templates_close(&chats.templates);
    return ok;
}
