#include "run/text/jinja/text.h"

#include <utf8proc.h>

enum { BYTES_PER_STEP = 16 };

/* `capacity` bytes, then as many for their mask. A text that ends where the used bytes end can grow in place,
 * so building one by repeated addition takes linear time. */
struct jinja_block {
    size_t used, capacity;
    char bytes[];
};

const char *jinja_foreign_mask(jinja_text text) {
    return text.block ? text.data + text.block->capacity : NULL;
}

static void copy_into(struct jinja_block *block, jinja_text text) {
    memcpy(block->bytes + block->used, text.data, text.size);
    if (text.block) memcpy(block->bytes + block->capacity + block->used, jinja_foreign_mask(text), text.size);
    block->used += text.size;
}

static bool can_grow_in_place(jinja_text text, size_t more) {
    const struct jinja_block *block = text.block;
    return block && text.data + text.size == block->bytes + block->used &&
           more <= block->capacity - block->used;
}

void jinja_append(jinja *j, jinja_text *text, jinja_text more) {
    const size_t most = JINJA_MOST_TEXT_MIB * GGUF_MIB, size = text->size + more.size;
    if (size > most)
        jinja_error(j, GGUF_ERR_MEMORY, "it passes the limit of %d MiB of text", JINJA_MOST_TEXT_MIB);
    if (!jinja_step(j, 1 + more.size / BYTES_PER_STEP) || !more.size) return;
    if (!can_grow_in_place(*text, more.size)) {
        size_t capacity = GGUF_MIN(size + text->size + 16, most);
        struct jinja_block *block = jinja_alloc(j, 1, sizeof *block + 2 * capacity);
        if (!block) return;
        block->capacity = capacity;
        copy_into(block, *text);
        *text = (jinja_text){ block->bytes, text->size, block };
    }
    copy_into(text->block, more);
    text->size = size;
}

void jinja_put(jinja *j, jinja_text *text, const char *more) { jinja_append(j, text, jinja_text_of(more)); }

void jinja_put_character(jinja *j, jinja_text *text, uint32_t code_point) {
    char bytes[4];
    jinja_append(j, text, (jinja_text){ bytes, gguf_utf8_encode(code_point, bytes) });
}

void jinja_put_repeated(jinja *j, jinja_text *text, jinja_text more, int64_t times) {
    for (int64_t i = 0; i < times && more.size && !j->failed; i++) jinja_append(j, text, more);
}

void jinja_mark_foreign(jinja_text text, size_t start) {
    struct jinja_block *block = text.block;
    size_t count = text.size - start;
    if (block) memset(block->bytes + block->capacity + block->used - count, 1, count);
}

jinja_text jinja_foreign(jinja *j, gguf_str bytes) {
    jinja_text copy = jinja_text_of("");
    jinja_append(j, &copy, jinja_borrow(bytes));
    jinja_mark_foreign(copy, 0);
    return copy;
}

uint32_t jinja_next_character(jinja_text text, size_t *at) {
    uint32_t code = GGUF_REPLACEMENT_CHARACTER;
    size_t length = gguf_utf8_decode(text.data + *at, text.size - *at, &code);
    *at += length ? length : 1;
    return code;
}

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

size_t jinja_character_count(jinja *j, jinja_text text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += !continues_character(text.data[i]);
    jinja_step(j, text.size / BYTES_PER_STEP);
    return count;
}

/* As Python's str.isspace(). */
bool jinja_is_space(uint32_t code_point) {
    const utf8proc_property_t *is = utf8proc_get_property((utf8proc_int32_t)code_point);
    return is->category == UTF8PROC_CATEGORY_ZS || is->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           is->bidi_class == UTF8PROC_BIDI_CLASS_B || is->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static bool matches(jinja *j, jinja_text text, size_t at, jinja_text part) {
    if (at % BYTES_PER_STEP == 0) jinja_step(j, 1);
    return !part.size || (text.data[at] == part.data[0] && jinja_step(j, 1 + part.size / BYTES_PER_STEP) &&
                          jinja_holds_at(text, at, part));
}

size_t jinja_find(jinja *j, jinja_text text, jinja_text part, size_t start) {
    for (size_t at = start; at + part.size <= text.size && !j->failed; at++)
        if (matches(j, text, at, part)) return at;
    return JINJA_NOWHERE;
}

size_t jinja_find_last(jinja *j, jinja_text text, jinja_text part) {
    for (size_t end = text.size + 1; end-- > part.size && !j->failed;)
        if (matches(j, text, end - part.size, part)) return end - part.size;
    return JINJA_NOWHERE;
}

/* Whether the character at `*at` is one to strip. Moves past it. */
static bool is_stripped(jinja *j, jinja_text text, size_t *at, const jinja_text *set) {
    size_t start = *at;
    uint32_t code = jinja_next_character(text, at);
    if (!jinja_step(j, 1)) return false;
    return set ? jinja_find(j, *set, jinja_cut(text, start, *at), 0) != JINJA_NOWHERE : jinja_is_space(code);
}

jinja_text jinja_strip(jinja *j, jinja_text text, const jinja_text *set, unsigned sides) {
    size_t start = 0, end = text.size;
    for (size_t at = 0; sides & JINJA_LEFT && at < end && is_stripped(j, text, &at, set);) start = at;
    while (sides & JINJA_RIGHT && end > start) {
        size_t last = end - 1;
        while (last > start && continues_character(text.data[last])) last--;
        if (!is_stripped(j, text, &(size_t){ last }, set)) break;
        end = last;
    }
    return jinja_cut(text, start, end);
}

static bool starts_word(jinja_case style, uint32_t previous) {
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)previous);
    if (style == JINJA_TITLE_METHOD)
        return category != UTF8PROC_CATEGORY_LU && category != UTF8PROC_CATEGORY_LL &&
               category != UTF8PROC_CATEGORY_LT;
    return style == JINJA_TITLE_FILTER &&
           (jinja_is_space(previous) || (previous && previous < 0x80 && strchr("-({[<", (int)previous)));
}

jinja_text jinja_recase(jinja *j, jinja_text text, jinja_case style) {
    enum { SHARP_S = 0xDF };
    const char *mask = jinja_foreign_mask(text);
    jinja_text out = jinja_text_of("");
    uint32_t code = 0;
    for (size_t at = 0; at < text.size && !j->failed;) {
        bool upper = style == JINJA_UPPER || (style != JINJA_LOWER && (!at || starts_word(style, code)));
        bool is_foreign = mask && mask[at];
        size_t start = out.size;
        code = jinja_next_character(text, &at);
        if (upper && code == SHARP_S)
            jinja_put(j, &out, "SS");
        else
            jinja_put_character(j, &out,
                                (uint32_t)(upper ? utf8proc_toupper : utf8proc_tolower)((int32_t)code));
        if (is_foreign) jinja_mark_foreign(out, start);
    }
    return out;
}
