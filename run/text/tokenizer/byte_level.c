/* Byte-level BPE, which GGUF calls "gpt2": split the text, take a token for each byte, and merge. */
#include "libgguf/arch/text_rules.h"
#include "run/text/tokenizer/algorithm.h"
#include "run/text/tokenizer/merge_table.h"
#include "run/text/tokenizer/splitter.h"

typedef struct {
    const token_table *table;
    bool ignores_merges;
    splitter *split;
    merge_table merges;
    uint32_t byte_ids[256]; /* GGUF_STRMAP_NONE for a byte that the vocabulary lacks. */
} byte_level;

static void close_bpe(void *state) {
    byte_level *bpe = state;
    if (!bpe) return;
    splitter_free(bpe->split);
    merge_table_free(&bpe->merges);
    free(bpe);
}

static void *open_bpe(const tokenizer_setup *setup, tokenizer_ends *ends, gguf_error *err) {
    const token_table *table = setup->table;
    byte_level *bpe = gguf_alloc(1, sizeof *bpe, err);
    if (!bpe) return NULL;
    bpe->table = table;
    bpe->ignores_merges = setup->pre->ignore_merges;
    if (!tokenizer_key_flag(setup->keys, GGUF_KEY_IGNORE_MERGES, &bpe->ignores_merges, err) ||
        !(bpe->split = splitter_create(setup->pre, setup->as_llama_cpp, err)) ||
        !merge_table_read(&bpe->merges, setup->keys, table, err)) {
        close_bpe(bpe);
        return NULL;
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[4];
        size_t size = gguf_byte_level_spell((uint8_t)byte, spelling);
        bpe->byte_ids[byte] = gguf_strmap_find(&table->ids, (gguf_str){ spelling, size });
    }
    ends->adds_bos = setup->pre->adds_bos;
    return bpe;
}

typedef struct {
    const byte_level *bpe;
    token_list *out;
    merger merge;
    gguf_buffer spelled;
} encoding;

/* `*id` gets the ordinary token that is the whole piece, or GGUF_STRMAP_NONE. */
static bool find_whole(encoding *job, gguf_str piece, uint32_t *id, gguf_error *err) {
    const token_table *table = job->bpe->table;
    job->spelled.size = 0;
    for (size_t i = 0; i < piece.size; i++) {
        char spelling[4];
        gguf_buffer_append(&job->spelled, spelling, gguf_byte_level_spell((uint8_t)piece.data[i], spelling));
    }
    if (!gguf_buffer_finish(&job->spelled, err)) return false;
    *id = gguf_strmap_find(&table->ids, (gguf_str){ job->spelled.data, job->spelled.size });
    if (*id != GGUF_STRMAP_NONE && table->types[*id] != GGUF_TOKEN_NORMAL) *id = GGUF_STRMAP_NONE;
    return true;
}

static bool encode_piece(void *context, gguf_str piece, gguf_error *err) {
    encoding *job = context;
    const byte_level *bpe = job->bpe;
    uint32_t id = GGUF_STRMAP_NONE;
    if (bpe->ignores_merges && !find_whole(job, piece, &id, err)) return false;
    if (id != GGUF_STRMAP_NONE) return token_list_append(job->out, (int32_t)id, err);
    size_t first = job->out->count;
    for (size_t i = 0; i < piece.size; i++) {
        id = bpe->byte_ids[(uint8_t)piece.data[i]];
        /* The tokenizers library and llama.cpp both drop a byte that has no token. */
        if (id != GGUF_STRMAP_NONE && !token_list_append(job->out, (int32_t)id, err)) return false;
    }
    return merge_tail(&job->merge, job->out, first, err);
}

static bool encode(const void *state, gguf_str text, bool is_first, token_list *out, gguf_error *err) {
    (void)is_first;
    const byte_level *bpe = state;
    encoding job = { bpe, out, { merge_table_find, &bpe->merges } };
    bool ok = splitter_run(bpe->split, text, encode_piece, &job, err);
    merger_free(&job.merge);
    gguf_buffer_free(&job.spelled);
    return ok;
}

/* A character outside the alphabet stands for itself. */
static void decode(gguf_str token, gguf_buffer *out) {
    for (size_t at = 0, length; at < token.size; at += GGUF_MAX(length, 1)) {
        uint32_t code;
        length = gguf_utf8_decode(token.data + at, token.size - at, &code);
        int byte = length ? gguf_byte_level_byte(code) : (uint8_t)token.data[at];
        if (byte >= 0)
            gguf_buffer_append(out, &(uint8_t){ (uint8_t)byte }, 1);
        else
            gguf_buffer_append(out, token.data + at, length);
    }
}

const tokenizer_algorithm tokenizer_byte_level_bpe = {
    .open = open_bpe, .close = close_bpe, .encode = encode, .decode = decode
};
