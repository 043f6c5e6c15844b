#include "convert/hf/folder.h"
#include "convert/hf/tokenizer_parts.h"

void hf_tokenizer_blame(const hf_tokenizer *tok, const char *file) {
    gguf_error ignored;
    char *path = gguf_format(&ignored, "%s/%s", tok->request->folder, file);
    gguf_error_set_file(tok->err, path ? path : file);
    free(path);
}

static bool check_algorithm(const hf_tokenizer *tok, const cJSON *model) {
    /* Old files name no type. */
    const char *type = json_text(model, "type", json_member(model, "merges") ? "BPE" : NULL);
    if (!type) return hf_tokenizer_damaged(tok, "%s has neither a type nor merges", "\"model\"");
    if (strcmp(type, "BPE") != 0)
        return gguf_fail(tok->err, GGUF_ERR_UNSUPPORTED,
                         "%.40s tokenizers are not supported, only byte-level BPE; use llama.cpp's converter",
                         type);
    static const char *const affixes[] = { "continuing_subword_prefix", "end_of_word_suffix" };
    for (size_t i = 0; i < GGUF_COUNT_OF(affixes); i++)
        if (*json_text(model, affixes[i], ""))
            return gguf_fail(
                tok->err, GGUF_ERR_UNSUPPORTED,
                "GGUF cannot hold BPE with a %s (\"%.20s\"), so no program could tokenize for this "
                "model; use it through transformers",
                affixes[i], json_text(model, affixes[i], ""));
    if (cJSON_GetNumberValue(json_member(model, "dropout")) > 0)
        gguf_note(tok->env,
                  "tokenizer.json sets BPE dropout, which GGUF cannot hold: no merge is ever skipped");
    return true;
}

static bool read_parts(hf_tokenizer *tok, const char *path, cJSON **post_processor) {
    hf_tokenizer_file file;
    bool ok = hf_tokenizer_file_open(&file, path, tok->env, tok->err) &&
              check_algorithm(tok, json_member(file.root, "model")) &&
              hf_pre_tokenizer_import(tok, file.root) && hf_tokens_read(tok, file.root) &&
              hf_merges_read(tok, &file);
    if (ok) *post_processor = cJSON_DetachItemFromObjectCaseSensitive(file.root, "post_processor");
    hf_tokenizer_file_close(&file);
    return ok;
}

/* The tree is several times the size of the file, so only `post_processor` is kept from it. */
static bool read_tokenizer_json(hf_tokenizer *tok, cJSON **post_processor) {
    static const char file[] = "tokenizer.json";
    if (!hf_folder_has(tok->request->folder, file))
        return hf_tokenizer_fail(
            tok, file, GGUF_ERR_UNSUPPORTED,
            "the file is missing, and SentencePiece's tokenizer.model or vocab.json cannot stand in for it; "
            "copy it from the model's repository or from its base model");
    char *path = gguf_format(tok->err, "%s/%s", tok->request->folder, file);
    bool ok = path && (read_parts(tok, path, post_processor) || gguf_fail_in_file(tok->err, path));
    free(path);
    return ok;
}

bool hf_tokenizer_import(const hf_tokenizer_request *request, gguf_keys *keys, gguf_env *env,
                         gguf_error *err) {
    cJSON *settings, *post_processor = NULL;
    if (!json_read_optional(request->folder, "tokenizer_config.json", &settings, env, err)) return false;
    hf_tokenizer tok = { request, keys, env, err, settings, request->embedding_rows };
    gguf_keys_set_text(keys, "tokenizer.ggml.model", "gpt2");
    bool ok = read_tokenizer_json(&tok, &post_processor) && hf_special_tokens_import(&tok, post_processor) &&
              hf_tokens_write(&tok) && hf_merges_write(&tok) && hf_chat_templates_import(&tok) &&
              gguf_keys_finish(keys, err);
    cJSON_Delete(post_processor);
    cJSON_Delete(settings);
    free(tok.texts);
    free(tok.types);
    free(tok.merges);
    gguf_strmap_free(&tok.ids);
    gguf_arena_free(&tok.arena);
    return ok;
}
