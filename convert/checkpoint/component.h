/* Any component of a checkpoint as a source. */
#ifndef CONVERT_CHECKPOINT_COMPONENT_H
#define CONVERT_CHECKPOINT_COMPONENT_H

#include "convert/checkpoint/checkpoint.h"

/* `name` is that of a component, or NULL for the text model. Any other has its tensors in their stored types
 * and layouts, named by hf_component_slot_of(). Its general.type is "component", and its architecture `name`.
 * The source may outlive the caller's reference to the checkpoint. */
gguf_source *hf_component_open(hf_checkpoint *checkpoint, const char *name, gguf_env *env, gguf_error *err);

#endif
