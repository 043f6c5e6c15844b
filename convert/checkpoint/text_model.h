/* A checkpoint's text model, as its conversion would be: with GGUF's keys, names and layouts. */
#ifndef CONVERT_CHECKPOINT_TEXT_MODEL_H
#define CONVERT_CHECKPOINT_TEXT_MODEL_H

#include "convert/checkpoint/checkpoint.h"

/* Notes the components that it leaves out. */
gguf_source *hf_text_model_open(hf_checkpoint *checkpoint, gguf_env *env, gguf_error *err);

#endif
