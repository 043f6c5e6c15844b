/* Which files of a folder hold the weights. */
#ifndef CONVERT_HF_WEIGHT_FILES_H
#define CONVERT_HF_WEIGHT_FILES_H

#include "convert/hf/store.h"

/* Refuses a folder that is no whole checkpoint, saying what it holds instead. */
bool hf_weight_files_check(const char *folder, gguf_error *err);

/* Opens the files that transformers would, and notes any others. Release with hf_store_close(). */
hf_store *hf_weight_files_open(const char *folder, gguf_env *env, gguf_error *err);

#endif
