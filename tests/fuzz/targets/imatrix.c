/* Both formats of an imatrix. */
#include "imatrix/imatrix.h"
#include "tests/fuzz/fuzz.h"

static void check_means(const imatrix *m) {
    for (const imatrix_entry *entry = m->entries; entry < m->entries + m->count; entry++)
        for (size_t i = 0; i < entry->columns * entry->experts; i++)
            FUZZ_REQUIRE(isfinite(imatrix_mean(entry, i)) && imatrix_mean(entry, i) >= 0);
}

/* Through the formats in turn, as gguf-imatrix --in-file converts them. */
static bool rewrite(const imatrix *m, imatrix_format format, const char *path, gguf_error *err) {
    gguf_env env = { .force = true };
    imatrix again = { 0 };
    bool ok = imatrix_write(m, format, path, &env, err);
    FUZZ_REQUIRE(!ok || (imatrix_read(&again, path, &env, err) && again.count == m->count));
    imatrix_free(&again);
    gguf_env_release(&env);
    return ok;
}

/* The input is one file, or two to merge, which may be the parts of a set. */
bool fuzz_imatrix(gguf_str input, gguf_env *env, gguf_error *err) {
    imatrix m = { 0 };
    char *path = strdup(fuzz_file("input-00001-of-00002.gguf", fuzz_cut(&input, FUZZ_MARK)));
    const char *paths[] = { path, input.size ? fuzz_file("input-00002-of-00002.gguf", input) : NULL };
    bool ok = imatrix_read_all(&m, paths, input.size ? 2 : 1, env, err);
    if (ok) check_means(&m);
    ok = ok && rewrite(&m, IMATRIX_DAT, path, err) && rewrite(&m, IMATRIX_GGUF, path, err);
    imatrix_free(&m);
    free(path);
    return ok;
}
