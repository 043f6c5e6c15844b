#include "run/generate/slots.h"

enum { LEAST_WORTH_KEEPING = 32 };

static size_t length_of(const run_slot *slot) {
    return slot->sequence ? run_sequence_tokens(slot->sequence)->count : 0;
}

size_t run_slots_cut(const run_slots *slots, const token_list *prompt, size_t most) {
    const run_model *model = slots->runner->work->model;
    if (!slots->continues_replies && run_cache_is_recurrent(&model->hp)) most -= most % QUANT_SCAN_CHUNK;
    return run_images_fit(model->images, prompt->ids, prompt->count, most);
}

/* The first token that differs is scored by the logits of the one before, so that is run again. */
static size_t reusable(const run_slots *slots, const run_slot *slot, const run_slot_prompt *p) {
    if (!slot->sequence || !run_sequence_suits(slot->sequence, p->context) ||
        (p->logprob_width && p->logprob_width != slot->logprob_width))
        return 0;
    size_t common =
        run_sequence_common_prefix(slot->sequence, p->tokens.ids, GGUF_MIN(p->tokens.count, slot->shareable));
    if (common && (p->logprob_width || common == p->tokens.count)) common--;
    return run_sequence_reach(slot->sequence,
                              run_slots_cut(slots, &p->tokens, GGUF_MIN(common, p->most_reused)));
}

static run_slot *least_recently_used(run_slots *slots, size_t least_length) {
    run_slot *found = NULL;
    for (run_slot *slot = slots->items; slot < slots->items + slots->count; slot++)
        if (!slot->is_taken && length_of(slot) >= least_length &&
            (!found || slot->last_use < found->last_use))
            found = slot;
    return found;
}

static void empty(run_slot *slot, size_t context) {
    run_sequence_clear(slot->sequence, context);
    free(slot->logprobs);
    *slot = (run_slot){ slot->sequence };
}

/* `from` may be `to`, and with a length of 0, NULL. */
static bool start_from(run_slot *to, const run_slot *from, size_t length, const run_slot_prompt *p,
                       gguf_error *err) {
    size_t width = p->logprob_width;
    run_candidate *logprobs = width ? gguf_alloc(p->tokens.count, width * sizeof *logprobs, err) : NULL;
    if (width && !logprobs) return false;
    if (width && length) memcpy(logprobs, from->logprobs, (length + 1) * width * sizeof *logprobs);
    if (!length) run_sequence_clear(to->sequence, p->context);
    free(to->logprobs);
    to->logprobs = logprobs;
    to->logprob_width = width;
    return !length || run_sequence_branch(to->sequence, from->sequence, length, err);
}

run_slot *run_slots_take(run_slots *slots, const run_slot_prompt *p, gguf_error *err) {
    run_slot *from = NULL;
    size_t length = 0;
    for (run_slot *slot = slots->items; slot < slots->items + slots->count; slot++) {
        size_t own = reusable(slots, slot, p);
        if (own > length) from = slot, length = own;
    }
    bool replaces =
        from && !from->is_taken && length_of(from) - length < GGUF_MIN(length, LEAST_WORTH_KEEPING);
    run_slot *to = replaces ? from : least_recently_used(slots, 0);
    if (!to->sequence && !(to->sequence = run_sequence_create(slots->runner, err))) return NULL;
    if (!start_from(to, from, length, p, err)) {
        empty(to, 0);
        return NULL;
    }
    to->is_taken = true;
    to->shareable = slots->continues_replies ? SIZE_MAX : p->tokens.count;
    return to;
}

void run_slots_give_back(run_slots *slots, run_slot *slot, bool has_failed) {
    if (has_failed) {
        empty(slot, 0);
        return;
    }
    /* Or a draft would change which tokens are run again, and so the logits' last bits. */
    run_sequence_forget(slot->sequence);
    run_sequence_rewind(slot->sequence, slot->shareable);
    slot->is_taken = false;
    slot->last_use = ++slots->uses;
}

bool run_slots_evict(run_slots *slots) {
    run_slot *oldest = least_recently_used(slots, 1);
    if (oldest) empty(oldest, 0);
    for (size_t i = 0; !oldest && i < slots->count; i++)
        if (slots->items[i].is_taken && run_sequence_drop_mark(slots->items[i].sequence)) return true;
    return oldest != NULL;
}

void run_slots_free(run_slots *slots) {
    for (size_t i = 0; slots->items && i < slots->count; i++) {
        run_sequence_destroy(slots->items[i].sequence);
        free(slots->items[i].logprobs);
    }
    free(slots->items);
}
