/* The fields of GGUF's convention for names: BASENAME-SIZE-FINETUNE. */
#ifndef CONVERT_HF_SIZE_LABEL_H
#define CONVERT_HF_SIZE_LABEL_H

#include "libgguf/source.h"

/* Sets general.size_label, once the source has its tensors and general.name. If that name holds the size, as
 * "Qwen3-30B-A3B-Instruct" does, general.basename and general.finetune are what stands around it. */
void hf_label_size(gguf_source *source);

#endif
