/* The structural checks, on a model that is about to be written. */
#ifndef INSPECT_CHECK_PLAN_H
#define INSPECT_CHECK_PLAN_H

#include "libgguf/writer.h"

/* A fault that the job itself introduces, by its changes or by converting, is refused as gguf_inexact() does.
 * One that the source had gets a note, so that an odd file can be fixed or requantized. It also asks for the
 * memory that writing the keys takes. */
bool inspect_check_plan(const gguf_plan *plan, const gguf_source *source, const gguf_env *env,
                        gguf_error *err);

#endif
