#include "convert/hf/weight_files.h"

#include "convert/hf/folder.h"
#include "convert/hf/safetensors.h"
#include "convert/json.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

/* Fails if the folder has such files, naming them before `advice`. */
static bool lacks(const char *folder, const char *suffix, const char *advice, gguf_error *err) {
    gguf_buffer names = { 0 };
    hf_folder_list(folder, suffix, NULL, &names);
    bool none = !names.size;
    if (!none)
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "it has no " SINGLE_FILE " or " INDEX_FILE ", but %s; %s",
                       names.data, advice);
    gguf_buffer_free(&names);
    return none;
}

static bool check(const char *folder, gguf_error *err) {
    bool has_config = hf_folder_has(folder, "config.json");
    if (hf_folder_has(folder, SINGLE_FILE) || hf_folder_has(folder, INDEX_FILE))
        return has_config || gguf_fail(err, GGUF_ERR_FORMAT,
                                       "it has no config.json; copy that from the model's repository");
    if (hf_folder_has(folder, "adapter_config.json"))
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "it holds a LoRA or other PEFT adapter, not a whole model; merge that into its base "
                         "model with PEFT's merge_and_unload(), and convert the result");
    if (hf_folder_has(folder, "pytorch_model.bin") || hf_folder_has(folder, "pytorch_model.bin.index.json"))
        return gguf_fail(
            err, GGUF_ERR_UNSUPPORTED,
            "its weights are in PyTorch's format (pytorch_model.bin), and only safetensors can be "
            "read; load the model in transformers, and save it with save_pretrained()");
    return lacks(folder, ".gguf", "name a GGUF file itself, not its folder", err) &&
           lacks(folder, ".safetensors", "fetch the index, or rename the file if it is the whole model",
                 err) &&
           gguf_fail(err, GGUF_ERR_FORMAT, "it has no %s",
                     has_config ? SINGLE_FILE " or " INDEX_FILE "; download the weights"
                                : "config.json and no weights; name the folder that holds them");
}

bool hf_weight_files_check(const char *folder, gguf_error *err) {
    return check(folder, err) || gguf_fail_in_file(err, folder);
}

typedef struct {
    const char *folder;
    hf_store *store;
    gguf_strmap opened; /* File names, to their numbers in the store. */
    gguf_env *env;
} opener;

static bool open_once(opener *o, const char *name, uint32_t *number, gguf_error *err) {
    uint32_t next = (uint32_t)o->opened.count;
    if (!gguf_strmap_add(&o->opened, gguf_str_of(name), next, number, err)) return false;
    if (*number != GGUF_STRMAP_NONE) return true;
    *number = next;
    if (!hf_folder_has(o->folder, name))
        return gguf_fail(err, GGUF_ERR_IO, "it lists %s, which is missing; download that file", name);
    char *path = gguf_format(err, "%s/%s", o->folder, name);
    bool ok = path && safetensors_add_file(o->store, path, o->env, err);
    free(path);
    return ok;
}

/* Only the name counts. The file may be a link to anywhere, as all are in the Hub's cache. */
static bool stays_inside(const char *name) {
    return name[0] && name[0] != '/' && strcmp(name, "..") != 0 && !gguf_starts_with(name, "../") &&
           !gguf_ends_with(name, "/..") && !strstr(name, "/../");
}

static bool open_entry(opener *o, const cJSON *entry, gguf_error *err) {
    uint32_t number;
    if (!cJSON_IsString(entry) || !stays_inside(entry->valuestring)) {
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "its shard is not a file name inside the folder; download the index again");
        return gguf_fail_in_tensor(err, entry->string);
    }
    if (!open_once(o, entry->valuestring, &number, err)) return false;
    const hf_tensor *tensor = hf_store_find(o->store, entry->string);
    if (tensor && tensor->file == number) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "the index puts it in %s, which does not hold it; download all files from one revision",
                   entry->valuestring);
    return gguf_fail_in_tensor(err, entry->string);
}

static bool open_shards(opener *o, const cJSON *index, gguf_error *err) {
    const cJSON *map = json_member(index, "weight_map");
    if (!map || !cJSON_IsObject(map) || !map->child)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no weight_map of tensors to files; download it again");
    size_t listed = 0;
    for (const cJSON *entry = map->child; entry; entry = entry->next, listed++)
        if (!open_entry(o, entry, err)) return false;
    for (size_t i = 0; listed < o->store->count && i < o->store->count; i++) {
        const hf_tensor *tensor = &o->store->tensors[i];
        if (json_member(map, tensor->name)) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       INDEX_FILE " does not list it; download all files from one revision");
        return hf_fail_in_tensor(err, tensor);
    }
    return true;
}

static void note_passed_over(const opener *o, bool by_index) {
    gguf_buffer names = { 0 };
    if (!by_index) hf_folder_list(o->folder, INDEX_FILE, NULL, &names);
    hf_folder_list(o->folder, ".safetensors", &o->opened, &names);
    if (names.size)
        gguf_note(o->env, "%s: the weights come from %s, as in transformers; passed over: %s", o->folder,
                  by_index ? "the files in " INDEX_FILE : SINGLE_FILE, names.data);
    gguf_buffer_free(&names);
}

hf_store *hf_weight_files_open(const char *folder, gguf_env *env, gguf_error *err) {
    opener o = { .folder = folder, .store = safetensors_create(err), .env = env };
    char *index_path = o.store ? gguf_format(err, "%s/" INDEX_FILE, folder) : NULL;
    cJSON *index = NULL;
    uint32_t number;
    bool ok = index_path != NULL;
    if (ok && hf_folder_has(folder, SINGLE_FILE)) {
        ok = open_once(&o, SINGLE_FILE, &number, err);
    } else if (ok) {
        index = json_read(index_path, env, err);
        ok = (index && open_shards(&o, index, err)) || gguf_fail_in_file(err, index_path);
    }
    if (ok) note_passed_over(&o, index != NULL);
    gguf_strmap_free(&o.opened);
    cJSON_Delete(index);
    free(index_path);
    if (ok) return o.store;
    hf_store_close(o.store);
    return NULL;
}
