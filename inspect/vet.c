#include "inspect/vet.h"

#include "inspect/check.h"

static void release_nothing(gguf_source *source) { (void)source; }

/* The header that the plan will have, with no bytes to read. */
static gguf_source *preview(const gguf_plan *plan, const char *path, gguf_error *err) {
    static const gguf_source_ops ops = { .release = release_nothing };
    gguf_source *view = gguf_source_create(sizeof *view, &ops, path, err);
    if (!view) return NULL;
    gguf_keys_borrow(&view->keys, &plan->keys);
    bool ok = gguf_keys_finish(&view->keys, err);
    for (size_t i = 0; ok && i < plan->tensor_count; i++)
        ok = gguf_source_add_tensor(view, plan->tensors[i], err);
    if (ok) return view;
    gguf_source_close(view);
    return NULL;
}

/* Fills `fault` with the part's first fault, and leaves it alone if there is none. */
static bool find_fault(const gguf_source *source, inspect_part part, gguf_error *fault, gguf_error *err) {
    inspect_findings findings = { 0 };
    bool ok = inspect_check_part(source, part, &findings, err);
    for (size_t i = findings.count; ok && i-- > 0;) {
        const inspect_finding *found = &findings.items[i];
        if (found->severity != INSPECT_FAULT) continue;
        gguf_error_set(fault, GGUF_ERR_ARGUMENT, "%s", found->text);
        gguf_error_set_key(fault, found->place.key);
        gguf_error_set_tensor(fault, found->place.tensor);
    }
    inspect_findings_free(&findings);
    return ok;
}

/* llama.cpp gains architectures and tokenizers every month, so a name that we do not know may well be right.
 */
static bool may_suit_a_later_build(const gguf_error *fault) {
    return gguf_ends_with(fault->what, INSPECT_UNKNOWN_NAME);
}

static bool vet_part(const gguf_source *view, const gguf_source *source, inspect_part part,
                     inspect_policy policy, const gguf_env *env, gguf_error *err) {
    gguf_error fault = { 0 }, older = { 0 };
    if (!find_fault(view, part, &fault, err) || (fault.status && !find_fault(source, part, &older, err)))
        return false;
    if (!fault.status) return true;
    char place[sizeof fault.key + sizeof "tensor : "] = "";
    if (fault.key[0] || fault.tensor[0])
        snprintf(place, sizeof place, "%s %s: ", fault.key[0] ? "key" : "tensor",
                 fault.key[0] ? fault.key : fault.tensor);
    const char *remedy = strrchr(fault.what, ';'); /* It is written for a file that exists. */
    int cause = (int)(remedy ? (size_t)(remedy - fault.what) : strlen(fault.what));
    if (older.status || policy == INSPECT_NOTE || may_suit_a_later_build(&fault)) {
        gguf_note(env, "%s: %s%.*s; see gguf-inspect --check",
                  older.status ? "like its source, the output is not a whole model, or has a fault"
                               : "the output has a fault",
                  place, cause, fault.what);
        return true;
    }
    gguf_error_set(
        err, GGUF_ERR_ARGUMENT,
        "the changes would break the model: %s%.*s; correct them, or add --no-check to write it anyway",
        place, cause, fault.what);
    return gguf_fail_in_file(err, source->path);
}

bool inspect_vet(const gguf_plan *plan, const gguf_source *source, inspect_policy policy, const gguf_env *env,
                 gguf_error *err) {
    gguf_source *view = preview(plan, source->path, err);
    bool ok = view != NULL;
    for (inspect_part part = 0; ok && part < INSPECT_PART_COUNT; part++)
        ok = vet_part(view, source, part, policy, env, err);
    gguf_source_close(view);
    return ok;
}
