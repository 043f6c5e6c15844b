/* Where llama.cpp b10572 reads a tokenizer's keys otherwise than ggufkit does. */
#ifndef RUN_TEXT_TOKENIZER_LLAMA_CPP_H
#define RUN_TEXT_TOKENIZER_LLAMA_CPP_H

#include "run/text/tokenizer/token_table.h"

/* Fills empty `out` with keys that say outright what llama.cpp makes of `keys`, which must outlive them.
 * Fails where it would refuse the file. */
bool llama_cpp_restate_keys(gguf_keys *out, const gguf_keys *keys, gguf_error *err);

enum { LLAMA_CPP_INFILL_STOPS = 3 };

/* Gives tokens the types that their spellings have in llama.cpp, and lists the markers of code infill at
 * which it stops too. Fails where it would refuse the file. */
bool llama_cpp_retype_tokens(token_table *table, const gguf_keys *keys, uint32_t *stops, size_t *stop_count,
                             gguf_error *err);

#endif
