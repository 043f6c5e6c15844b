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

typedef enum {
    INHERITED,
    UNKNOWN_NAME, /* llama.cpp gains architectures and tokenizers every month, so it may well be right. */
    ADDED,
    ORIGIN_COUNT
} origin;

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static origin origin_of(const inspect_finding *fault, const inspect_findings *in_source) {
    for (size_t i = 0; i < in_source->count; i++) {
        const inspect_finding *older = &in_source->items[i];
        if (same_text(fault->text, older->text) && same_text(fault->place.key, older->place.key) &&
            same_text(fault->place.tensor, older->place.tensor))
            return INHERITED;
    }
    return gguf_ends_with(fault->text, INSPECT_UNKNOWN_NAME) ? UNKNOWN_NAME : ADDED;
}

typedef struct {
    char text[1024];
} fault_text;

/* Without its remedy, which is written for a file that exists. */
static fault_text describe(const inspect_finding *fault) {
    const char *remedy = strrchr(fault->text, ';');
    int cause = (int)(remedy ? (size_t)(remedy - fault->text) : strlen(fault->text));
    const char *key = fault->place.key, *name = key ? key : fault->place.tensor;
    fault_text out;
    if (name)
        snprintf(out.text, sizeof out.text, "%s %.127s: %.*s", key ? "key" : "tensor", name, cause,
                 fault->text);
    else
        snprintf(out.text, sizeof out.text, "%.*s", cause, fault->text);
    return out;
}

/* Tells the first fault of each origin. Where the source has faults, mending one can bring another to light,
 * so nothing is refused. */
static bool judge(const inspect_findings *found, const inspect_findings *in_source, inspect_policy policy,
                  const gguf_env *env, gguf_error *err) {
    bool refuses = policy == INSPECT_REFUSE && !in_source->totals[INSPECT_FAULT];
    bool is_told[ORIGIN_COUNT] = { false };
    for (size_t i = 0; i < found->count; i++) {
        const inspect_finding *fault = &found->items[i];
        if (fault->severity != INSPECT_FAULT) continue;
        origin from = origin_of(fault, in_source);
        if (from == ADDED && refuses)
            return gguf_fail(
                err, GGUF_ERR_ARGUMENT,
                "the changes would break the model: %s; correct them, or add --no-check to write it anyway",
                describe(fault).text);
        if (!is_told[from])
            gguf_note(env, "%s: %s; see gguf-inspect --check",
                      from == INHERITED ? "like its source, the output is not a whole model, or has a fault"
                                        : "the output has a fault",
                      describe(fault).text);
        is_told[from] = true;
    }
    return true;
}

static bool vet_part(const gguf_source *view, const gguf_source *source, inspect_part part,
                     inspect_policy policy, const gguf_env *env, gguf_error *err) {
    inspect_findings found = { 0 }, in_source = { 0 };
    bool ok = inspect_check_part(view, part, &found, err);
    if (ok && found.totals[INSPECT_FAULT])
        ok = inspect_check_part(source, part, &in_source, err) &&
             (judge(&found, &in_source, policy, env, err) || gguf_fail_in_file(err, source->path));
    inspect_findings_free(&found);
    inspect_findings_free(&in_source);
    return ok;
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
