/* Which tokens stop generation. GGUF has keys for three, and llama.cpp knows others by their spelling. */
#include "convert/hf/tokenizer/parts.h"

static const char *const stop_keys[] = { "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                         "tokenizer.ggml.eom_token_id" };

typedef struct {
    uint32_t spelled[GGUF_MAX_SPELLED_STOPS]; /* Those that need no key. */
    uint32_t keyed[GGUF_COUNT_OF(stop_keys)];
    size_t spelled_count, keyed_count;
    gguf_buffer lost; /* The ids that are neither, as text. */
} stop_list;

static bool contains(const uint32_t *ids, size_t count, uint32_t id) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id) return true;
    return false;
}

/* The first is EOS for good. The other keys go first to the tokens that would not stop without one. */
static bool add_stop(const hf_tokenizer *tok, stop_list *stops, hf_named_token token) {
    if (token.id == HF_NO_TOKEN || contains(stops->keyed, stops->keyed_count, token.id)) return true;
    if (!hf_role_require_row(tok, token, "stop (EOS)")) return false;
    if (stops->keyed_count < GGUF_COUNT_OF(stop_keys)) {
        stops->keyed[stops->keyed_count++] = token.id;
        return true;
    }
    if (contains(stops->spelled, stops->spelled_count, token.id)) return true;
    for (size_t i = stops->keyed_count - 1; i > 0; i--) {
        if (!contains(stops->spelled, stops->spelled_count, stops->keyed[i])) continue;
        stops->keyed[i] = token.id;
        return true;
    }
    gguf_buffer_printf(&stops->lost, "%s%u", stops->lost.size ? ", " : "", token.id);
    return true;
}

static bool collect_stops(const hf_tokenizer *tok, hf_named_token added, stop_list *stops) {
    if (!add_stop(tok, stops, added) || !add_stop(tok, stops, hf_role_find(tok, "eos", true))) return false;
    const char *file;
    bool is_list;
    for (const cJSON *id = hf_role_configured(tok, "eos", &file, &is_list); id;
         id = is_list ? id->next : NULL)
        if (!add_stop(tok, stops, (hf_named_token){ hf_role_id(tok, "eos", id, file), file })) return false;
    return add_stop(tok, stops, hf_role_find(tok, "eot", true)) &&
           add_stop(tok, stops, hf_role_find(tok, "eom", true)) && gguf_buffer_finish(&stops->lost, tok->err);
}

/* Without the key, llama.cpp would stop at its default: for byte-level BPE, that is usually the comma. */
static void stand_in_for_eos(const hf_tokenizer *tok, stop_list *stops) {
    for (size_t i = 0; i < stops->spelled_count; i++) {
        uint32_t id = stops->spelled[i];
        if (id >= tok->rows) continue;
        gguf_note(tok->env,
                  "no file names an EOS token, so %u (\"%s\") is taken; for another, give --set %s=ID", id,
                  tok->texts[id].data, stop_keys[0]);
        stops->keyed[stops->keyed_count++] = id;
        return;
    }
    if (tok->algorithm == HF_BYTE_LEVEL || tok->algorithm == HF_SENTENCEPIECE)
        gguf_note(
            tok->env,
            "no file names an EOS token, and llama.cpp will stop at token %d in its place; to name one, give "
            "--set %s=u32:ID",
            tok->algorithm == HF_BYTE_LEVEL ? 11 : 2, stop_keys[0]);
}

static void note_ordinary_stops(const hf_tokenizer *tok, const stop_list *stops) {
    for (size_t i = 0; i < stops->spelled_count; i++) {
        uint32_t id = stops->spelled[i];
        if (id < tok->rows && tok->types[id] == GGUF_TOKEN_NORMAL &&
            !contains(stops->keyed, stops->keyed_count, id))
            gguf_note(tok->env,
                      "token %u (\"%s\") is an ordinary one, but llama.cpp stops at it, and finds it in a "
                      "text as a marker",
                      id, tok->texts[id].data);
    }
}

bool hf_stop_tokens_write(const hf_tokenizer *tok, hf_named_token added) {
    stop_list stops = { 0 };
    /* WordPiece spells its ordinary tokens otherwise, and generates no text. */
    if (tok->algorithm != HF_WORDPIECE) stops.spelled_count = gguf_spelled_stops(&tok->ids, stops.spelled);
    bool ok = collect_stops(tok, added, &stops);
    if (ok && stops.lost.size)
        gguf_note(tok->env,
                  "GGUF has keys for three stop tokens, so generation will not stop at these ids: %s",
                  stops.lost.data);
    gguf_buffer_free(&stops.lost);
    if (!ok) return false;
    if (!stops.keyed_count) stand_in_for_eos(tok, &stops);
    note_ordinary_stops(tok, &stops);
    for (size_t i = 0; i < GGUF_COUNT_OF(stop_keys); i++)
        if (i < stops.keyed_count) gguf_keys_set_u32(tok->keys, stop_keys[i], stops.keyed[i]);
    return true;
}
