#include "inspect/check/plan.h"

#include "convert/hub/address.h"
#include "inspect/check/check.h"
#include "inspect/footprint.h"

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

/* One part of the model, checked as it is and as it will be. */
typedef struct {
    const gguf_source *source, *output;
    inspect_area area;
    inspect_findings before, after;
} plan_check;

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool is_among(const inspect_finding *fault, const inspect_findings *findings) {
    for (size_t i = 0; i < findings->count; i++) {
        const inspect_finding *other = &findings->items[i];
        if (same_text(fault->text, other->text) && same_text(fault->place.key, other->place.key) &&
            same_text(fault->place.tensor, other->place.tensor))
            return true;
    }
    return false;
}

static bool mends_a_fault(const plan_check *v) {
    for (size_t i = 0; i < v->before.count; i++)
        if (v->before.items[i].severity == INSPECT_FAULT && !is_among(&v->before.items[i], &v->after))
            return true;
    return false;
}

/* An array may be mended an item at a time. */
static bool sets_or_removes(const plan_check *v, const char *key) {
    const gguf_value *old = gguf_keys_find(&v->source->keys, key),
                     *new = gguf_keys_find(&v->output->keys, key);
    return old && new ? !new->is_array && !gguf_value_equal(old, new) : old != new;
}

static bool is_checkpoint(const char *path) {
    struct stat status;
    return gguf_starts_with(path, HUB_SCHEME) ? !hub_address_of(path).file.data
                                              : stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A checkpoint appears as its conversion, so its faults arise in this job. But templates are copied as they
 * are, a tokenizer may be absent, and the names that a conversion gives are known to a later llama.cpp. */
static bool comes_from_converting(const plan_check *v, const inspect_finding *fault) {
    return is_checkpoint(v->source->path) && v->area != INSPECT_TEMPLATES &&
           !gguf_ends_with(fault->text, INSPECT_UNKNOWN_NAME) &&
           (v->area != INSPECT_TOKENIZER || gguf_keys_find(&v->source->keys, "tokenizer.ggml.tokens"));
}

typedef enum {
    INHERITED,
    EXCUSED, /* New, but no reason to stop. */
    CONVERTED,
    ADDED,
    ORIGIN_COUNT
} origin;

static origin origin_of(const plan_check *v, const inspect_finding *fault) {
    const char *key = fault->place.key;
    if (is_among(fault, &v->before)) return comes_from_converting(v, fault) ? CONVERTED : INHERITED;
    /* llama.cpp gains architectures every month, and other programs have their own. */
    if (same_text(key, "general.architecture") && gguf_ends_with(fault->text, INSPECT_UNKNOWN_NAME))
        return EXCUSED;
    /* Mending one fault can bring another to light. */
    return (key && sets_or_removes(v, key)) || !mends_a_fault(v) ? ADDED : EXCUSED;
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

static bool refuse(const inspect_finding *fault, origin from, const gguf_env *env, gguf_error *err) {
    if (from == ADDED)
        return gguf_inexact(env, GGUF_IN_LLAMA_CPP, err,
                            "the changes would break the model: %s; correct them", describe(fault).text);
    const char *remedy = strstr(fault->text, INSPECT_SET_IT);
    return gguf_inexact(env, GGUF_IN_LLAMA_CPP, err, "llama.cpp would refuse or misread the output: %s%s%s",
                        describe(fault).text, remedy ? "; add --set " : "",
                        remedy ? remedy + strlen(INSPECT_SET_IT) : "");
}

/* Tells the first fault of each origin. */
static bool judge(const plan_check *v, const gguf_env *env, gguf_error *err) {
    bool is_told[ORIGIN_COUNT] = { false };
    for (size_t i = 0; i < v->after.count; i++) {
        const inspect_finding *fault = &v->after.items[i];
        if (fault->severity != INSPECT_FAULT) continue;
        origin from = origin_of(v, fault);
        if (from >= CONVERTED && (env->refused & GGUF_IN_LLAMA_CPP)) return refuse(fault, from, env, err);
        if (!is_told[from])
            gguf_note(env, "%s: %s; see gguf-inspect --check",
                      from == INHERITED ? "like its source, the output is not a whole model, or has a fault"
                                        : "the output has a fault",
                      describe(fault).text);
        is_told[from] = true;
    }
    return true;
}

static bool check_area(plan_check *v, const gguf_env *env, gguf_error *err) {
    bool ok = inspect_check_area(v->output, v->area, &v->after, err);
    if (ok && v->after.totals[INSPECT_FAULT])
        ok = inspect_check_area(v->source, v->area, &v->before, err) &&
             (judge(v, env, err) || gguf_fail_in_file(err, v->source->path));
    inspect_findings_free(&v->after);
    inspect_findings_free(&v->before);
    return ok;
}

bool inspect_check_plan(const gguf_plan *plan, const gguf_source *source, const gguf_env *env,
                        gguf_error *err) {
    if (!inspect_has_room(env, inspect_writing_bytes(&plan->keys), err)) return false;
    gguf_source *output = preview(plan, source->path, err);
    bool ok = output != NULL;
    for (inspect_area area = 0; ok && area < INSPECT_AREA_COUNT; area++)
        ok = check_area(&(plan_check){ source, output, area }, env, err);
    gguf_source_close(output);
    return ok;
}
