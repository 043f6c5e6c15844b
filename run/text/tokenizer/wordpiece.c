/* WordPiece, which GGUF calls "bert": cut the text at white space and punctuation, and take the longest token
 * again and again. A token that starts a word is spelled with U+2581 in front. */
#include "libgguf/arch/text_rules.h"
#include "run/text/tokenizer/algorithm.h"
#include "run/text/tokenizer/characters.h"
#include "run/text/tokenizer/splitter.h"

static const gguf_pre_tokenizer each_punctuation = { .splits = { { GGUF_SPLIT_EACH_PUNCTUATION } } };

typedef struct {
    const token_table *table;
    splitter *split;
    int32_t unknown;
    size_t longest_word;  /* In characters. A longer one is unknown. */
    size_t longest_token; /* In bytes. */
} wordpiece;

static void close_wordpiece(void *state) {
    wordpiece *pieces = state;
    if (pieces) splitter_free(pieces->split);
    free(pieces);
}

/* llama.cpp ends every text with the separator, and has the ids of the first BERT for defaults. */
static bool read_keys(wordpiece *pieces, const gguf_keys *keys, tokenizer_ends *ends, gguf_error *err) {
    *ends = (tokenizer_ends){ .bos = 101, .eos = 102, .adds_bos = true, .adds_eos = true };
    pieces->unknown = 100;
    int64_t longest = gguf_keys_int(keys, GGUF_KEY_LONGEST_WORD, -1);
    if (longest < 0 && gguf_keys_find(keys, GGUF_KEY_LONGEST_WORD))
        return tokenizer_key_fail(keys, GGUF_KEY_LONGEST_WORD, "a number of characters", err);
    pieces->longest_word = longest < 0 ? GGUF_USUAL_LONGEST_WORD : (size_t)longest;
    /* The normalizer reads these two keys itself, but would ignore one that is not a bool. */
    bool unused = false;
    return tokenizer_key_flag(keys, GGUF_KEY_LOWERCASE, &unused, err) &&
           tokenizer_key_flag(keys, GGUF_KEY_STRIP_ACCENTS, &unused, err) &&
           tokenizer_key_id(keys, "tokenizer.ggml.unknown_token_id", pieces->table, true, &pieces->unknown,
                            err) &&
           tokenizer_key_id(keys, "tokenizer.ggml.cls_token_id", pieces->table, false, &ends->bos, err);
}

static void *open_wordpiece(const tokenizer_setup *setup, tokenizer_ends *ends, gguf_error *err) {
    const token_table *table = setup->table;
    wordpiece *pieces = gguf_alloc(1, sizeof *pieces, err);
    if (!pieces) return NULL;
    pieces->table = table;
    for (uint32_t id = 0; id < table->count; id++)
        pieces->longest_token = GGUF_MAX(pieces->longest_token, table->texts[id].size);
    if (read_keys(pieces, setup->keys, ends, err) &&
        (pieces->split = splitter_create(&each_punctuation, false, err)))
        return pieces;
    close_wordpiece(pieces);
    return NULL;
}

typedef struct {
    const wordpiece *pieces;
    token_list *out;
    gguf_buffer marked;
} encoding;

/* The longest token in a marked word from `*at`, which moves past it. -1 if there is none. */
static int32_t take_longest(const wordpiece *pieces, gguf_str marked, size_t *at) {
    size_t start = *at, end = GGUF_MIN(marked.size, start + pieces->longest_token);
    /* Inside a word, the mark is a character like any other, and does not make the rest a word's start. */
    if (start && gguf_starts_with(marked.data + start, GGUF_SPACE_MARK)) end = start + GGUF_SPACE_MARK_SIZE;
    for (; end > GGUF_MAX(start, GGUF_SPACE_MARK_SIZE); end--) {
        uint32_t id = gguf_strmap_find(&pieces->table->ids, (gguf_str){ marked.data + start, end - start });
        if (id == GGUF_STRMAP_NONE || pieces->table->types[id] != GGUF_TOKEN_NORMAL) continue;
        *at = end;
        return (int32_t)id;
    }
    return -1;
}

static bool encode_word(encoding *job, gguf_str word, size_t characters, gguf_error *err) {
    const wordpiece *pieces = job->pieces;
    if (!characters) return true;
    if (characters > pieces->longest_word) return token_list_append(job->out, pieces->unknown, err);
    job->marked.size = 0;
    gguf_buffer_append(&job->marked, GGUF_SPACE_MARK, GGUF_SPACE_MARK_SIZE);
    gguf_buffer_append(&job->marked, word.data, word.size);
    if (!gguf_buffer_finish(&job->marked, err)) return false;
    size_t first = job->out->count;
    for (size_t at = 0; at < job->marked.size;) {
        int32_t id = take_longest(pieces, (gguf_str){ job->marked.data, job->marked.size }, &at);
        if (id < 0) {
            job->out->count = first;
            return token_list_append(job->out, pieces->unknown, err);
        }
        if (!token_list_append(job->out, id, err)) return false;
    }
    return true;
}

static bool encode_words(void *context, gguf_str text, gguf_error *err) {
    size_t start = 0, characters = 0;
    for (size_t at = 0, end = 0; at < text.size; end = at) {
        characters++;
        if (!character_is_space(character_next(text, &at))) continue;
        if (!encode_word(context, (gguf_str){ text.data + start, end - start }, characters - 1, err))
            return false;
        start = at;
        characters = 0;
    }
    return encode_word(context, (gguf_str){ text.data + start, text.size - start }, characters, err);
}

static bool encode(const void *state, gguf_str text, bool is_first, token_list *out, gguf_error *err) {
    (void)is_first;
    encoding job = { state, out };
    bool ok = splitter_run(job.pieces->split, text, encode_words, &job, err);
    gguf_buffer_free(&job.marked);
    return ok;
}

const tokenizer_algorithm tokenizer_wordpiece = {
    .open = open_wordpiece, .close = close_wordpiece, .encode = encode, .decode = gguf_unmark_spaces
};
