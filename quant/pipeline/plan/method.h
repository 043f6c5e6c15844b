/* The keys that say how a file was made. */
#ifndef QUANT_PIPELINE_PLAN_METHOD_H
#define QUANT_PIPELINE_PLAN_METHOD_H

#include "imatrix/texts.h"
#include "libgguf/writer.h"

#define METHOD_FOLDED_KEY "ggufkit.folded"
#define METHOD_UNLABELLED UINT32_MAX /* general.file_type, until the types are known. */

/* Replaces what the source said of its own making. A mark of folding stays, since so does the changed basis.
 */
void method_record(gguf_keys *keys, uint32_t label);
void method_record_calibration(gguf_keys *keys, const text_identity *text, const run_chunks *chunks);
/* A label must name one of llama.cpp's mixes, so it is that of the type that most weights have. */
void method_label_by_types(gguf_plan *file);

#endif
