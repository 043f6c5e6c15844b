/* Keeps as much of a stream of passages as gives the tokens that are needed: the first ones, or a sample.
 * Each passage has a rank, which is its number or a hash of that, and the lowest ranks are kept, in their
 * order. So a smaller sample is the start of a larger one, and memory follows the sample, not the stream. */
#ifndef RUN_TEXT_DATA_SAMPLE_H
#define RUN_TEXT_DATA_SAMPLE_H

#include "run/text/chat/template.h"

/* Set the first four members, and zero the rest. */
typedef struct {
    const gguf_source *source; /* Its tokenizer counts the tokens. */
    const gguf_env *env;
    uint64_t needed; /* Tokens; 0 keeps all. */
    bool shuffles;

    chat_prompt kept;
    struct data_passage *passages;
    size_t count, capacity;
    uint64_t offered;
    bool has_enough;
    uint64_t last_rank; /* With has_enough: the highest rank that is kept. */
    size_t next_trim;   /* The size at which to look again for passages to drop. */
    tokenizer *tok;
} data_sample;

/* Refuses at once a text of that size that could not be kept. */
bool data_sample_expect(const data_sample *sample, uint64_t size, gguf_error *err);
/* The last `gap` bytes of the passage only separate it from the next. */
bool data_sample_offer(data_sample *sample, const chat_prompt *passage, size_t gap, gguf_error *err);
/* Whether no later passage can be kept. */
static inline bool data_sample_is_complete(const data_sample *sample) {
    return sample->has_enough && !sample->shuffles;
}
/* Moves the text to `out`. */
bool data_sample_finish(data_sample *sample, chat_prompt *out, gguf_error *err);
void data_sample_free(data_sample *sample);

#endif
