#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "libgguf/support/outfile.h"
#include "tests/fuzz/fuzz.h"

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    { "answer", fuzz_answer },
    { "checkpoint", fuzz_checkpoint },
    { "data", fuzz_data },
    { "gguf", fuzz_gguf },
    { "image", fuzz_image },
    { "imatrix", fuzz_imatrix },
    { "model", fuzz_model },
    { "request", fuzz_request },
    { "safetensors", fuzz_safetensors },
    { "sentencepiece", fuzz_sentencepiece },
    { "template", fuzz_template },
    { "tokenizer", fuzz_tokenizer },
    { "torch", fuzz_torch },
    { "unigram", fuzz_unigram },
};

static const char *const file_names[] = {
    "input",
    "input.jsonl",
    "input.txt",
    "input-00001-of-00002.gguf",
    "input-00002-of-00002.gguf",
    "README.md",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tekken.json",
    "tiktoken.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
};

static char folder[PATH_MAX / 2];
static bool is_written[GGUF_COUNT_OF(file_names)];

void fuzz_abort(const char *file, int line, const char *promise) {
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, promise);
    abort();
}

static void remove_folder(void) { rmdir(folder); }

const char *fuzz_folder(void) {
    if (folder[0]) return folder;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/ggufkit-fuzz-XXXXXX", parent && *parent ? parent : "/tmp");
    FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    return folder;
}

static const char *path_of(size_t file) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), file_names[file]);
    return path;
}

static const char *write_file(gguf_str name, gguf_str content) {
    size_t file = 0;
    while (!gguf_str_equal(name, gguf_str_of(file_names[file])))
        if (++file == GGUF_COUNT_OF(file_names)) return NULL;
    gguf_error err;
    const char *path = path_of(file);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    FUZZ_REQUIRE(fd >= 0 && gguf_write_fully(fd, path, 0, content.data, content.size, &err) &&
                 close(fd) == 0);
    is_written[file] = true;
    return path;
}

const char *fuzz_file(const char *name, gguf_str content) { return write_file(gguf_str_of(name), content); }

void fuzz_files(gguf_str input) {
    while (input.size) {
        gguf_str name = fuzz_cut(&input, "\n");
        write_file(name, fuzz_cut(&input, FUZZ_MARK));
    }
}

gguf_str fuzz_cut(gguf_str *rest, const char *mark) {
    const char *start = rest->data, *end = start + rest->size, *at = start;
    size_t length = strlen(mark);
    while ((at = memchr(at, mark[0], (size_t)(end - at))) &&
           ((size_t)(end - at) < length || memcmp(at, mark, length) != 0))
        at++;
    *rest = at ? (gguf_str){ at + length, (size_t)(end - at) - length } : (gguf_str){ end, 0 };
    return (gguf_str){ start, (size_t)((at ? at : end) - start) };
}

FILE *fuzz_sink(void) {
    static FILE *sink;
    if (!sink) sink = fopen("/dev/null", "w");
    FUZZ_REQUIRE(sink);
    return sink;
}

/* With a listener, notes are put into words. */
static void note(gguf_listener *self, const char *text) {
    (void)self;
    FUZZ_REQUIRE(text[0]);
}

static void begin(gguf_listener *self, const char *label, uint64_t total, const char *unit) {
    (void)self, (void)label, (void)total, (void)unit;
}

static void advance(gguf_listener *self, uint64_t amount, const char *detail) {
    (void)self, (void)amount, (void)detail;
}

static void end(gguf_listener *self) { (void)self; }

static int lowest_free_descriptor(void) {
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

bool fuzz_run(const char *name, gguf_str input, gguf_error *err) {
    size_t target = 0;
    while (target < GGUF_COUNT_OF(targets) && strcmp(targets[target].name, name) != 0) target++;
    FUZZ_REQUIRE(target < GGUF_COUNT_OF(targets));
    fuzz_sink();
    int descriptor = lowest_free_descriptor();
    gguf_env env = { .listener = &(gguf_listener){ note, begin, advance, end } };
    *err = (gguf_error){ 0 };
    bool taken = targets[target].run(input, &env, err);
    gguf_env_release(&env);
    FUZZ_REQUIRE(taken || (err->status && err->what[0]));
    FUZZ_REQUIRE(lowest_free_descriptor() == descriptor);
    for (size_t file = 0; file < GGUF_COUNT_OF(file_names); is_written[file++] = false)
        if (is_written[file]) unlink(path_of(file));
    return taken;
}
