/* The built-in calibration text: two files of passages and one of conversations, interleaved so that any
 * start of it is a fair sample. */
#ifndef IMATRIX_TEXT_MIX_H
#define IMATRIX_TEXT_MIX_H

#include "libgguf/source.h"
#include "run/text/chat/template.h"

/* texts/calibration.txt, which is all that version 0.1.0 had. */
gguf_str text_mix_first_file(void);

/* Only the markers of the model's template lie outside the typed ranges. Release `out` even after a failure.
 */
bool text_mix(const gguf_source *source, bool uses_template, chat_prompt *out, gguf_error *err);

#endif
