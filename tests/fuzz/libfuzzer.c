/* libFuzzer's way in. FUZZ_TARGET names the target. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size); /* NOLINT(readability-identifier-naming) */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { /* NOLINT(readability-identifier-naming) */
    gguf_error err;
    const char *target = getenv("FUZZ_TARGET");
    FUZZ_REQUIRE(target);
    fuzz_run(target, (gguf_str){ (const char *)data, size }, &err);
    return 0;
}
