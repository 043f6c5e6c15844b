/* The standard is the source as ggufkit reads it. The best that a file can do in llama.cpp is what llama.cpp
 * makes of the source's own keys. Where even that departs from the standard, it is a limit of llama.cpp and
 * no fault of the file. */
#include "libgguf/arch/text_rules.h"
#include "libgguf/arch/vocabulary.h"
#include "run/score/parity/example.h"

static const char llama_cpp[] = "llama.cpp", ggufkit[] = "ggufkit";

typedef struct {
    string_list texts;
    parity_reading source, source_in_llama_cpp, file, file_in_llama_cpp; /* Zeroed if not read. */
    run_parity *out;
} comparison;

static bool has_same(const gguf_keys *a, const gguf_keys *b, const char *prefix) {
    for (size_t i = 0; i < a->count; i++) {
        if (!gguf_starts_with(a->items[i].name.data, prefix)) continue;
        const gguf_value *other = gguf_keys_find(b, a->items[i].name.data);
        if (!other || !gguf_value_equal(&a->items[i].value, other)) return false;
    }
    return true;
}

static bool agree_on(const gguf_keys *a, const gguf_keys *b, const char *prefix) {
    return has_same(a, b, prefix) && has_same(b, a, prefix);
}

/* Keys that cannot be read do not fail the job: that is recorded in `refusal`, which may be NULL. */
static bool read_model(const comparison *c, parity_reading *reading, const run_model *model,
                       const char *reader, parity_example *refusal, gguf_error *err) {
    tokenizer *tok = (reader == llama_cpp ? tokenizer_open_as_llama_cpp : tokenizer_open)(model->source, err);
    if (!tok && refusal && !refusal->reader) {
        refusal->reader = reader;
        parity_put(refusal->probe, gguf_str_of(err->key));
        parity_put(refusal->source, gguf_str_of("loads"));
        parity_put(refusal->file, (gguf_str){ err->what, strcspn(err->what, ";") });
    }
    bool ok = tok ? parity_read(reading, model, tok, reader == llama_cpp, &c->texts, err)
                  : err->status != GGUF_ERR_MEMORY;
    tokenizer_close(tok);
    return ok;
}

static void record(const comparison *c, parity_example *examples, parity_aspect aspect, size_t probe,
                   const parity_reading *file) {
    if (examples[aspect].reader) return;
    examples[aspect].reader = file == &c->file ? ggufkit : llama_cpp;
    parity_describe(&examples[aspect], aspect, probe, &c->texts, &c->source, file);
}

static bool differs(const parity_reading *a, const parity_reading *b, parity_aspect aspect, size_t probe) {
    return a->vocabulary && b->vocabulary &&
           !gguf_str_equal(parity_outcome(a, aspect, probe), parity_outcome(b, aspect, probe));
}

static void compare(const comparison *c, const parity_reading *best, parity_aspect aspect) {
    const parity_reading *source = &c->source, *file = &c->file_in_llama_cpp;
    size_t count = parity_probe_count(source, aspect);
    for (size_t i = 0; i < count; i++)
        if (differs(file, source, aspect, i))
            record(c, differs(file, best, aspect, i) ? c->out->differences : c->out->limits, aspect, i, file);
    /* Other converters leave out ggufkit's own keys, so ggufkit is asked only what llama.cpp can do too. */
    for (size_t i = 0; i < count; i++)
        if (differs(&c->file, source, aspect, i) && !differs(best, source, aspect, i))
            record(c, c->out->differences, aspect, i, &c->file);
}

/* Converters write a space in an added token as itself or as its mark. */
static bool spells_alike(gguf_str a, gguf_str b) {
    size_t i = 0, j = 0;
    while (i < a.size && j < b.size) {
        bool left = gguf_is_space_mark_at(a, i), right = gguf_is_space_mark_at(b, j);
        if ((left ? ' ' : a.data[i]) != (right ? ' ' : b.data[j])) return false;
        i += left ? GGUF_SPACE_MARK_SIZE : 1;
        j += right ? GGUF_SPACE_MARK_SIZE : 1;
    }
    return i == a.size && j == b.size;
}

/* They also name the tokens of spare rows as they like. */
static void compare_vocabularies(const comparison *c, const gguf_keys *source) {
    const gguf_value *ours = c->file_in_llama_cpp.vocabulary, *theirs = c->source.vocabulary;
    const gguf_value *types = gguf_keys_find(source, "tokenizer.ggml.token_type");
    for (size_t id = 0; ours && id < theirs->count; id++) {
        int64_t type;
        if (types && gguf_value_int(types, id, &type) && type == GGUF_TOKEN_UNUSED) continue;
        if (id >= ours->count ||
            !spells_alike(((const gguf_str *)ours->items)[id], ((const gguf_str *)theirs->items)[id]))
            record(c, c->out->differences, PARITY_VOCABULARY, id, &c->file_in_llama_cpp);
    }
}

static bool read_file(comparison *c, const run_model *model, const run_model *source, bool is_copy,
                      gguf_error *err) {
    parity_example *refusal = &c->out->differences[PARITY_LOADING];
    return read_model(c, &c->file_in_llama_cpp, model, llama_cpp, refusal, err) &&
           (is_copy || (read_model(c, &c->file, model, ggufkit, refusal, err) &&
                        read_model(c, &c->source_in_llama_cpp, source, llama_cpp, NULL, err)));
}

bool run_parity_check(const run_model *model, const run_model *source, const run_chunks *chunks,
                      run_parity *out, gguf_error *err) {
    *out = (run_parity){ 0 };
    tokenizer *tok = tokenizer_open(source->source, err);
    if (!tok && err->status == GGUF_ERR_MEMORY) return false;
    if (!tok) {
        gguf_note(source->env, "the tokenizers are not compared, as that of %s cannot be read (%s: %s)",
                  err->file, err->key, err->what);
        return true;
    }
    const gguf_keys *ours = &model->source->keys, *theirs = &source->source->keys;
    bool is_copy = agree_on(ours, theirs, "tokenizer.") && agree_on(ours, theirs, "general.name");
    comparison c = { .out = out };
    bool ok = parity_list_texts(&c.texts, tok, chunks, !agree_on(ours, theirs, "tokenizer.gg"), err) &&
              parity_read(&c.source, source, tok, false, &c.texts, err);
    tokenizer_close(tok);
    out->is_compared = ok = ok && read_file(&c, model, source, is_copy, err);
    const parity_reading *best = is_copy                            ? &c.file_in_llama_cpp
                                 : c.source_in_llama_cpp.vocabulary ? &c.source_in_llama_cpp
                                                                    : &c.source;
    if (ok) compare_vocabularies(&c, theirs);
    for (parity_aspect aspect = PARITY_TOKENS; ok && aspect < PARITY_ASPECT_COUNT; aspect++)
        compare(&c, best, aspect);
    parity_reading *readings[] = { &c.source, &c.source_in_llama_cpp, &c.file, &c.file_in_llama_cpp };
    for (size_t i = 0; i < GGUF_COUNT_OF(readings); i++) parity_reading_free(readings[i]);
    string_list_free(&c.texts);
    return ok;
}

/* One tokenizer, and the probes with four readings of them: one for each token, and some thousands more. */
uint64_t run_parity_bytes(const run_model *source) {
    enum { TOKEN_BYTES = 128 };
    return tokenizer_bytes(&source->source->keys) + (uint64_t)TOKEN_BYTES * source->hp.vocabulary +
           5 * GGUF_MIB;
}
