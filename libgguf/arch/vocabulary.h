/* Facts about GGUF tokenizers that the converter, the runner and the checks share. */
#ifndef LIBGGUF_ARCH_VOCABULARY_H
#define LIBGGUF_ARCH_VOCABULARY_H

#include "libgguf/keys.h"

/* The values in tokenizer.ggml.token_type. */
typedef enum {
    GGUF_TOKEN_NORMAL = 1,
    GGUF_TOKEN_UNKNOWN,
    GGUF_TOKEN_CONTROL,      /* Matched in text only when special tokens are parsed. */
    GGUF_TOKEN_USER_DEFINED, /* Always matched in text. */
    GGUF_TOKEN_UNUSED,
    GGUF_TOKEN_BYTE,
} gguf_token_type;

/* An added token is stored as plain text, and is found in a text before that is split. */
static inline bool gguf_token_type_is_added(gguf_token_type type) {
    return type == GGUF_TOKEN_UNKNOWN || type == GGUF_TOKEN_CONTROL || type == GGUF_TOKEN_USER_DEFINED;
}

typedef enum {
    GGUF_SPLIT_END,
    GGUF_SPLIT_PATTERN,
    GGUF_SPLIT_EACH_DIGIT,
    GGUF_SPLIT_DIGIT_RUNS,
    GGUF_SPLIT_EACH_PUNCTUATION,
    GGUF_SPLIT_PUNCTUATION_RUNS,
} gguf_split_kind;

/* One step cuts every piece so far into its matches and the text between them. */
typedef struct {
    gguf_split_kind kind;
    const char *pattern;      /* As tokenizer.json has it, for Oniguruma. */
    const char *pcre;         /* The same for PCRE2, where that reads differently. */
    const char *in_llama_cpp; /* For PCRE2: what llama.cpp does in this step's place, where that differs. */
    bool leaves_no_gaps;      /* Every character lies in some match. */
    bool on_bytes;            /* It comes after the ByteLevel step, so it sees one character for each byte. */
} gguf_split;

enum { GGUF_MAX_SPLITS = 6, GGUF_MAX_PRE_TOKENIZER_NAMES = 20 };

/* What BPE starts from. A character that has no token falls back on tokens such as <0x0A>. */
typedef enum { GGUF_ALPHABET_BYTES, GGUF_ALPHABET_CHARACTERS, GGUF_ALPHABET_MARKED_SPACES } gguf_alphabet;

/* What a value of tokenizer.ggml.pre stands for: the name alone fixes all of this. */
typedef struct {
    const char *names[GGUF_MAX_PRE_TOKENIZER_NAMES]; /* The one that we write, then aliases, then NULL. */
    gguf_split splits[GGUF_MAX_SPLITS + 1];
    gguf_alphabet alphabet;
    bool ignore_merges; /* A piece that is a token is taken whole. */
    bool adds_bos;      /* Where tokenizer.ggml.add_bos_token is absent. */
    bool is_gemma4;     /* llama.cpp adds BOS whatever that key says, and takes a run of newlines whole. */
    const char *llama_caveat; /* Where llama.cpp splits otherwise than the tokenizers library, or NULL. */
} gguf_pre_tokenizer;

/* Those that a tokenizer.json can be recognised as. Ends with one that has no name. */
extern const gguf_pre_tokenizer gguf_pre_tokenizers[];
extern const char gguf_gpt2_pattern[]; /* The one that is built into ByteLevel. */

/* By any name that llama.cpp knows, which are more than that list has. NULL for others. */
const gguf_pre_tokenizer *gguf_pre_tokenizer_named(const char *name);

typedef struct {
    char text[256];
} gguf_pre_tokenizer_list;

/* For printf: gguf_pre_tokenizer_names().text is "gpt-2, smollm, ...". */
gguf_pre_tokenizer_list gguf_pre_tokenizer_names(void);

/* Byte-level BPE spells each byte as a visible character of one or two bytes. Returns that length. */
size_t gguf_byte_level_spell(uint8_t byte, char out[4]);
/* The byte that a character stands for, or -1. */
int gguf_byte_level_byte(uint32_t code_point);

typedef struct {
    char text[8];
} gguf_byte_token_text;

/* SentencePiece spells a byte as <0x0A>. */
gguf_byte_token_text gguf_byte_token(uint8_t byte);
/* The byte that a token spells so, or -1. */
int gguf_byte_of_token(gguf_str token);

/* A chat program must see some markers in Gemma 4's replies. llama.cpp prints no control token, so those are
 * stored as user-defined. */
bool gguf_is_visible_marker(const char *token);

enum { GGUF_MAX_SPELLED_STOPS = 32 };

/* The tokens at which llama.cpp stops whatever the keys say, the likeliest EOS first. `ids` maps a token's
 * text to its id. Returns how many there are. */
size_t gguf_spelled_stops(const gguf_strmap *ids, uint32_t out[GGUF_MAX_SPELLED_STOPS]);
/* Whether llama.cpp goes on past this token in such a vocabulary, even if a key names it. */
bool gguf_never_stops(const gguf_strmap *ids, const char *token);

#endif
