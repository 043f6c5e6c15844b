/* Identifies a file by its first bytes, to explain why it is not the input that was expected. */
#include <string.h>
#include <strings.h>

#include "libgguf/support/infile.h"

static const char *identify(const void *head, size_t size, bool only_containers) {
    static const char web_page[] = "a web page (HTML); download the file itself, not the page about it";
    static const char old_ggml[] =
        "a model in a GGML format from before GGUF; convert the original checkpoint";
    static const struct {
        size_t offset;
        const char *signature, *meaning;
        bool is_container;
    } kinds[] = {
        { 0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`" },
        { 0, "/annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`" },
        { 0, "<!doctype html", web_page },
        { 0, "<html", web_page },
        { 0, "<?xml", "an XML page, perhaps a server's error message; download the file again" },
        { 0, "GGUF", "a GGUF file" },
        { 0, "lmgg", old_ggml },
        { 0, "fmgg", old_ggml },
        { 0, "tjgg", old_ggml },
        { 0, "PK\3\4", "a zip archive or a PyTorch checkpoint", true },
        { 0, "\x1f\x8b", "compressed with gzip; unpack it first", true },
        { 0, "\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first", true },
        { 0,
          "\xfd"
          "7zXZ",
          "compressed with xz; unpack it first", true },
        { 0, "BZh9", "compressed with bzip2; unpack it first", true },
        { 0, "PAR1\x15", "a Parquet table; export its text to a plain file", true },
        { 0, "%PDF-", "a PDF document; export its text to a plain file", true },
        { 0, "{", "JSON text; for a Hugging Face checkpoint, name its folder" },
        { 8, "{\"", "a safetensors file; name the folder that holds it and its config.json" },
    };
    const char *bytes = head;
    if (!size && !only_containers) return "empty; copy or download it again";
    size_t blank = 0;
    while (blank < size && bytes[blank] && strchr(" \t\r\n\xef\xbb\xbf", bytes[blank])) blank++;
    for (size_t i = GGUF_COUNT_OF(kinds); i-- > 0;) { /* Backwards: a header's length may look like text. */
        size_t at = kinds[i].offset ? kinds[i].offset : blank, length = strlen(kinds[i].signature);
        if (only_containers && !kinds[i].is_container) continue;
        if (kinds[i].offset && size > at && bytes[at - 1]) continue;
        if (at + length <= size && strncasecmp(bytes + at, kinds[i].signature, length) == 0)
            return kinds[i].meaning;
    }
    return NULL;
}

const char *gguf_identify_bytes(const void *head, size_t size) { return identify(head, size, false); }

const char *gguf_identify_container(const void *head, size_t size) { return identify(head, size, true); }

void gguf_error_set_foreign(gguf_error *err, const gguf_infile *file, const char *wanted) {
    char head[64];
    size_t size = (size_t)GGUF_MIN(file->size, sizeof head);
    if (!gguf_infile_read(file, 0, head, size, err)) return;
    const char *meaning = gguf_identify_bytes(head, size);
    gguf_error_set(err, GGUF_ERR_FORMAT, "not %s: it is %s", wanted,
                   meaning ? meaning
                           : "in no format that is known here; check the path, or download it again");
    gguf_error_set_file(err, file->path);
}
