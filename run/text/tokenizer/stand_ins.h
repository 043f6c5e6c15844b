/* Makes PCRE2 class every character as the tokenizers library does. */
#ifndef RUN_TEXT_TOKENIZER_STAND_INS_H
#define RUN_TEXT_TOKENIZER_STAND_INS_H

#include "libgguf/support/str.h"

/* If valid UTF-8 `text` has characters on which the two disagree, `*copy` gets a copy in which each is
 * replaced by one of the same length and the right class; release it with free(). Otherwise it gets NULL. */
bool stand_ins_apply(gguf_str text, char **copy, gguf_error *err);

#endif
