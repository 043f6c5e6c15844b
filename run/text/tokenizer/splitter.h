/* Runs a pre-tokenizer, which cuts text into the pieces that no token may straddle. */
#ifndef RUN_TEXT_TOKENIZER_SPLITTER_H
#define RUN_TEXT_TOKENIZER_SPLITTER_H

#include "libgguf/arch/vocabulary.h"

typedef struct splitter splitter; /* Immutable, so threads may share it. */

splitter *splitter_create(const gguf_pre_tokenizer *pre, bool as_llama_cpp, gguf_error *err);
void splitter_free(splitter *split); /* Accepts NULL. */

typedef bool splitter_visit(void *context, gguf_str piece, gguf_error *err);

/* Visits the pieces of valid UTF-8 `text` in order. None is empty, and together they are the whole text. */
bool splitter_run(const splitter *split, gguf_str text, splitter_visit *visit, void *context,
                  gguf_error *err);

#endif
