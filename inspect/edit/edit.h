/* Changes a model's keys, layers or division into files. The bytes of the tensors stay as they are. */
#ifndef INSPECT_EDIT_EDIT_H
#define INSPECT_EDIT_EDIT_H

#include "inspect/diff/keys.h"
#include "libgguf/support/str.h"
#include "libgguf/writer.h"

typedef struct {
    const char *output; /* NULL to edit in place, or to name a split or a merge after its source. */
    gguf_strings removals, assignments, files; /* Applied in this order. */
    const char *pruned_layers;
    uint64_t split_max_size;
    bool merge, no_check;
    int locked; /* The file to edit in place, open for writing, or -1. */
} edit_request;

static inline bool edit_is_in_place(const edit_request *request) {
    return !request->output && !request->merge && !request->split_max_size;
}

/* Edits in place are serialized, so that each starts from the result of the last. Lock before the model is
 * opened. Closing the model ends the lock too. */
bool edit_lock(const char *path, edit_request *request, const gguf_env *env, gguf_error *err);
void edit_unlock(edit_request *request);

typedef struct {
    gguf_plan plan;
    gguf_plan_size size;
    diff_keys changes;
    char *path; /* The first file that was written. */
    bool in_place;
    bool is_copied; /* Otherwise at most the header was written. */
} edit_result;

/* The source must outlive the result, which is to be freed even after a failure. */
bool edit_model(const gguf_source *source, const edit_request *request, edit_result *result, gguf_env *env,
                gguf_error *err);
void edit_result_free(edit_result *result);

/* The steps of edit_model(). */

bool edit_keys(gguf_keys *keys, const edit_request *request, gguf_env *env, gguf_error *err);
/* The most memory that changing, checking and writing the keys takes. */
uint64_t edit_keys_bytes(const gguf_keys *keys, const edit_request *request);

/* Overwrites the first file's header with the plan's, if one atomic write will do. `*done` says whether. */
bool edit_patch_header(const gguf_source *source, const gguf_plan *plan, int fd, bool *done,
                       const gguf_env *env, gguf_error *err);

#endif
