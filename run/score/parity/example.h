/* Puts a difference into a few words. */
#ifndef RUN_SCORE_PARITY_EXAMPLE_H
#define RUN_SCORE_PARITY_EXAMPLE_H

#include "run/score/parity/reading.h"

/* Appends what fits, in whole characters. */
void parity_put(char out[PARITY_TEXT_SIZE], gguf_str text);

/* Fills the texts of a zeroed example. For PARITY_VOCABULARY, `probe` is an id. */
void parity_describe(parity_example *example, parity_aspect aspect, size_t probe, const string_list *texts,
                     const parity_reading *source, const parity_reading *file);

#endif
