/* A model's keys and tensors, one by one. */
#ifndef INSPECT_SHOW_LISTING_H
#define INSPECT_SHOW_LISTING_H

#include "inspect/show/stats.h"

void inspect_print_keys(FILE *stream, const gguf_keys *keys);
void inspect_print_tensors(FILE *stream, const gguf_source *source);

/* The member "metadata", with every key, or with just the one named `only`. */
void inspect_json_keys(json_writer *json, const gguf_keys *keys, const char *only);
void inspect_json_shape(json_writer *json, const char *name, const gguf_tensor *tensor);
/* The member "tensors". `stats` may be NULL. */
void inspect_json_tensors(json_writer *json, const gguf_source *source, const inspect_stats *stats);

#endif
