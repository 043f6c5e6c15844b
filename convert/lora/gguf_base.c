/* For a PEFT adapter the model is seen as a checkpoint, merged like one, and the tensors that changed are
 * converted again. */
#include "convert/lora/gguf_base.h"

#include "convert/hf/unconvert.h"
#include "convert/hf/view.h"
#include "convert/lora/gguf_factors.h"
#include "convert/lora/merge.h"
#include "convert/lora/open.h"
#include "convert/lora/tokenizer.h"

typedef struct {
    gguf_source source;
    gguf_source *base;
    gguf_source *factors; /* An adapter in GGUF. The rest is for PEFT's. */
    hf_layout *layouts;
    hf_store *store;
    hf_view *views; /* For each tensor; one that did not change has no parts. */
    hf_transposer *transposer;
} merged_model;

static bool differs(const merged_model *self, size_t index) {
    return self->factors ? lora_factors_change(self->factors, &self->base->tensors[index])
                         : self->views[index].parts != NULL;
}

static bool read_rows(const gguf_source *source, size_t index, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const merged_model *self = (const merged_model *)source;
    const gguf_tensor *tensor = &source->tensors[index];
    if (!differs(self, index))
        return gguf_source_read(self->base, &self->base->tensors[index], first_row, rows, out, err);
    if (self->factors)
        return lora_factors_merge(self->factors, self->base, &self->base->tensors[index], first_row,
                                  (size_t)rows, out, err);
    return hf_view_read(&self->views[index], tensor, self->store, self->transposer, first_row, (size_t)rows,
                        out, err);
}

static void read_ahead(const gguf_source *source, size_t index) {
    const gguf_source *base = ((const merged_model *)source)->base;
    gguf_source_read_ahead(base, &base->tensors[index]);
}

static const void *borrow(gguf_source *source, size_t index) {
    merged_model *self = (merged_model *)source;
    return differs(self, index) ? NULL : gguf_source_borrow(self->base, &self->base->tensors[index]);
}

static void release(gguf_source *source) {
    merged_model *self = (merged_model *)source;
    hf_transposer_destroy(self->transposer);
    hf_store_close(self->store);
    free(self->views);
    free(self->layouts);
    gguf_source_close(self->factors);
    gguf_source_close(self->base);
}

static bool add_tensor(merged_model *self, gguf_tensor tensor, gguf_error *err) {
    if (differs(self, self->source.tensor_count)) tensor.dtype = GGUF_F32;
    return gguf_source_add_tensor(&self->source, tensor, err);
}

static bool add_changed(merged_model *self, gguf_tensor tensor, const hf_layout *l, gguf_error *err) {
    size_t count = l->is_separate ? l->experts : 1;
    const hf_tensor **parts = gguf_arena_alloc(&self->store->arena, count, sizeof(void *), err);
    if (!parts) return false;
    hf_tensor wanted = hf_layout_shape(l);
    for (size_t i = 0; i < count; i++) {
        parts[i] = hf_store_find(self->store, hf_layout_name(l, "", i).text);
        if (hf_tensor_same_shape(parts[i], &wanted)) continue;
        gguf_error_set(
            err, GGUF_ERR_UNSUPPORTED,
            "the adapter changes the size of the vocabulary; merge it into the checkpoint, not a GGUF file");
        return hf_fail_in_tensor(err, parts[i]);
    }
    self->views[self->source.tensor_count] = (hf_view){ *l, parts };
    return add_tensor(self, tensor, err);
}

static bool is_changed(const lora_adapter *adapter, const hf_layout *l) {
    for (size_t i = 0; l->entry && i < (l->is_separate ? l->experts : 1); i++)
        if (lora_find(adapter, hf_layout_name(l, "", i).text)) return true;
    return false;
}

/* The head of a tied model, if the adapter has parted it from the embedding. */
static bool add_parted_head(merged_model *self, const gguf_hparams *hp, gguf_error *err) {
    gguf_slot slot = { GGUF_ROLE_OUTPUT, GGUF_NO_LAYER };
    const hf_tensor *head = hf_store_find(self->store, hf_outer_name(hp->arch, slot.role).text);
    if (!head) return true;
    if (gguf_hparams_presence(hp, slot) == GGUF_NEVER) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "the adapter parts it from the embedding, but GGUF's %s has no head of its own",
                       hp->arch->name);
        return hf_fail_in_tensor(err, head);
    }
    gguf_slot_text name = gguf_slot_name(slot);
    gguf_tensor tensor = *gguf_slot_tensor(self->base, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    tensor.name = name.text;
    tensor.part = self->base->tensors[self->base->tensor_count - 1].part;
    hf_layout l = hf_layout_of(hp, gguf_arch_tensor_for(hp->arch, slot.role), slot, false);
    return add_changed(self, tensor, &l, err);
}

static bool add_tensors(merged_model *self, const lora_adapter *adapter, gguf_error *err) {
    size_t widest = 0;
    for (size_t i = 0; i < self->base->tensor_count; i++) {
        const hf_layout *l = &self->layouts[i];
        const gguf_tensor *tensor = &self->base->tensors[i];
        bool changed = is_changed(adapter, l);
        if (changed ? !add_changed(self, *tensor, l, err) : !add_tensor(self, *tensor, err)) return false;
        if (changed && l->is_transposed) widest = GGUF_MAX(widest, l->columns * sizeof(float));
    }
    return !widest || (self->transposer = hf_transposer_create(widest, err));
}

static bool check_not_folded(const gguf_source *base, gguf_error *err) {
    if (!gguf_keys_bool(&base->keys, "ggufkit.folded", false)) return true;
    gguf_error_set(
        err, GGUF_ERR_UNSUPPORTED,
        "it has folded scales, so no adapter fits it; start from the model that it was made from, or "
        "calibrate without --fold");
    return gguf_fail_in_file(err, base->path);
}

bool lora_read_base(const gguf_source *base, gguf_hparams *hp, gguf_error *err) {
    return check_not_folded(base, err) && gguf_hparams_read(base, hp, err) &&
           gguf_hparams_check_tensors(hp, base, NULL, NULL, err);
}

static bool merge_folder(merged_model *self, const char *folder, gguf_env *env, gguf_error *err) {
    const gguf_source *base = self->base;
    gguf_hparams hp;
    if (!lora_read_base(base, &hp, err) ||
        !(self->layouts = gguf_alloc(base->tensor_count, sizeof *self->layouts, err)) ||
        !(self->views = gguf_alloc(base->tensor_count + 1, sizeof *self->views, err)))
        return false;
    lora_adapter *adapter = lora_open(folder, hp.arch, false, env, err);
    hf_store *stored =
        adapter ? hf_unconvert(base, &hp, NULL, &adapter->targets, NULL, false, self->layouts, err) : NULL;
    if (!stored) {
        lora_close(adapter);
        return false;
    }
    bool is_tied = !hp.only_embeds && !gguf_slot_tensor(base, (gguf_slot){ .role = GGUF_ROLE_OUTPUT });
    self->store = lora_merge(stored, adapter, &(lora_base){ hp.arch, is_tied }, err);
    return self->store && add_tensors(self, adapter, err) && (!is_tied || add_parted_head(self, &hp, err)) &&
           lora_adopt_tokenizer(folder, base, hp.vocabulary, &self->source.keys, env, err);
}

static bool merge_file(merged_model *self, gguf_error *err) {
    bool ok = check_not_folded(self->base, err) && lora_factors_check(self->factors, self->base, err);
    for (size_t i = 0; ok && i < self->base->tensor_count; i++)
        ok = add_tensor(self, self->base->tensors[i], err);
    return ok;
}

gguf_source *lora_merge_into_gguf(gguf_source *base, const char *folder, gguf_source *file, gguf_env *env,
                                  gguf_error *err) {
    static const gguf_source_ops ops = { read_rows, borrow, release, read_ahead };
    merged_model *self = gguf_source_create(sizeof *self, &ops, base->path, err);
    if (!self) {
        gguf_source_close(file);
        gguf_source_close(base);
        return NULL;
    }
    self->base = base;
    self->factors = file;
    self->source.unwritten = base->unwritten;
    gguf_keys_borrow(&self->source.keys, &base->keys);
    if (!(file ? merge_file(self, err) : merge_folder(self, folder, env, err)) ||
        !gguf_keys_finish(&self->source.keys, err)) {
        gguf_error_set_file(err, base->path);
        gguf_source_close(&self->source);
        return NULL;
    }
    return &self->source;
}
