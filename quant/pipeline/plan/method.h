/* The keys that say how a file was made. */
#ifndef QUANT_PIPELINE_PLAN_METHOD_H
#define QUANT_PIPELINE_PLAN_METHOD_H

#include "imatrix/pictures/pictures.h"
#include "libgguf/writer.h"

#define METHOD_FOLDED_KEY "ggufkit.folded"
#define METHOD_UNLABELLED UINT32_MAX /* general.file_type, until the types are known. */

/* Replaces the keys that say how the source was made. ggufkit.folded stays, since the columns
 * stay rescaled. */
void method_record(gguf_keys *keys, uint32_t label);
/* `effort` may be NULL. */
void method_record_calibration(gguf_keys *keys, const text_identity *text, const run_chunks *chunks,
                               const char *effort);
void method_record_images(gguf_keys *keys, const picture_set *pictures, size_t count);
void method_remove_images(gguf_keys *keys);
/* A label must name one of llama.cpp's mixes, so it is that of the type that most weights have. */
void method_label_by_types(gguf_plan *file);

#endif
