/* replay TARGET FILE... runs a fuzz target without libFuzzer, and prints what became of each file. */
#include "libgguf/support/infile.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv) {
    FUZZ_REQUIRE(argc > 2);
    for (int i = 2; i < argc; i++) {
        gguf_env env = { 0 };
        gguf_error err;
        gguf_buffer file = { 0 };
        FUZZ_REQUIRE(gguf_read_whole(argv[i], GGUF_MIB, &file, &env, &err));
        char *exact = gguf_alloc(file.size, 1, &err); /* With no NUL behind it to hide an overrun. */
        FUZZ_REQUIRE(exact);
        memcpy(exact, file.data, file.size);
        printf("%s: ", gguf_base_name(argv[i]));
        fflush(stdout);
        bool taken = fuzz_run(argv[1], (gguf_str){ exact, file.size }, &err);
        printf("%s%.*s\n", taken ? "taken" : "refused: ", taken ? 0 : (int)strcspn(err.what, "\n"), err.what);
        free(exact);
        gguf_buffer_free(&file);
        gguf_env_release(&env);
    }
    return EXIT_SUCCESS;
}
