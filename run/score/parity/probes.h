/* The texts and conversations on which two models' tokenizers and templates are compared. */
#ifndef RUN_SCORE_PARITY_PROBES_H
#define RUN_SCORE_PARITY_PROBES_H

#include "run/model/chunks.h"
#include "run/text/tokenizer/tokenizer.h"

/* Strings, end to end. Start from { 0 }, append one to `bytes`, and close it with string_list_end(). */
typedef struct {
    gguf_buffer bytes;
    size_t *ends;
    size_t count, capacity;
} string_list;

bool string_list_end(string_list *list, gguf_error *err);
void string_list_free(string_list *list);

static inline gguf_str string_list_at(const string_list *list, size_t index) {
    size_t start = index ? list->ends[index - 1] : 0;
    return (gguf_str){ list->bytes.data + start, list->ends[index] - start };
}

/* Lists texts of valid UTF-8, the plainest first. `tok` is the source's. `thorough` adds every token, and
 * many runs of short fragments. */
bool parity_list_texts(string_list *texts, const tokenizer *tok, const run_chunks *chunks, bool thorough,
                       gguf_error *err);

typedef struct {
    const char *name, *json;
} parity_conversation;

extern const parity_conversation parity_conversations[]; /* The plainest first. Ends with one of no name. */

#endif
