/* The keys in which two models differ. Order does not count, nor does how a model is split. */
#ifndef INSPECT_DIFF_KEYS_H
#define INSPECT_DIFF_KEYS_H

#include "libgguf/keys.h"
#include "libgguf/support/json_writer.h"

typedef struct {
    gguf_str name;
    const gguf_value *a, *b; /* NULL where the key is absent. */
    /* For two lists of strings, such as tokens: the items that the other lacks. */
    size_t only_in_a, only_in_b;
} diff_key;

/* Start from { 0 }. Borrows from both models. */
typedef struct {
    diff_key *items;
    size_t count;
} diff_keys;

bool diff_compare_keys(const gguf_keys *a, const gguf_keys *b, diff_keys *out, gguf_error *err);
void diff_keys_free(diff_keys *keys);

/* The tokenizer's keys come last, under a heading of their own. */
void diff_print_keys(FILE *stream, const diff_keys *keys);
/* The member "keys". */
void diff_json_keys(json_writer *json, const diff_keys *keys);

#endif
